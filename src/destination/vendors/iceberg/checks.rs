//! A catalogue has no settings that the protocol relies on, and nothing that users attach to a table is lost.

use async_trait::async_trait;
use secrecy::ExposeSecret;

use super::Lake;
use super::catalog::Service;
use crate::base::error::Result;
use crate::destination::{AwsAccess, Checks, Dependent, Setting};
use crate::target::Target;

const ON_TABLE_BUCKET: &[&str] = &[
    "s3tables:CreateNamespace",
    "s3tables:CreateTable",
    "s3tables:GetNamespace",
    "s3tables:GetTableBucket",
    "s3tables:ListTables",
];
const ON_S3_TABLES: &[&str] = &[
    "s3tables:DeleteTable",
    "s3tables:GetTableData",
    "s3tables:GetTableMetadataLocation",
    "s3tables:PutTableData",
    "s3tables:UpdateTableMetadataLocation",
];
const IN_GLUE: &[&str] = &[
    "glue:CreateDatabase",
    "glue:CreateTable",
    "glue:DeleteTable",
    "glue:GetCatalog",
    "glue:GetDatabase",
    "glue:GetTable",
    "glue:GetTables",
    "glue:UpdateTable",
];

#[async_trait(?Send)]
impl Checks for Lake {
    fn grants(&self) -> String {
        let allow = |access: &AwsAccess| {
            format!("# allow {} on {}", access.actions.join(", "), access.resources.join(" and "))
        };
        match &self.service {
            None => {
                "# make the folder and its files readable and writable for this user".to_owned()
            }
            Some(Service::Other { .. }) => {
                format!(
                    "# let this user list, create, read, write and drop the tables of {}, and reach their files",
                    self.namespace
                )
            }
            Some(_) => Vec::from_iter(self.aws_access().iter().map(allow)).join("\n"),
        }
    }

    fn aws_access(&self) -> Vec<AwsAccess> {
        let arn = |service: &str, rest: &str| {
            format!("arn:${{AWS::Partition}}:{service}:${{AWS::Region}}:${{AWS::AccountId}}:{rest}")
        };
        let (access, namespace) =
            (|actions, resources| AwsAccess { actions, resources }, &self.namespace);
        match &self.service {
            // A table's ARN has a random id, and not its namespace.
            Some(Service::S3Tables { bucket }) => vec![
                access(ON_TABLE_BUCKET, vec![arn("s3tables", &format!("bucket/{bucket}"))]),
                access(ON_S3_TABLES, vec![arn("s3tables", &format!("bucket/{bucket}/table/*"))]),
            ],
            Some(Service::Glue { location }) => {
                let folder = format!(
                    "arn:${{AWS::Partition}}:s3:::{}",
                    location.trim_start_matches("s3://")
                );
                let objects =
                    ["catalog", &format!("database/{namespace}"), &format!("table/{namespace}/*")];
                vec![
                    access(IN_GLUE, objects.map(|object| arn("glue", object)).into()),
                    access(
                        &["s3:ListBucket"],
                        folder.split('/').take(1).map(String::from).collect(),
                    ),
                    access(
                        &["s3:DeleteObject", "s3:GetObject", "s3:PutObject"],
                        vec![format!("{folder}/*")],
                    ),
                ]
            }
            Some(Service::Other { .. }) | None => Vec::new(),
        }
    }

    async fn unsafe_settings(&self) -> Vec<&'static Setting> {
        Vec::new()
    }

    async fn check_settings(&self) -> Result<()> {
        Ok(())
    }

    async fn revokes(&self, _target: &Target) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn protections(&self, _names: &[String]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn has_secret(&self) -> Result<bool> {
        Ok(!self.secret.get().await?.expose_secret().is_empty())
    }

    async fn without_secret(&self, text: &str) -> String {
        self.secret.redact(text).await
    }

    async fn dependents(
        &self,
        _target: &Target,
        _next: &Target,
        _staging: Option<&str>,
    ) -> Result<Vec<Dependent>> {
        Ok(Vec::new())
    }

    async fn drop_blockers(&self, _target: &Target, _names: &[String]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
