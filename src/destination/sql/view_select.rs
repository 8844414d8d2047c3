//! The SELECT of one view, the same on every warehouse.

use super::conditions::passes;
use super::expressions::Extract;
use super::history::History;
use super::syntax::{Syntax, list};
use crate::target::history::rules::VERSION_COLUMNS;
use crate::target::{ColumnType, Condition, Field, Target, Template, View};

const INDEX: &str = "_skippr_index";

pub struct Select {
    /// Each column, and its expression.
    pub columns: Vec<(Field, String)>,
    from: String,
    conditions: Vec<String>,
}

impl Select {
    /// Returns the SELECT of a view over the target's live rows.
    pub fn new(syntax: &dyn Syntax, target: &Target, view: &View) -> Self {
        let mut select = Self::over(syntax, target, view, &syntax.rows_in_view(target));
        select.conditions.push(syntax.is_live("t", target));
        select
    }

    /// Returns the SELECT of a view over the target's versions, or `None` if the target has no history.
    pub fn of_history(syntax: &dyn Syntax, target: &Target, view: &View) -> Option<Self> {
        let versions = History::of(syntax, target)?.versions_in_view();
        Some(Self::of_versions(syntax, target, view, &versions))
    }

    /// Like `of_history`, for a relation that has the versions.
    pub fn of_versions(syntax: &dyn Syntax, target: &Target, view: &View, versions: &str) -> Self {
        let mut select = Self::over(syntax, target, view, versions);
        for field in VERSION_COLUMNS.map(|(name, kind)| Field::new(0, name, kind)) {
            let value = stored(syntax, &field);
            select.columns.push((field, value));
        }
        select.conditions.push("1 = 1".to_owned());
        select
    }

    /// Returns the expression of each variable that the view takes from a key, with a condition that all of the view's
    /// rows meet. Both name their columns without an alias.
    #[cfg(feature = "postgres")]
    pub fn ids_in_keys(syntax: &dyn Syntax, target: &Target, view: &View) -> Vec<(String, String)> {
        let mut ids = Vec::new();
        for (field, condition) in view.conditions(target).into_iter().flatten() {
            let Condition::Fits(template) = condition else { continue };
            if target.key_fields().contains(field) {
                let mut select =
                    Self { columns: Vec::new(), from: String::new(), conditions: Vec::new() };
                let (text, mut variables) = (syntax.column("", field), Vec::new());
                select.take_apart(syntax, &text, template, &mut variables);
                let start = syntax.starts_with(&text, &template.start);
                ids.extend(variables.into_iter().map(|(_, id)| (id, start.clone())));
            }
        }
        ids
    }

    fn over(syntax: &dyn Syntax, target: &Target, view: &View, rows: &str) -> Self {
        let from = format!("{rows} AS t");
        let mut select = Self { columns: Vec::new(), from, conditions: Vec::new() };
        let (mut variables, mut index) = (Vec::new(), None);
        for condition in view.conditions(target) {
            let Ok((field, condition)) = condition else {
                select.conditions.push("1 = 0".to_owned());
                continue;
            };
            let value = syntax.column("t", field);
            match condition {
                Condition::StartsWith(prefix) => {
                    select.conditions.push(syntax.starts_with(&value, prefix))
                }
                Condition::Fits(template) => {
                    select.take_apart(syntax, &value, template, &mut variables)
                }
                Condition::Passes(test) => select.conditions.push(passes(syntax, field, &test)),
                Condition::HasMembers => {
                    let (join, position) = syntax.members(&value);
                    (select.from, index) = (format!("{} {join}", select.from), Some(position));
                }
            }
        }

        // A column whose attribute has not been seen yet is NULL, so that queries on the view can be written already.
        let mut add = |name: &str, kind, value: Option<String>| {
            let value = value.unwrap_or_else(|| syntax.cast("NULL", kind));
            select.columns.push((Field::new(0, name, kind), value));
        };
        let stored = |field: &Field| stored(syntax, field);
        let shown = view.shown(target);
        let (keys, others) = shown.split_at(shown.len().min(target.key_columns().len()));
        keys.iter().for_each(|field| add(&field.name, field.kind, Some(stored(field))));
        for name in view.variables() {
            let value =
                variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.clone());
            add(&name, ColumnType::Text, value);
        }
        others.iter().for_each(|field| add(&field.name, field.kind, Some(stored(field))));
        if view.each.is_some() {
            let position = index.as_ref().map(|index| syntax.cast(index, ColumnType::Integer));
            add(INDEX, ColumnType::Integer, position);
            for (field, name, kind) in view.member_columns(target) {
                add(&name, kind, index.as_ref().map(|_| member(syntax, field, kind)));
            }
            if !view.fields.is_empty() {
                add(&target.rescued().name, ColumnType::Json, index.map(|_| rescued(syntax, view)));
            }
        }
        select
    }

    pub fn text(&self, syntax: &dyn Syntax) -> String {
        let columns = list(&self.columns, |(field, value)| {
            format!("{value} AS {}", syntax.quote(&field.name))
        });
        let conditions = self.conditions.join(" AND ");
        format!("SELECT {columns} FROM {} WHERE {conditions}", self.from)
    }

    /// Splits `text` into the template's variables. It searches by position, so that no character acts as a wildcard.
    fn take_apart(
        &mut self,
        syntax: &dyn Syntax,
        text: &str,
        template: &Template,
        variables: &mut Vec<(String, String)>,
    ) {
        self.conditions.push(syntax.starts_with(text, &template.start));
        let start = format!("1 + {}", syntax.length(&syntax.literal(&template.start)));
        let mut rest = Some(syntax.substring(text, &start, None));
        for (name, (_, after)) in template.columns().zip(&template.parts) {
            let mut value = rest.take().unwrap_or_default();
            if !after.is_empty() {
                let after = syntax.literal(after);
                let position = syntax.position(&value, &after);
                self.conditions.push(format!("{position} > 0"));
                let start = format!("{position} + {}", syntax.length(&after));
                rest = Some(syntax.substring(&value, &start, None));
                // A warehouse may evaluate this for rows that it then filters out, so the length must not be negative.
                let length = format!("CASE WHEN {position} > 0 THEN {position} - 1 ELSE 0 END");
                value = syntax.substring(&value, "1", Some(&length));
            }
            match variables.iter().find(|(known, _)| *known == name) {
                Some((_, first)) => self.conditions.push(syntax.same_text(first, &value)),
                None => variables.push((name, value)),
            }
        }
        self.conditions.extend(rest.map(|rest| format!("{} = 0", syntax.length(&rest))));
    }
}

pub(super) fn stored(syntax: &dyn Syntax, field: &Field) -> String {
    match syntax.column("t", field) {
        value if field.kind == ColumnType::Token => syntax.to_text(&value, field.kind),
        value => value,
    }
}

/// Returns an expression for the closest value of this type to the member or its field, or NULL.
fn member(syntax: &dyn Syntax, field: Option<&str>, kind: ColumnType) -> String {
    match kind {
        ColumnType::Boolean => {
            let text = syntax.member(field, Extract::Boolean);
            let [yes, no] = [true, false].map(|flag| syntax.boolean(flag));
            let flag =
                format!("CASE WHEN {text} = 'true' THEN {yes} WHEN {text} = 'false' THEN {no} END");
            syntax.cast(&flag, kind)
        }
        ColumnType::Json => syntax.member(field, Extract::Json),
        ColumnType::NUMBER if syntax.rules().holds_any_number => {
            syntax.cast(&syntax.member(field, Extract::Number), kind)
        }
        ColumnType::Float | ColumnType::Integer | ColumnType::Decimal { .. } => {
            syntax.try_cast(&syntax.member(field, Extract::Number), kind)
        }
        _ => syntax.member(field, Extract::Anything),
    }
}

/// Returns an expression for the whole member if it is not a map or a field does not fit its column, and else NULL.
fn rescued(syntax: &dyn Syntax, view: &View) -> String {
    let misfit = |(name, kind): (&String, &ColumnType)| {
        let field = Some(name.as_str());
        let held = match kind {
            ColumnType::Json => return None,
            ColumnType::Text => syntax.member(field, Extract::String),
            _ => member(syntax, field, *kind),
        };
        let given = syntax.member(field, Extract::Anything);
        let is_lost = format!("(({given}) IS NOT NULL AND ({held}) IS NULL)");
        let decimals = match *kind {
            ColumnType::NUMBER if syntax.rules().holds_any_number => return Some(is_lost),
            ColumnType::Integer => 0,
            ColumnType::Decimal { scale, .. } => scale,
            _ => return Some(is_lost),
        };
        let text = syntax.member(field, Extract::Number);
        let (point, length) = (syntax.position(&text, "'.'"), syntax.length(&text));
        // Some warehouses print a small number with a negative exponent.
        let minus = syntax.position(&syntax.substring(&text, "2", None), "'-'");
        Some(format!(
            "{is_lost} OR ({point} > 0 AND {length} - {point} > {decimals}) OR {minus} > 0"
        ))
    };
    let first_letter =
        syntax.substring(&format!("({})", syntax.member(None, Extract::Anything)), "1", Some("1"));
    let is_no_map =
        format!("{first_letter} <> '{{' OR ({}) IS NOT NULL", syntax.member(None, Extract::String));
    let misfits: Vec<_> = view.fields.iter().filter_map(misfit).chain([is_no_map]).collect();
    format!("CASE WHEN {} THEN {} END", misfits.join(" OR "), syntax.member(None, Extract::Json))
}
