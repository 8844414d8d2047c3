//! The folder that a stack is written to, and what writing over an earlier one would undo.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Stack, failed_at};
use crate::base::error::{Error, Result};
use crate::config::write::quoted;
use crate::deploy::stack::ZIP;

const TEMPLATE: &str = "template.json";
const SAM_SETTINGS: &str = "samconfig.toml";

pub struct Folder<'a>(pub &'a Path);

impl Folder<'_> {
    pub fn template(&self) -> PathBuf {
        self.0.join(TEMPLATE)
    }

    /// Whether SAM has kept the answers of a guided deploy here.
    pub fn was_deployed(&self) -> bool {
        fs::read_to_string(self.0.join(SAM_SETTINGS)).is_ok_and(|text| text.contains("AlarmEmail"))
    }

    /// Returns the name that a deploy from this folder uses: the one that it has, or else `wanted`, or else `default`.
    pub fn stack_name(&self, wanted: Option<&str>, default: String) -> Result<String> {
        let settings = self.0.join(SAM_SETTINGS);
        let Ok(text) = fs::read_to_string(&settings) else {
            return Ok(wanted.map_or(default, String::from));
        };
        let kept = toml::from_str::<Value>(&text).unwrap_or_default();
        let in_section =
            |section: &str| kept["default"][section]["parameters"]["stack_name"].as_str();
        let problem = match (in_section("deploy").or(in_section("global")), wanted) {
            _ if !self.template().exists() => {
                "may be for another stack, which a deploy would replace".to_owned()
            }
            (None, _) => "names no stack".to_owned(),
            (Some(kept), Some(wanted)) if kept != wanted => {
                format!("is for the stack {kept}, and not {wanted}")
            }
            (Some(kept), _) => return Ok(kept.to_owned()),
        };
        Err(Error::usage(format!(
            "{} {problem}; give each stack its own --out",
            settings.display()
        )))
    }

    /// Returns what a deploy of `stack` would take away from the template that is in the folder.
    pub fn losses(&self, stack: &Stack) -> Result<Vec<String>> {
        let path = self.template();
        if !path.exists() {
            return Ok(Vec::new());
        }
        let earlier: Value =
            serde_json::from_slice(&fs::read(&path).map_err(failed_at(&path))?).unwrap_or_default();
        let (was, is) =
            (&earlier["Metadata"]["dynamerge"], &stack.template["Metadata"]["dynamerge"]);
        let Some(tables) = was["Tables"].as_array() else {
            return Err(Error::usage(format!(
                "{} was not written by this command; choose another --out",
                path.display()
            )));
        };
        let is_gone =
            |table: &&Value| is["Tables"].as_array().is_some_and(|tables| !tables.contains(table));
        let gone = tables.iter().filter(is_gone);
        let mut losses: Vec<_> = gone.map(|table| format!("stop loading table {table}")).collect();
        for (setting, verb) in [
            ("Destination", "writing to"),
            ("Region", "reading from"),
            ("SecretArn", "using the secret"),
            ("HashKeyArn", "using the hash key"),
        ] {
            if was[setting].as_str().is_some_and(|was| !was.is_empty())
                && was[setting] != is[setting]
            {
                losses.push(format!("stop {verb} {}", was[setting]));
            }
        }
        let stop_reading = |source| {
            format!(
                "stop reading {source}; run `verify --repair` five minutes after the deploy, for the changes of the second in which it stopped"
            )
        };
        for (setting, loss) in [
            ("HasConfig", "leave the function without its configuration".to_owned()),
            ("HasBackfill", "remove what --with-backfill added".to_owned()),
            ("ReadsStreams", stop_reading("DynamoDB Streams")),
            ("ReadsKinesis", stop_reading("Kinesis")),
        ] {
            losses.extend((was[setting] == true && is[setting] == false).then_some(loss));
        }
        Ok(losses)
    }

    /// SAM's settings are written only once, since SAM keeps the user's answers in them.
    pub fn write(&self, stack: &Stack, name: &str, profile: Option<&str>) -> Result<()> {
        let write = |file: &str, content: &[u8]| {
            let (path, part) = (self.0.join(file), self.0.join(format!("{file}.part")));
            fs::write(&part, content)
                .and_then(|()| fs::rename(&part, &path))
                .map_err(failed_at(&path))
        };
        fs::create_dir_all(self.0).map_err(failed_at(self.0))?;
        write(ZIP, &stack.function.package.bytes)?;
        write(TEMPLATE, format!("{:#}\n", stack.template).as_bytes())?;
        if self.0.join(SAM_SETTINGS).exists() {
            return Ok(());
        }
        let profile = profile.map(|profile| format!("profile = {}\n", quoted(profile)));
        let text = format!(
            "version = 0.1\n\n[default.deploy.parameters]\nstack_name = {}\ncapabilities = \"CAPABILITY_IAM\"\nresolve_s3 = true\nregion = {}\n{}",
            quoted(name),
            quoted(&stack.region),
            profile.unwrap_or_default()
        );
        write(SAM_SETTINGS, text.as_bytes())
    }
}
