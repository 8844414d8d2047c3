//! A secret that is given in the environment, or kept in Secrets Manager.

use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;

use super::Aws;
use crate::base::environment::variable;
use crate::base::error::{Error, Result};
use crate::config::SecretArn;

pub struct Secret {
    pub aws: Aws,
    pub variable: &'static str,
    pub arn: Option<String>,
    value: Mutex<Option<SecretString>>,
}

impl Secret {
    /// Reads `NAME`, or `NAME_ARN`, or else takes the project file's ARN. Secrets Manager is not asked until the secret
    /// is needed.
    pub fn from_environment(
        aws: &Aws,
        name: &'static str,
        in_file: Option<&SecretArn>,
    ) -> Result<Self> {
        match (variable(name)?, variable(&format!("{name}_ARN"))?) {
            (Some(_), Some(_)) => {
                Err(Error::usage(format!("{name} and {name}_ARN are both set; keep one")))
            }
            (_, Some(arn)) if !SecretArn::is_valid(&arn) => Err(Error::usage(format!(
                "{name}_ARN is not the ARN of a secret (arn:aws:secretsmanager:…)"
            ))),
            (value, arn) => {
                let in_file = in_file.map(|arn| arn.0.clone());
                if in_file.is_some() && (value.is_some() || (arn.is_some() && arn != in_file)) {
                    let suffix = if value.is_some() { "" } else { "_ARN" };
                    tracing::info!("{name}{suffix} is set, and outranks the ARN in [project]");
                }
                let arn = arn.or(in_file.filter(|_| value.is_none()));
                Ok(Self { arn, aws: aws.clone(), ..Self::given(name, value.as_deref()) })
            }
        }
    }

    pub fn given(variable: &'static str, value: Option<&str>) -> Self {
        let value = Mutex::new(value.map(SecretString::from));
        Self { aws: Aws::default(), variable, arn: None, value }
    }

    /// Fails if neither the secret nor its ARN is set. `purpose` completes the message "set X to …".
    pub async fn check_set(&self, purpose: &str) -> Result<()> {
        if self.arn.is_some() || self.value.lock().await.is_some() {
            return Ok(());
        }
        let name = self.variable;
        let setting = name.trim_start_matches("DYNAMERGE_").to_lowercase();
        Err(Error::usage(format!(
            "set {name} to {purpose}; or store that in Secrets Manager, and give its ARN in {name}_ARN, or in `{setting}_arn` under [project]"
        )))
    }

    /// Returns the secret without the line break that files and consoles add, or empty text if none is set.
    pub async fn get(&self) -> Result<SecretString> {
        let mut value = self.value.lock().await;
        if let (None, Some(arn)) = (&*value, &self.arn) {
            let at_variable = |error: Error| error.at(format!("{}_ARN", self.variable));
            *value = Some(self.read(arn).await.map_err(at_variable)?);
        }
        let text = value.as_ref().map_or("", |secret| secret.expose_secret());
        Ok(text.trim_end_matches(['\r', '\n']).into())
    }

    async fn read(&self, arn: &str) -> Result<SecretString> {
        let client = aws_sdk_secretsmanager::Client::new(&self.aws.config_for(arn).await);
        let reply = client.get_secret_value().secret_id(arn).send().await;
        let reply = reply.map_err(self.aws.failed("secretsmanager:GetSecretValue"))?;
        let binary = || String::from_utf8(reply.secret_binary.clone()?.into_inner()).ok();
        let text = reply.secret_string.clone().or_else(binary).map(SecretString::from);
        text.ok_or_else(|| Error::usage("the secret holds no text; store it as a plain string"))
    }

    /// Takes the secret, its JSON fields and any token made from it out of a vendor's text.
    pub async fn redact(&self, text: &str) -> String {
        let secret = self.get().await.unwrap_or_default();
        let secret = secret.expose_secret();
        let fields: serde_json::Map<_, _> = serde_json::from_str(secret).unwrap_or_default();
        let pieces =
            fields.values().filter_map(|field| field.as_str()).chain([secret]).flat_map(str::lines);
        let tokens =
            text.split(|letter: char| !letter.is_ascii_alphanumeric() && !"._-".contains(letter));
        let tokens = tokens.filter(|word| word.starts_with("eyJ") || word.starts_with("ya29."));
        let secrets = pieces.chain(tokens).filter(|piece| !piece.is_empty());
        secrets.fold(text.to_owned(), |text, piece| text.replace(piece, "[secret]"))
    }

    /// Makes the next `get` ask Secrets Manager again, in case the secret was rotated.
    pub async fn forget(&self) {
        if self.arn.is_some() {
            *self.value.lock().await = None;
        }
    }
}
