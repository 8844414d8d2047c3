//! The plain CloudFormation template for many tables, which `dynamerge stack` writes.

use serde_json::{Map, Value, json};

use super::description::{Description, Role};
use super::template::{Template, resource};
use crate::aws::Kinesis;
use crate::base::error::Result;
use crate::config::USUAL_FILE;

/// The function's code, beside the template.
pub const ZIP: &str = "function.zip";
const MINUTES_BETWEEN_MERGES: u32 = 15;

/// These are not parameters, because an update keeps a parameter's former value whatever its default has become.
#[derive(Default)]
pub struct Settings {
    pub destination: String,
    pub vendor: &'static str,
    pub architecture: &'static str,
    /// An ARN is empty if there is no such secret.
    pub secret_arn: String,
    pub hash_key_arn: String,
    pub has_config: bool,
    pub has_backfill: bool,
}

#[derive(Default)]
pub struct Table {
    pub name: String,
    pub arn: String,
    /// The ARN of the table's DynamoDB stream, if that is read.
    pub stream: Option<String>,
    pub kinesis_stream: Option<Kinesis>,
    pub encryption_key: Option<String>,
    pub uses_inbox: bool,
}

pub fn template(settings: &Settings, region: &str, tables: &[Table]) -> Result<Value> {
    let mut description = Description::read()?;
    if tables.iter().any(|table| table.uses_inbox) {
        for merges in description.parameters.iter_mut().filter(|it| it.name == "MergeEveryMinutes")
        {
            merges.settings.insert("Default".into(), MINUTES_BETWEEN_MERGES.into());
            merges.settings.insert("MinValue".into(), 1.into());
        }
    }
    let fixed = json!({
        "Destination": settings.destination, "Architecture": settings.architecture,
        "SecretArn": settings.secret_arn, "HashKeyArn": settings.hash_key_arn,
        "Config": if settings.has_config { USUAL_FILE } else { "" },
    });
    let mut decided = vec![
        ("OneTable", false),
        ("ManyTables", true),
        ("Backfill", settings.has_backfill),
        ("Redrives", true),
        ("HasTableKey", false),
        ("HasSecret", !settings.secret_arn.is_empty()),
        ("HasHashKey", !settings.hash_key_arn.is_empty()),
        ("LogsInAsRole", settings.vendor == "snowflake" && settings.secret_arn.is_empty()),
    ];
    decided.extend((!settings.has_backfill).then_some(("HasOtherExportBucket", false)));

    let mut template = Template::new(&description, fixed, &decided);
    let names = Vec::from_iter(tables.iter().map(|table| &table.name));
    template.add_function("Function", Role::Role);
    template.add_shared_parts();
    if settings.has_backfill {
        template.add_backfill(json!(names));
        template.add_access(Role::WorkerRole, "WorkerAccess", tables)?;
    }
    let policies = template.add_access(Role::Role, "Access", tables)?;
    template.add_mappings(tables, &policies)?;
    let assertion = json!({
        "Assert": {"Fn::Equals": [{"Ref": "AWS::Region"}, region]},
        "AssertDescription": format!("The tables are in {region}, so deploy there"),
    });
    template.rules.push(("RegionOfTheTables".into(), json!({"Assertions": [assertion]})));

    let mut whole = json!({
        "AWSTemplateFormatVersion": "2010-09-09",
        "Description": "dynamerge keeps warehouse tables equal to DynamoDB tables",
        // The next `stack` compares with this.
        "Metadata": {"dynamerge": {
            "Tables": names, "Destination": settings.destination, "Region": region,
            "HasConfig": settings.has_config, "HasBackfill": settings.has_backfill,
            "ReadsKinesis": tables.iter().any(|table| table.kinesis_stream.is_some()),
            "ReadsStreams": tables.iter().any(|table| table.stream.is_some()),
        }},
    });
    for (name, section) in template.into_sections() {
        whole[name] = Map::from_iter(section).into();
    }
    Ok(whole)
}

impl Template<'_> {
    fn add_function(&mut self, id: &str, role: Role) {
        let mut properties = self.function(role);
        properties["Code"] = ZIP.into();
        self.add(id, &None, resource("Lambda::Function", properties));
        self.add_role(role, Vec::new());
    }

    /// Adds what `backfill --in-aws` runs on: workers, a bucket for exports, and a state machine.
    fn add_backfill(&mut self, table_names: Value) {
        self.add_function("Worker", Role::WorkerRole);
        self.add_bucket("ExportBucket", self.description.buckets.export_days.into());
        self.add_role(Role::BackfillRole, Vec::new());
        // The definition is text, in which a list and a number must stand without quotes.
        let definition = (self.description.state_machine.to_string())
            .replace(r#""${Tables}""#, &table_names.to_string())
            .replace(r#""${BackfillWorkers}""#, "${BackfillWorkers}");
        // The command finds the machine by its name.
        let machine = json!({"StateMachineName": "${AWS::StackName}-backfill",
            "RoleArn": "${BackfillRole.Arn}", "DefinitionString": definition});
        self.add("Backfill", &None, resource("StepFunctions::StateMachine", machine));
        self.outputs.push(("ExportBucket".into(), json!({"Value": {"Ref": "ExportBucket"}})));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn built(tables: usize, name_length: usize) -> Result<Value> {
        let table = |number| {
            let name = format!("{number:0name_length$}");
            let arn = format!("arn:aws:dynamodb:ap-southeast-2:123456789012:table/{name}");
            let stream = Some(format!("{arn}/stream/2026-01-01T00:00:00.000"));
            let key = format!("arn:aws:kms:ap-southeast-2:123456789012:key/{:036}", number % 2);
            Table { name, arn, stream, encryption_key: Some(key), ..Table::default() }
        };
        let settings = Settings { has_backfill: true, ..Settings::default() };
        template(&settings, "ap-southeast-2", &Vec::from_iter((0..tables).map(table)))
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
