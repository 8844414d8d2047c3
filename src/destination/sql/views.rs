//! The views of a target: its live rows, its history, and each configured view with its own history.

use std::collections::BTreeMap;

use super::definitions::ViewSpec;
use super::view_select::Select;
use super::{Definitions, Syntax};
use crate::base::error::{Error, Result};
use crate::destination::{Catalogue, foreign};
use crate::target::{Field, Target, View, names};

struct Definition {
    name: String,
    select: Select,
}

impl Definition {
    fn fields(&self) -> Vec<&Field> {
        self.select.columns.iter().map(|(field, _)| field).collect()
    }

    fn replace(&self, syntax: &dyn Definitions, target: &Target, exists: bool) -> String {
        let columns: Vec<_> = self.fields().into_iter().map(|field| field.name.as_str()).collect();
        let (name, select) = (&self.name, &self.select.text(syntax));
        syntax.replace_view(&ViewSpec { name, target, columns: &columns, select, exists })
    }

    fn check_names(&self, target: &Target) -> Result<()> {
        let (rules, limit) = (&target.rules, target.rules.max_name_bytes);
        let is_illegal = |field: &&Field| {
            !field.name.starts_with(names::RESERVED)
                && !names::is_legal_column(&field.name, limit, rules)
        };
        let problem = match self.fields().into_iter().find(is_illegal) {
            _ if self.name.len() > limit => {
                format!("is over this warehouse's limit of {limit} bytes; shorten it, or `target`")
            }
            Some(field) => format!(
                "has a variable {}, a name that this warehouse does not allow; choose another",
                field.name
            ),
            None => return Ok(()),
        };
        Err(Error::usage(format!("the view {} {problem}", self.name)))
    }
}

pub fn names(syntax: &dyn Definitions, target: &Target) -> Vec<String> {
    definitions(syntax, target).into_iter().map(|view| view.name).collect()
}

#[derive(Debug, Default)]
pub struct ViewRepairs {
    /// The statements that drop views, and that make missing ones.
    pub statements: Vec<String>,
    /// Each view that exists and has to be replaced, with its statement.
    pub replacements: Vec<(String, String)>,
    /// The views that could not be replaced before, and are not tried now, each with the reason.
    pub outdated: BTreeMap<String, String>,
}

/// With `has_new_columns`, a view that could not be replaced before is tried again.
pub fn repairs(
    syntax: &dyn Definitions,
    target: &Target,
    catalogue: &Catalogue,
    has_new_columns: bool,
) -> Result<ViewRepairs> {
    let stored = &target.state.status.views;
    let views = definitions(syntax, target);
    let is_unwanted =
        |name: &&String| catalogue.has(name) && views.iter().all(|view| view.name != **name);
    let drops = stored.owned.iter().filter(is_unwanted).map(|name| syntax.drop_view(name));
    let mut repairs = ViewRepairs { statements: drops.collect(), ..ViewRepairs::default() };
    for view in views {
        view.check_names(target)?;
        if !catalogue.has(&view.name) {
            repairs.statements.push(view.replace(syntax, target, false));
            continue;
        }
        if !stored.owned.contains(&view.name) {
            return Err(foreign(&view.name));
        }
        let is_made = |field: &&Field| catalogue.has_column(&view.name, &field.name);
        match stored.outdated.get(&view.name) {
            Some(reason) if !stored.are_due && !has_new_columns => {
                repairs.outdated.insert(view.name, reason.clone());
            }
            None if !stored.are_due && view.fields().iter().all(is_made) => {}
            _ => repairs.replacements.push((view.name.clone(), view.replace(syntax, target, true))),
        }
    }
    Ok(repairs)
}

/// Returns statements that bind each view to the table that has the target's name, or drop it if it is not wanted.
pub fn rebind(syntax: &dyn Definitions, target: &Target) -> Vec<String> {
    let views = definitions(syntax, target);
    let rebind = |name: &String| match views.iter().find(|view| view.name == *name) {
        Some(view) => view.replace(syntax, target, true),
        None => syntax.drop_view(name),
    };
    target.state.status.views.owned.iter().map(rebind).collect()
}

/// Returns the views of `target` that `next` lacks, or from which `next` removes a column.
pub fn narrowed(syntax: &dyn Definitions, target: &Target, next: &Target) -> Vec<String> {
    let later = definitions(syntax, next);
    let is_narrowed = |view: &Definition| {
        let covers = |other: &[&Field]| view.fields().iter().all(|field| field.is_among(other));
        !later.iter().any(|other| other.name == view.name && covers(&other.fields()))
    };
    definitions(syntax, target).into_iter().filter(is_narrowed).map(|view| view.name).collect()
}

fn definitions(syntax: &dyn Definitions, target: &Target) -> Vec<Definition> {
    if target.name.starts_with(names::STAGING) {
        return Vec::new();
    }
    let everything = View::default();
    let own_history = (format!("{}_history", target.name), &everything);
    let histories = [own_history].into_iter().chain(target.view_histories());
    let histories = histories
        .filter(|(name, _)| !target.state.status.views.taken.contains(name))
        .filter_map(|(name, view)| {
            Some(Definition { name, select: Select::of_history(syntax, target, view)? })
        });
    let of_rows = of_rows(syntax, target).into_iter();
    of_rows.map(|(name, select)| Definition { name, select }).chain(histories).collect()
}

/// Returns the name and the SELECT of each view over the target's live rows.
pub fn of_rows(syntax: &dyn Syntax, target: &Target) -> Vec<(String, Select)> {
    let everything = View::default();
    let needs_current = target.state.policy.keeps_rows() || syntax.holds_old_versions();
    let current = needs_current.then_some(("current", &everything));
    let configured =
        target.state.status.views.configured.iter().map(|(name, view)| (name.as_str(), view));
    let define =
        |(name, view)| (format!("{}_{name}", target.name), Select::new(syntax, target, view));
    current.into_iter().chain(configured).map(define).collect()
}
