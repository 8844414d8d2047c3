//! The policies that let a role read these tables, and no others.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Member;
use crate::base::error::{Error, Result};

/// IAM's limit on a managed policy, without white space. A role's inline ones share 10,240.
const POLICY_CHARACTERS: usize = 6144;
/// What IAM attaches to a role, unless the account's quota was raised.
const MOST_POLICIES: usize = 10;

/// What may be done with these tables.
type Statements = fn(&[Member]) -> Vec<Value>;

/// Adds managed policies for the role, and returns their names.
pub fn grant(
    resources: &mut Value,
    role: &str,
    prefix: &str,
    members: &[Member],
    statements: Statements,
) -> Result<Vec<String>> {
    let add = |(document, number)| {
        let (name, properties) = (
            format!("{prefix}{number}"),
            json!({"Roles": [{"Ref": role}], "PolicyDocument": document}),
        );
        resources[&name] = json!({"Type": "AWS::IAM::ManagedPolicy", "Properties": properties});
        name
    };
    Ok(documents(members, statements)?.into_iter().zip(1..).map(add).collect())
}

fn documents(members: &[Member], statements: Statements) -> Result<Vec<Value>> {
    let document = |members| document(members, statements);
    let (mut documents, mut rest) = (Vec::new(), members);
    while !rest.is_empty() {
        if documents.len() == MOST_POLICIES {
            return Err(too_many(
                members.len(),
                members.len() - rest.len(),
                "IAM's ten policies of a role",
            ));
        }
        let fits = |count: &usize| document(&rest[..*count]).to_string().len() <= POLICY_CHARACTERS;
        let count = (1..=rest.len()).take_while(fits).last().unwrap_or(1);
        documents.push(document(&rest[..count]));
        rest = &rest[count..];
    }
    Ok(documents)
}

pub fn too_many(tables: usize, most: usize, limit: &str) -> Error {
    Error::usage(format!(
        "{limit} have room for {most} of these {tables} tables; divide them among stacks, each with its own --name and --out"
    ))
}

pub fn to_streams(members: &[Member]) -> Vec<Value> {
    let reading =
        json!(["dynamodb:DescribeStream", "dynamodb:GetRecords", "dynamodb:GetShardIterator"]);
    let reading_kinesis = json!([
        "kinesis:DescribeStream",
        "kinesis:DescribeStreamSummary",
        "kinesis:GetRecords",
        "kinesis:GetShardIterator",
        "kinesis:ListShards"
    ]);
    let kinesis: BTreeSet<_> =
        members.iter().filter_map(|member| Some(&member.kinesis.as_ref()?.arn)).collect();
    let mut statements = vec![
        // Any stream of the table, so that a mapping can be replaced by one for a re-enabled stream.
        allow(reading, arns(members.iter().filter(|member| member.stream.is_some()), "/stream/*")),
        allow(json!("dynamodb:DescribeTable"), arns(members, "")),
        allow(reading_kinesis, json!(kinesis)),
    ];
    statements.retain(|statement| statement["Resource"] != json!([]));
    statements
}

pub fn to_exports(members: &[Member]) -> Vec<Value> {
    vec![
        allow(
            json!(["dynamodb:DescribeTable", "dynamodb:ExportTableToPointInTime"]),
            arns(members, ""),
        ),
        allow(json!("dynamodb:DescribeExport"), arns(members, "/export/*")),
    ]
}

fn arns<'a>(members: impl IntoIterator<Item = &'a Member>, suffix: &str) -> Value {
    members.into_iter().map(|member| format!("{}{suffix}", member.table.arn)).collect()
}

fn allow(action: Value, resources: Value) -> Value {
    json!({"Effect": "Allow", "Action": action, "Resource": resources})
}

fn document(members: &[Member], statements: Statements) -> Value {
    let mut statements = statements(members);
    let keys: BTreeSet<_> =
        members.iter().filter_map(|member| member.table.encryption_key.clone()).collect();
    if !keys.is_empty() {
        statements.push(allow(json!("kms:Decrypt"), keys.into_iter().collect()));
    }
    json!({"Version": "2012-10-17", "Statement": statements})
}
