//! The views of a target in Athena's SQL. No catalogue in AWS takes a view from us, so users run these themselves.

use super::Lake;
use super::catalog::Service;
use super::tables::versions_of;
use crate::destination::sql::expressions::{Expressions, Extract, MEMBER, PLACE, tagged};
use crate::destination::sql::syntax::doubling;
use crate::destination::sql::view_select::Select;
use crate::destination::sql::{Syntax, list, union, views};
use crate::target::{ColumnType, Rules, Target};

struct Athena<'a> {
    /// Athena's name for a table bucket.
    catalog: Option<String>,
    /// Empty for a folder, whose tables the user has to register in some database.
    namespace: &'a str,
}

impl Lake {
    /// Returns the statements for the views of `chosen`, and for their unions, whose members are among `all`.
    pub(super) fn athena_views(&self, chosen: &[&Target], all: &[Target]) -> Vec<String> {
        let catalog = match &self.service {
            Some(Service::S3Tables { bucket }) => Some(format!("s3tablescatalog/{bucket}")),
            _ => None,
        };
        let athena =
            Athena { catalog, namespace: if self.is_folder() { "" } else { &self.namespace } };
        let mut statements: Vec<_> =
            chosen.iter().flat_map(|target| athena.views(target)).collect();
        let unions = chosen.iter().filter_map(|target| target.state.status.views.union.as_ref());
        for name in std::collections::BTreeSet::from_iter(unions) {
            let members =
                all.iter().filter(|target| target.state.status.views.union.as_ref() == Some(name));
            let (columns, select) =
                union::select(&athena, &Vec::from_iter(members.cloned()), |_, _| true);
            statements.push(athena.view(name, &columns, &select));
        }
        statements
    }
}

impl Athena<'_> {
    fn views(&self, target: &Target) -> Vec<String> {
        let versions = self.table(&versions_of(&target.name));
        let histories = target
            .view_histories()
            .map(|(name, view)| (name, Select::of_versions(self, target, view, &versions)));
        let statement = |(name, select): (String, Select)| {
            let columns = select.columns.iter().map(|(field, _)| (field.name.clone(), field.kind));
            self.view(&name, &Vec::from_iter(columns), &select.text(self))
        };
        views::of_rows(self, target).into_iter().chain(histories).map(statement).collect()
    }

    /// A view's columns must have Hive's types, whose times have milliseconds and no zone.
    fn view(&self, name: &str, columns: &[(String, ColumnType)], select: &str) -> String {
        let shown = list(columns, |(name, kind)| match (self.quote(name), kind) {
            (name, ColumnType::Timestamp) => format!("CAST({name} AS TIMESTAMP(3)) AS {name}"),
            (name, _) => name,
        });
        format!(
            "CREATE OR REPLACE VIEW {} AS SELECT {shown} FROM ({select}) AS v",
            self.quote(name)
        )
    }

    fn replace_all(&self, text: &str, (pattern, replacement): (&str, &str)) -> String {
        format!(
            "REGEXP_REPLACE({text}, {}, {})",
            self.literal(pattern),
            self.literal(&replacement.replace('\\', "$"))
        )
    }
}

impl Syntax for Athena<'_> {
    fn rules(&self) -> Rules {
        super::RULES
    }

    fn namespace(&self) -> (Option<&str>, &str) {
        (self.catalog.as_deref(), self.namespace)
    }

    fn table(&self, name: &str) -> String {
        let parts = self
            .catalog
            .as_deref()
            .into_iter()
            .chain([self.namespace, name])
            .filter(|part| !part.is_empty());
        Vec::from_iter(parts.map(|part| self.quote(part))).join(".")
    }

    /// The statements are copied by hand, which a control character would not survive.
    fn literal(&self, text: &str) -> String {
        let spelt = |letter: char| match letter.is_control() {
            true => format!("' || CHR({}) || '", u32::from(letter)),
            false => letter.to_string(),
        };
        let quoted: String = doubling("'", text, '\'').chars().map(spelt).collect();
        if text.contains(char::is_control) { format!("({quoted})") } else { quoted }
    }

    fn type_name(&self, kind: ColumnType) -> String {
        match kind {
            ColumnType::Text | ColumnType::Json | ColumnType::Token | ColumnType::Digest => {
                "VARCHAR"
            }
            ColumnType::Integer => "BIGINT",
            ColumnType::Decimal { precision, scale } => {
                return format!("DECIMAL({precision}, {scale})");
            }
            ColumnType::Float => "DOUBLE",
            ColumnType::Boolean => "BOOLEAN",
            ColumnType::Binary => "VARBINARY",
            ColumnType::Date => "DATE",
            ColumnType::Timestamp => "TIMESTAMP(6) WITH TIME ZONE",
        }
        .to_owned()
    }

    fn to_text(&self, value: &str, kind: ColumnType) -> String {
        match kind {
            ColumnType::Binary => format!("LOWER(TO_HEX({value}))"),
            _ => self.cast(value, ColumnType::Text),
        }
    }

    fn parse(&self, text: &str, kind: ColumnType) -> String {
        if kind == ColumnType::Binary { format!("FROM_HEX({text})") } else { self.cast(text, kind) }
    }

    fn now(&self) -> &'static str {
        "CURRENT_TIMESTAMP"
    }

    fn starts_with(&self, value: &str, prefix: &str) -> String {
        format!("STARTS_WITH({value}, {})", self.literal(prefix))
    }

    fn columns_of_schema(&self) -> String {
        format!(
            "FROM INFORMATION_SCHEMA.COLUMNS WHERE TABLE_SCHEMA = {}",
            self.literal(self.namespace)
        )
    }
}

impl Expressions for Athena<'_> {
    fn cast(&self, value: &str, kind: ColumnType) -> String {
        format!("CAST({value} AS {})", self.type_name(kind))
    }

    // Text with a fraction is no BIGINT, but is rounded to a DECIMAL.
    fn try_cast(&self, text: &str, kind: ColumnType) -> String {
        let whole =
            (kind == ColumnType::Integer).then(|| format!("TRY_CAST({text} AS DECIMAL(38, 0))"));
        format!("TRY_{}", self.cast(whole.as_deref().unwrap_or(text), kind))
    }

    // JSON_PARSE would round a long number to a double.
    fn members(&self, json: &str) -> (String, String) {
        let exact = tagged::MARKS.iter().fold(
            self.replace_all(json, tagged::NUMBERS),
            |text, (mark, replacement)| {
                format!("REPLACE({text}, {}, {})", self.literal(mark), self.literal(replacement))
            },
        );
        let members = format!("UNNEST(TRY_CAST(TRY(JSON_PARSE({exact})) AS ARRAY(JSON)))");
        (
            format!("CROSS JOIN {members} WITH ORDINALITY AS m ({MEMBER}, {PLACE})"),
            format!("{PLACE} - 1"),
        )
    }

    fn member(&self, field: Option<&str>, reading: Extract) -> String {
        let json = field.map_or(MEMBER.to_owned(), |name| {
            format!("ELEMENT_AT(TRY_CAST({MEMBER} AS MAP(VARCHAR, JSON)), {})", self.literal(name))
        });
        let text = format!("JSON_FORMAT({json})");
        let is_number = self.starts_with(&text, &format!("\"{}", tagged::TAG));
        let untagged = self.replace_all(&text, tagged::UNDO);
        let string = format!(
            "WHEN {} AND NOT {is_number} THEN JSON_EXTRACT_SCALAR({json}, '$')",
            self.starts_with(&text, "\"")
        );
        match reading {
            Extract::String => format!("CASE {string} END"),
            Extract::Number => format!("CASE WHEN {is_number} THEN {untagged} END"),
            Extract::Boolean => format!("CASE WHEN {text} IN ('true', 'false') THEN {text} END"),
            Extract::Anything => format!("CASE {string} ELSE NULLIF({untagged}, 'null') END"),
            Extract::Json => format!("NULLIF({untagged}, 'null')"),
        }
    }
}
