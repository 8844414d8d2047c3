//! The plain CloudFormation template for many tables, which `dynamerge stack` writes.

use serde_json::{Map, Value, json};

use super::description::{Description, Role};
use super::template::{Template, resource};
use crate::aws::Kinesis;
use crate::base::error::Result;
use crate::config::USUAL_FILE;
use crate::destination::AwsAccess;

/// The function's code, beside the template.
pub const ZIP: &str = "function.zip";
/// With more minutes between merges than this, the default of `InboxAlarmSeconds` would raise false alarms.
const MOST_MINUTES_FOR_USUAL_ALARM: u32 = 30;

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
    /// If set, this takes the place of the parameter `MergeEveryMinutes`.
    pub merge_every_minutes: Option<u32>,
    /// What the function must be allowed in order to reach a destination in AWS.
    pub access: Vec<AwsAccess>,
}

#[derive(Default)]
pub struct Table {
    pub name: String,
    pub arn: String,
    /// The ARN of the table's DynamoDB stream, if that is read.
    pub stream: Option<String>,
    pub kinesis_stream: Option<Kinesis>,
    pub encryption_key: Option<String>,
}

pub fn template(settings: &Settings, region: &str, tables: &[Table]) -> Result<Value> {
    let description = Description::read()?;
    let reads_kinesis = tables.iter().any(|table| table.kinesis_stream.is_some());
    let mut fixed = json!({
        "Destination": settings.destination, "Architecture": settings.architecture,
        "SecretArn": settings.secret_arn, "HashKeyArn": settings.hash_key_arn,
        "Config": if settings.has_config { USUAL_FILE } else { "" },
    });
    let mut decided = vec![
        ("OneTable", false),
        ("ManyTables", true),
        ("Backfill", settings.has_backfill),
        ("Redrives", true),
        ("LacksRedrive", false),
        ("ReadsKinesis", reads_kinesis),
        ("HasTableKey", false),
        ("HasSecret", !settings.secret_arn.is_empty()),
        ("HasHashKey", !settings.hash_key_arn.is_empty()),
        ("LogsInAsRole", settings.vendor == "snowflake" && settings.secret_arn.is_empty()),
    ];
    decided.extend((!settings.has_backfill).then_some(("HasOtherExportBucket", false)));
    if let Some(minutes) = settings.merge_every_minutes {
        fixed["MergeEveryMinutes"] = minutes.to_string().into();
        decided.push(("MergesOften", (1..5).contains(&minutes)));
        if minutes > MOST_MINUTES_FOR_USUAL_ALARM {
            fixed["InboxAlarmSeconds"] = (2 * 60 * u64::from(minutes)).into();
        }
    }

    let mut template = Template::new(&description, fixed, &decided);
    let names = Vec::from_iter(tables.iter().map(|table| &table.name));
    template.add_function("Function", template.function());
    let allow = |access: &AwsAccess| json!({"Effect": "Allow", "Action": access.actions, "Resource": access.resources});
    template.add_role(Role::Role, settings.access.iter().map(allow).collect());
    template.add_shared_parts();
    if settings.has_backfill {
        template.add_backfill(json!(names));
    }
    let policies = template.add_access(tables)?;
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
            "SecretArn": settings.secret_arn, "HashKeyArn": settings.hash_key_arn,
            "HasConfig": settings.has_config, "HasBackfill": settings.has_backfill,
            "ReadsKinesis": reads_kinesis,
            "ReadsStreams": tables.iter().any(|table| table.stream.is_some()),
        }},
    });
    for (name, section) in template.into_sections() {
        whole[name] = Map::from_iter(section).into();
    }
    Ok(whole)
}

impl Template<'_> {
    fn add_function(&mut self, id: &str, mut properties: Value) {
        properties["Code"] = ZIP.into();
        self.add(id, &None, resource("Lambda::Function", properties));
    }

    /// Adds what `backfill --in-aws` runs on: workers, a bucket for exports, and a state machine.
    fn add_backfill(&mut self, table_names: Value) {
        self.add_function("Worker", self.worker());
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
                .map(|policy| policy["Properties"]["PolicyDocument"].to_string())
                .collect();
            assert!(resources.len() <= 500 && format!("{template:#}").len() < 900_000);
            assert!(policies.len() <= 10 && policies.iter().all(|policy| policy.len() <= 6144));
            assert_eq!(policies.concat().matches("/*").count(), tables);
            assert!(policies.iter().all(|policy| policy.contains("kms:Decrypt")));
            assert_eq!(of_type("AWS::Lambda::EventSourceMapping").count(), tables);
        }
        assert!(built(240, 20).unwrap_err().to_string().contains("CloudFormation's 500"));
        assert!(built(200, 120).unwrap_err().to_string().contains("IAM's ten policies"));
    }

    #[test]
    fn a_fixed_interval_replaces_the_parameter_and_has_a_schedule_only_below_five_minutes() {
        let usual = json!({"Ref": "InboxAlarmSeconds"});
        for (minutes, rate, alarm_seconds) in [
            (0, None, &usual),
            (1, Some("rate(1 minute)"), &usual),
            (4, Some("rate(4 minutes)"), &usual),
            (5, None, &usual),
            (120, None, &json!(14_400)),
        ] {
            let settings = Settings { merge_every_minutes: Some(minutes), ..Settings::default() };
            let template = template(&settings, "us-east-1", &[]).unwrap();
            let properties = |id: &str| &template["Resources"][id]["Properties"];
            assert!(!template.to_string().contains("\"MergeEveryMinutes\""));
            let variables = &properties("Function")["Environment"]["Variables"];
            assert_eq!(variables["DYNAMERGE_MERGE_EVERY_MINUTES"], minutes.to_string());
            assert_eq!(properties("MergeRule")["ScheduleExpression"].as_str(), rate);
            assert_eq!(properties("MaintainRule")["ScheduleExpression"], "rate(5 minutes)");
            assert_eq!(&properties("InboxAgeAlarm")["Threshold"], alarm_seconds);
        }
    }
}
