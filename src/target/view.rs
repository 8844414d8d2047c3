//! A view's definition. A view selects one kind of item, or the members of a list, and the columns to show.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    ColumnType, Encoding, Field, Filter, Row, State, Target, Template, Test, cell_to_value,
    closest, names,
};
use crate::base::error::{Error, Result};
use crate::item::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct View {
    /// Key attribute → the text that it starts with.
    pub prefix: BTreeMap<String, String>,
    /// Attributes to show beside the keys.
    pub columns: Option<Vec<String>>,
    // Storage format 1 has none of the fields below.
    #[serde(rename = "match", skip_serializing_if = "BTreeMap::is_empty")]
    pub templates: BTreeMap<String, Template>,
    #[serde(rename = "where", skip_serializing_if = "BTreeMap::is_empty")]
    pub tests: Filter,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: BTreeMap<String, ColumnType>,
}

/// A view's condition on one column.
pub enum Condition<'a> {
    StartsWith(&'a str),
    Fits(&'a Template),
    /// The column passes this test, whose values are of the column's type.
    Passes(Test),
    /// The column is a non-empty list, and the view has a row for each member.
    HasMembers,
}

/// The reason why a view cannot have any rows.
pub struct Obstacle<'a> {
    pub attribute: &'a str,
    pub cause: String,
}

impl View {
    /// Whether the view selects rows by key prefixes alone, and so needs no attribute column.
    pub fn is_by_prefix(&self) -> bool {
        self.needs().next().is_none() && self.fields.is_empty()
    }

    /// Returns the attributes in `columns`.
    pub fn listed(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().flatten().map(String::as_str)
    }

    /// Returns the attributes, apart from those in `prefix`, that must have columns for the view to have rows.
    pub fn needs(&self) -> impl Iterator<Item = &str> {
        self.templates.keys().chain(self.tests.keys()).chain(&self.each).map(String::as_str)
    }

    pub fn conditions<'a>(
        &'a self,
        target: &'a Target,
    ) -> Vec<Result<(&'a Field, Condition<'a>), Obstacle<'a>>> {
        let on = |attribute: &'a str,
                  setting: &str,
                  ask: &dyn Fn(&Field) -> Option<Condition<'a>>| {
            let exact = target
                .key_text(attribute)
                .filter(|field| setting != "where" && field.kind == ColumnType::Text);
            let cause = match exact.or_else(|| target.shown_as(attribute)) {
                None => format!("no column holds {attribute:?}, which its `{setting}` needs"),
                Some(field) => match ask(field) {
                    Some(condition) => return Ok((field, condition)),
                    None => format!(
                        "its `{setting}` does not suit {attribute:?}, whose column is of type {}",
                        field.kind
                    ),
                },
            };
            Err(Obstacle { attribute, cause })
        };
        let prefixes = self
            .prefix
            .iter()
            .map(|(key, prefix)| on(key, "prefix", &|_| Some(Condition::StartsWith(prefix))));
        let templates = self.templates.iter().map(|(attribute, template)| {
            on(attribute, "match", &|field| {
                (field.kind == ColumnType::Text).then_some(Condition::Fits(template))
            })
        });
        // An attribute that has no column yet is missing from every row, so it may pass its test everywhere.
        let is_missing = |attribute: &str| {
            let State { layout, policy, .. } = &target.state;
            target.shown_as(attribute).is_none()
                && !attribute.contains('.')
                && layout.room(policy, &target.rules) > 0
                && !policy.never_stores(attribute)
        };
        let tests =
            self.tests.iter().filter(|(name, test)| !(test.passes(None) && is_missing(name)));
        let values = tests.map(|(attribute, test)| {
            on(attribute, "where", &|field| for_column(test, field, target).map(Condition::Passes))
        });
        let list = self.each.iter().map(|attribute| {
            on(attribute, "each", &|field| {
                (field.kind == ColumnType::Json).then_some(Condition::HasMembers)
            })
        });
        prefixes.chain(templates).chain(values).chain(list).collect()
    }

    pub(super) fn obstacles<'a>(&'a self, target: &'a Target) -> Vec<Obstacle<'a>> {
        self.conditions(target).into_iter().filter_map(Result::err).collect()
    }

    /// Fails if the view has an obstacle that no future item can remove, or if a variable clashes with a column.
    pub(super) fn check(&self, target: &Target) -> Result<()> {
        let policy = &target.state.policy;
        for Obstacle { attribute, cause } in self.obstacles(target) {
            let is_declared =
                policy.columns.contains_key(attribute) || policy.nested.contains_key(attribute);
            if is_declared || target.key_text(attribute).is_some() {
                return Err(Error::usage(format!("{cause}; change the one or the other")));
            }
            if policy.packed {
                return Err(Error::usage(format!(
                    "{cause}; the table is packed, so declare it in `columns`"
                )));
            }
        }
        let is_key = |name: &String| target.key_columns().iter().any(|key| key.name == *name);
        let is_illegal = |name: &String| {
            is_key(name) || (self.each.is_some() && self.fields.is_empty() && name == "value")
        };
        match self.variables().into_iter().find(is_illegal) {
            Some(name) => Err(Error::usage(format!(
                "a variable would give it a second column {name}; rename the variable"
            ))),
            None => Ok(()),
        }
    }

    /// Returns the column names of the templates' variables. A variable that is used twice has one column.
    pub fn variables(&self) -> Vec<String> {
        let mut names = Vec::new();
        for name in self.templates.values().flat_map(Template::columns) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    /// Returns the table's columns that the view shows, keys first. An attribute appears once it has a column.
    pub fn shown<'a>(&self, target: &'a Target) -> Vec<&'a Field> {
        let mut fields: Vec<_> = match (&self.columns, &self.each) {
            (None, None) => target.row_fields(),
            (_, None) => target.key_columns().iter().chain(target.packed()).collect(),
            (_, Some(_)) => target.key_columns().iter().collect(),
        };
        for field in self.listed().filter_map(|attribute| target.shown_as(attribute)) {
            if !fields.contains(&field) {
                fields.push(field);
            }
        }
        // A variable replaces the column of the same name.
        let variables = self.variables();
        fields.retain(|field| !variables.contains(&field.name));
        fields
    }

    /// Returns each member field with its column's name and type. Without `fields`, the one column is the whole member.
    pub fn member_columns(&self, target: &Target) -> Vec<(Option<&str>, String, ColumnType)> {
        let shown = self.shown(target).into_iter().map(|field| field.name.clone());
        let others = shown.chain(self.listed().map(names::fold)).chain(self.variables());
        let mut taken: Vec<_> = others.map(|name| names::comparable(&name)).collect();
        let mut fields: Vec<_> =
            self.fields.iter().map(|(name, kind)| (Some(name.as_str()), *kind)).collect();
        fields.extend(self.fields.is_empty().then_some((None, ColumnType::Text)));
        fields.sort_by_key(|(field, _)| field.is_some_and(|field| names::fold(field) != field));
        let each = self.each.as_deref().unwrap_or_default();
        let column = |(field, kind): (Option<_>, _)| {
            let own = field.unwrap_or("value");
            let is_taken = |name: &str| taken.contains(&names::comparable(name));
            // If an order has an `id`, the `id` of a member of its `lines` becomes `lines_id`.
            let wanted = if is_taken(&names::fold(own)) { &format!("{each} {own}") } else { own };
            let name = names::column(wanted, target.rules.max_name_bytes, &target.rules, is_taken);
            taken.push(names::comparable(&name));
            (field, name, kind)
        };
        let mut columns: Vec<_> = fields.into_iter().map(column).collect();
        columns.sort_by_key(|(field, ..)| *field);
        columns
    }

    /// Whether the row meets the view's conditions, regardless of whether it is deleted.
    pub fn admits(&self, target: &Target, row: &Row) -> bool {
        self.conditions(target).into_iter().all(|condition| {
            let Ok((field, condition)) = condition else { return false };
            match (condition, &row[field.slot]) {
                (Condition::Passes(test), cell) => {
                    test.passes(Some(&cell_to_value(cell, field.kind)))
                }
                (_, None) => false,
                (Condition::StartsWith(prefix), Some(cell)) => cell.starts_with(prefix),
                (Condition::Fits(template), Some(cell)) => template.read(cell).is_some(),
                (Condition::HasMembers, Some(cell)) => cell.starts_with('[') && cell != "[]",
            }
        })
    }
}

impl Target {
    /// Returns the name of each view's history with its view, if the target has a history. A name that is too long for
    /// the warehouse, or that is a configured view's, is left out.
    pub fn view_histories(&self) -> impl Iterator<Item = (String, &View)> {
        let views = &self.state.status.views.configured;
        let wanted = views.iter().filter(|(name, _)| {
            self.state.policy.history && !views.contains_key(&format!("{name}_history"))
        });
        let named = wanted.map(|(name, view)| (format!("{}_{name}_history", self.name), view));
        named.filter(|(name, _)| name.len() <= self.rules.max_name_bytes)
    }

    /// Returns the column that `name` means in a view: a nested column's name, an attribute, or a `from` path.
    pub fn shown_as(&self, name: &str) -> Option<&Field> {
        let by_name = self.nested().find(|(field, _)| field.name == name).map(|(field, _)| field);
        let by_path = || Some(self.nested().find(|(_, column)| column.from == name)?.0);
        by_name.or_else(|| self.field_of(name)).or_else(by_path)
    }
}

/// Converts a test's values to the column's type, or returns `None` if it does not suit the column. A value may be
/// written in its encoded or its decoded form.
fn for_column(test: &Test, field: &Field, target: &Target) -> Option<Test> {
    let suits = match (test.innermost(), field.kind) {
        (Test::Exists(_), _) | (_, ColumnType::Text) => true,
        (Test::Prefix(_) | Test::Contains(_), _) | (_, ColumnType::Json | ColumnType::Binary) => {
            false
        }
        _ => true,
    };
    let decoded = Field { encoding: Encoding::default(), ..field.clone() };
    let convert = |value: &Value| {
        let mut readings =
            [field, &decoded].into_iter().map(|field| closest(value, field, &target.rules));
        readings.find(|(_, is_exact)| *is_exact).map(|(cell, _)| cell_to_value(&cell, field.kind))
    };
    test.converted(&convert).filter(|_| suits)
}
