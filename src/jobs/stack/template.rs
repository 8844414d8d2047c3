//! Turns `template.yaml`, which has one table, into plain CloudFormation for many. So the function,
//! its bucket, its schedules and its alarms are written once.

use serde_json::{Value, json};

use super::folder::ZIP;
use super::json::{extend, from_yaml, remove, revoke, rewrite};
use super::mappings::Blanks;
use super::{Function, Member, access, backfill};
use crate::base::error::Result;
use crate::config::USUAL_FILE;

const FOR_ONE_TABLE: &str = include_str!("../../../template.yaml");

pub fn build(function: &Function, members: &[Member], region: &str) -> Result<Value> {
    let mut template = from_yaml(FOR_ONE_TABLE)?;
    let blanks = remove_the_table(&mut template);
    fix_settings(&mut template, function, region);
    if members.iter().any(|member| member.uses_inbox) {
        extend(
            &mut template["Parameters"]["MergeEveryMinutes"],
            json!({"Default": 15, "MinValue": 1}),
        );
    }
    let names: Vec<_> = members.iter().map(|member| &member.table.source.name).collect();
    template["Description"] = json!("dynamerge keeps warehouse tables equal to DynamoDB tables");
    template["Metadata"] = json!({"dynamerge": {
        "Tables": names, "Destination": function.destination, "Region": region, "HasConfig": function.has_config,
        "HasBackfill": function.has_backfill,
        "ReadsKinesis": members.iter().any(|member| member.kinesis.is_some()),
        "ReadsStreams": members.iter().any(|member| member.stream.is_some()),
    }});

    if function.has_backfill {
        backfill::add(&mut template, members)?;
    }
    let resources = &mut template["Resources"];
    let policies = access::grant(resources, "Role", "Access", members, access::to_streams)?;
    blanks.fill(resources, members, &policies).map(|()| template)
}

/// Returns the mapping's properties, and the alarm that each mapping gets.
fn remove_the_table(template: &mut Value) -> Blanks {
    remove(template, "Transform");
    remove(&mut template["Parameters"], "StreamArn");
    remove(&mut template["Parameters"], "TableKeyArn");
    remove(&mut template["Conditions"], "HasTableKey");
    let resources = &mut template["Resources"];
    revoke(&mut resources["Role"], &["StreamArn", "TableKeyArn"]);

    let mut function = resources["Function"]["Properties"].take();
    let mut mapping = remove(&mut function, "Events")["Stream"]["Properties"].take();
    remove(&mut function, "CodeUri");
    function["Code"] = json!(ZIP);
    resources["Function"] = json!({"Type": "AWS::Lambda::Function", "Properties": function});
    remove(&mut mapping, "Stream");
    remove(&mut mapping["DestinationConfig"]["OnFailure"], "Type");
    mapping["FunctionName"] = json!({"Ref": "Function"});

    // Three alarms a table would pass the limit at 120 tables. `waiting` watches the whole bucket,
    // and Lambda also counts for the whole function what it could not store.
    remove(resources, "SentToBucketAlarm");
    let dimensions = resources["ErrorsAlarm"]["Properties"]["Dimensions"].clone();
    extend(
        &mut resources["DroppedRecordsAlarm"]["Properties"],
        json!({"MetricName": "DestinationDeliveryFailures", "Dimensions": dimensions}),
    );
    Blanks { mapping, not_polling: remove(resources, "NotPollingAlarm") }
}

/// These are no parameters: an update keeps a parameter's former value, whatever its default has
/// become, and the function would go on without a new configuration.
fn fix_settings(template: &mut Value, function: &Function, region: &str) {
    for (name, value) in [
        ("Destination", function.destination.as_str()),
        ("SecretArn", &function.secret_arn),
        ("HashKeyArn", &function.hash_key_arn),
        ("Config", if function.has_config { USUAL_FILE } else { "" }),
        ("Redrive", "true"),
    ] {
        remove(&mut template["Parameters"], name);
        rewrite(template, &|part| (*part == json!({"Ref": name})).then(|| json!(value)));
    }
    // A linter would find the empty values in the branches that are not taken.
    for (condition, holds) in [
        ("HasSecret", !function.secret_arn.is_empty()),
        ("HasHashKey", !function.hash_key_arn.is_empty()),
    ] {
        rewrite(template, &|part| {
            (part["Fn::If"][0] == condition)
                .then(|| part["Fn::If"][if holds { 1 } else { 2 }].clone())
        });
    }
    remove(&mut template["Conditions"], "HasHashKey");
    template["Mappings"]["Package"]["Build"] =
        json!({"Warehouse": function.vendor, "Architecture": function.package.architecture});
    // Without a default, no deploy can pass over the question.
    remove(&mut template["Parameters"]["AlarmEmail"], "Default");

    template["Rules"]["RegionOfTheTables"] = json!({"Assertions": [{
        "Assert": {"Fn::Equals": [{"Ref": "AWS::Region"}, region]},
        "AssertDescription": format!("The tables are in {region}, so deploy there"),
    }]});
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aws::{Stream, Table};
    use crate::change::Source;
    use crate::jobs::stack::package::Package;

    fn built(tables: usize, name_length: usize) -> Result<Value> {
        let member = |number| {
            let name = format!("{number:0name_length$}");
            let arn = format!(
                "arn:aws:dynamodb:ap-southeast-2:123456789012:table/{name}/stream/2026-01-01T00:00:00.000"
            );
            let table = Table {
                aws: Default::default(),
                source: Source::named(&name),
                arn: arn.split("/stream/").take(1).collect(),
                id: None,
                keys: Vec::new(),
                stream: Some(Stream { arn, view_type: String::new() }),
                items: 0,
                bytes: 0,
                read_capacity: 0,
                has_replicas: false,
                is_being_created: false,
                encryption_key: Some(format!(
                    "arn:aws:kms:ap-southeast-2:123456789012:key/{:036}",
                    number % 2
                )),
                now: 0,
                asked_at: 0,
            };
            let stream = table.stream.as_ref().map(|stream| stream.arn.clone());
            Member { table, fixes: Vec::new(), stream, kinesis: None, uses_inbox: false }
        };
        let function = Function {
            destination: "bigquery://p/d".into(),
            vendor: "bigquery",
            secret_arn: String::new(),
            hash_key_arn: String::new(),
            has_config: false,
            has_backfill: true,
            package: Package { source: "".into(), architecture: "arm64", bytes: Vec::new() },
        };
        build(&function, &(0..tables).map(member).collect::<Vec<_>>(), "ap-southeast-2")
    }

    #[test]
    fn a_template_is_within_the_limits_or_is_refused() {
        for (tables, name_length) in [(200, 60), (220, 20), (80, 255)] {
            let template = built(tables, name_length).unwrap();
            let resources = template["Resources"].as_object().unwrap();
            let of_type = |kind: &'static str| {
                resources.values().filter(move |resource| resource["Type"] == kind)
            };
            let policies: Vec<_> = of_type("AWS::IAM::ManagedPolicy")
                .filter(|policy| policy["Properties"]["Roles"][0]["Ref"] == "Role")
                .map(|policy| policy["Properties"]["PolicyDocument"].to_string())
                .collect();
            assert!(resources.len() <= 500 && format!("{template:#}").len() < 900_000);
            assert!(policies.len() <= 10 && policies.iter().all(|policy| policy.len() <= 6144));
            assert_eq!(policies.concat().matches("/stream/*").count(), tables);
            assert!(policies.iter().all(|policy| policy.contains("kms:Decrypt")));
            assert_eq!(of_type("AWS::Lambda::EventSourceMapping").count(), tables);
        }
        assert!(built(240, 20).unwrap_err().to_string().contains("CloudFormation's 500"));
        assert!(built(200, 120).unwrap_err().to_string().contains("IAM's ten policies"));
    }
}
