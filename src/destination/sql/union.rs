//! The statement that makes a `union`.

use super::definitions::ViewSpec;
use super::view_select::stored;
use super::{Definitions, Syntax, list};
use crate::destination::Catalogue;
use crate::target::union::{Column, SOURCE_COLUMN, columns};
use crate::target::{ColumnType, Field, Target};

/// Returns the statement that makes the view show these targets, or that drops it if there are none.
pub fn replace(
    syntax: &dyn Definitions,
    name: &str,
    members: &[Target],
    catalogue: &Catalogue,
) -> String {
    let Some(first) = members.first() else { return syntax.drop_view(name) };
    let exists = |target: &Target, field: &Field| catalogue.has_column(&target.name, &field.name);
    let (columns, select) = &select(syntax, members, exists);
    let columns = &Vec::from_iter(columns.iter().map(|(name, _)| name.as_str()));
    syntax.replace_view(&ViewSpec {
        name,
        target: first,
        columns,
        select,
        exists: catalogue.has(name),
    })
}

/// Returns the union's columns, and its SELECT. Only the members' fields that `exist` count.
pub fn select(
    syntax: &dyn Syntax,
    members: &[Target],
    exists: impl Fn(&Target, &Field) -> bool,
) -> (Vec<(String, ColumnType)>, String) {
    let columns = columns(members, exists, &syntax.rules());
    let select = |(member, target): (usize, &Target)| {
        let cells = list(&columns, |Column { name, kind, fields }| {
            let value = match fields[member] {
                None => syntax.cast("NULL", *kind),
                Some(field) if field.kind == *kind => stored(syntax, field),
                Some(field) => as_text(syntax, field),
            };
            format!("{value} AS {}", syntax.quote(name))
        });
        let source = syntax.cast(&syntax.literal(&target.state.source.name), ColumnType::Text);
        format!(
            "SELECT {source} AS {}, {cells} FROM {} AS t WHERE {}",
            syntax.quote(SOURCE_COLUMN),
            syntax.rows_in_view(target),
            syntax.is_live("t", target)
        )
    };
    let select = members.iter().enumerate().map(select).collect::<Vec<_>>().join("\nUNION ALL ");
    let columns = columns.into_iter().map(|column| (column.name, column.kind));
    ([(SOURCE_COLUMN.to_owned(), ColumnType::Text)].into_iter().chain(columns).collect(), select)
}

/// Returns a column as text. A number or a boolean is spelt as a text column would hold it.
fn as_text(syntax: &dyn Syntax, field: &Field) -> String {
    let value = syntax.column("t", field);
    let text = syntax.to_text(&value, field.kind);
    let text = match field.kind {
        ColumnType::Boolean => {
            let [yes, no] = [true, false].map(|flag| syntax.boolean(flag));
            format!("CASE WHEN {value} = {yes} THEN 'true' WHEN {value} = {no} THEN 'false' END")
        }
        ColumnType::Decimal { .. } => {
            // Not every warehouse can trim anything but spaces.
            let trim = |text: &str, letter| {
                format!("REPLACE(RTRIM(REPLACE({text}, '{letter}', ' ')), ' ', '{letter}')")
            };
            let (point, trimmed) = (syntax.position(&text, "'.'"), trim(&trim(&text, '0'), '.'));
            format!("CASE WHEN {point} > 0 THEN {trimmed} ELSE {text} END")
        }
        _ => text,
    };
    syntax.cast(&text, ColumnType::Text)
}
