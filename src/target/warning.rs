//! Warnings about likely mistakes in the configuration, each with its fix. They contain names, never values.

use super::compression::MOST_BYTES;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Warning {
    #[error("attribute {spelt:?} is not stored, since it nearly matches the private path {path:?}")]
    NearMiss { path: String, spelt: String },
    #[error(
        "a value of {parent:?} is not stored, since it cannot be searched for the private path {path:?}"
    )]
    Unreadable { path: String, parent: String },
    #[error(
        "key attribute {key:?} is stored as it is, though it looks covered by the private path {path:?}"
    )]
    PrivateKey { path: String, key: String },
    #[error("attribute {attribute:?} holds the text of the private {path:?} too, and is stored")]
    Copied { path: String, attribute: String },
    #[error(
        "the column for {declared:?} stays NULL: `columns` takes attributes, and this is a nested path"
    )]
    NestedColumn { declared: String },
    #[error("the column for {declared:?} stays NULL: the attribute is called {attribute:?}")]
    MisspeltColumn { declared: String, attribute: String },
    #[error("a view lacks its column {listed:?}: the attribute is called {attribute:?}")]
    MisspeltInView { listed: String, attribute: String },
    #[error(
        "the size of a number in {attribute:?} does not tell its unit, so its time is a guess, and the number is in _skippr_rescued"
    )]
    GuessedUnit { attribute: String },
    #[error(
        "a time in {attribute:?} is stored as in 1970, though in a larger unit it would be recent"
    )]
    OtherUnit { attribute: String },
    #[error("{}", null_field(.view, .field, .spelt.as_deref()))]
    NullField { view: String, field: String, spelt: Option<String> },
    #[error(
        "a value of {attribute:?} is not of its declared type, so its column is NULL and it is in _skippr_rescued"
    )]
    Misfit { attribute: String },
    #[error("a value of {attribute:?} does not decode, or expands past the limit of {} MB, so its column is NULL and it is in _skippr_rescued", MOST_BYTES >> 20)]
    Unexpanded { attribute: String },
    #[error(
        "attribute {name:?} is not stored, since the included path {path:?} spells it otherwise"
    )]
    NotIncluded { path: String, name: String },
    #[error(
        "a value of {parent:?} is not stored, since it cannot be decoded to keep only {path:?}"
    )]
    Undecodable { path: String, parent: String },
    #[error("the column from {path:?} is NULL where {parent:?} is not a map")]
    NotAMap { path: String, parent: String },
    #[error("the view {view} has no rows so far: {cause}")]
    EmptyView { view: String, cause: String },
    #[error("`where` counts {path:?} as missing in items that call it {spelt:?}")]
    MisspeltTest { path: String, spelt: String },
    #[error(
        "a value of {path:?} has another type than its test in `where`, so the two never match"
    )]
    UnsuitedTest { path: String },
    #[error("a value of {path:?} nearly matches its test in `where`, but does not")]
    NearValue { path: String },
    #[error(
        "a value of {attribute:?} is stored as it is: it starts like a template of `hash_parts`, but fits none"
    )]
    FitsNoTemplate { attribute: String },
    #[error(
        "a value of {attribute:?} is hashed whole, since it fits several templates of `hash_parts`"
    )]
    FitsSeveralTemplates { attribute: String },
}

impl Warning {
    pub fn fix(&self) -> String {
        match self {
            Self::MisspeltTest { path, spelt } => format!("write {spelt:?} in the place of {path:?}"),
            Self::UnsuitedTest { .. } => {
                "write the value as DynamoDB holds it: text in quotes, and a number or a boolean without".to_owned()
            }
            Self::NearValue { .. } => "case matters, and `*` is not a wildcard there; for the start of a text, write { prefix = \"…\" }".to_owned(),
            Self::FitsNoTemplate { .. } => "check the template's case, or add a template for that value".to_owned(),
            Self::FitsSeveralTemplates { .. } => {
                "add a template that has the fixed text of both".to_owned()
            }
            Self::NearMiss { path, spelt } => format!("write {spelt:?} instead of {path:?}, or beside it if the items have both"),
            Self::OtherUnit { attribute } => format!("check the unit in the `encoding` of {attribute:?}"),
            Self::NullField { field, spelt: Some(spelt), .. } => format!("write {spelt:?} in the place of {field:?}"),
            Self::NullField { .. } => "check its type in `fields`".to_owned(),
            Self::Unreadable { parent, .. } => {
                format!("declare the `encoding` of {parent:?}, or exclude or hash it as a whole")
            }
            Self::NotIncluded { name, .. } => format!("to store it, spell it {name:?} there"),
            Self::Undecodable { parent, .. } => format!("check the `encoding` of {parent:?}"),
            Self::NotAMap { parent, .. } => format!(
                "if {parent:?} holds JSON, declare it as json with its `encoding`; for a list, make a view with `each`"
            ),
            Self::EmptyView { .. } => {
                "check the name, and declare the attribute, or a column `from` a nested path, with the type that the view needs"
                    .to_owned()
            }
            Self::PrivateKey { key, .. } => format!("to hide it, name {key:?} itself in `hash`"),
            Self::Copied { attribute, .. } => format!(
                "name {attribute:?} in `hash_parts`, `hash` or `exclude`, or in `public` if readers may see it"
            ),
            Self::NestedColumn { declared } => {
                format!("write NAME = {{ from = {declared:?}, type = … }}")
            }
            Self::MisspeltColumn { declared, attribute }
            | Self::MisspeltInView { listed: declared, attribute } => {
                format!("write {attribute:?} in the place of {declared:?}")
            }
            Self::Misfit { .. } | Self::Unexpanded { .. } => {
                "check its type and `encoding`, which `migrate` can change".to_owned()
            }
            Self::GuessedUnit { attribute } => format!(
                "give {attribute:?} an `encoding`: days, seconds, milliseconds, microseconds or nanoseconds"
            ),
        }
    }
}

fn null_field(view: &str, field: &str, spelt: Option<&str>) -> String {
    match spelt {
        Some(spelt) => format!(
            "the field {field:?} of the view {view} is NULL where a member calls it {spelt:?}"
        ),
        None => format!(
            "the type of the field {field:?} of the view {view} does not hold some value exactly, so it has the closest one or NULL, and the member is in _skippr_rescued"
        ),
    }
}
