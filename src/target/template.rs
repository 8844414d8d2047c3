//! Text with variables, such as `USER#${userId}`. A variable ends at the first occurrence of the
//! text that follows it, and all else is plain text.

use serde::{Deserialize, Serialize};

use super::names;

/// A template's SQL doubles in length with each variable.
const MOST_VARIABLES: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Template {
    pub start: String,
    /// Each variable, and the text after it. Only the last may have none.
    pub parts: Vec<(String, String)>,
}

impl Template {
    /// Returns the value of each variable, if the text matches the template.
    pub fn read<'a>(&self, text: &'a str) -> Option<Vec<&'a str>> {
        let (mut rest, mut values) = (text.strip_prefix(&self.start)?, Vec::new());
        for (_, after) in &self.parts {
            let (value, left) = if after.is_empty() { (rest, "") } else { rest.split_once(after)? };
            values.push(value);
            rest = left;
        }
        rest.is_empty().then_some(values)
    }

    pub fn columns(&self) -> impl Iterator<Item = String> {
        self.parts.iter().map(|(variable, _)| names::fold(variable))
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut pieces = text.split("${");
        let start = pieces.next().unwrap_or_default().to_owned();
        let part = |piece: &str| {
            piece.split_once('}').map(|(name, after)| (name.to_owned(), after.to_owned()))
        };
        let parts: Vec<_> =
            pieces.map(part).collect::<Option<_>>().ok_or("a `${` in this template has no `}`")?;
        let is_name = |name: &str| {
            name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
                && names::is_plain(&names::fold(name), usize::MAX)
        };
        if text.contains(char::is_control) {
            Err("a template cannot hold control characters".into())
        } else if parts.len() > MOST_VARIABLES {
            Err(format!(
                "a template has at most {MOST_VARIABLES} variables; let the last one take the rest"
            ))
        } else if let Some((name, _)) = parts.iter().find(|(name, _)| !is_name(name)) {
            Err(format!(
                "{name:?} is not a variable's name; use letters, digits and underscores, as in ${{userId}}"
            ))
        } else if let Some([(first, _), (second, _)]) =
            parts.windows(2).find(|pair| pair[0].1.is_empty())
        {
            Err(format!(
                "${{{first}}} and ${{{second}}} are side by side, so nothing says where one ends; put the text between them, or use one"
            ))
        } else {
            Ok(Self { start, parts })
        }
    }
}

impl From<Template> for String {
    fn from(template: Template) -> Self {
        let Template { start, parts } = template;
        parts.iter().fold(start, |text, (name, after)| format!("{text}${{{name}}}{after}"))
    }
}
