//! Asks a warehouse about its grants, its settings, and what users have attached to a target.

use async_trait::async_trait;
use secrecy::ExposeSecret;

use super::SqlChecks;
use crate::base::error::{Error, Result};
use crate::destination::sql::{Script, views};
use crate::destination::{Checks, Dependent, Destination, Setting, Stake};
use crate::target::{Row, Target, tables, union};

#[async_trait(?Send)]
impl Checks for SqlChecks<'_> {
    fn grants(&self) -> String {
        self.0.syntax().grants()
    }

    async fn unsafe_settings(&self) -> Vec<&'static Setting> {
        let mut wrong = Vec::new();
        for setting in self.0.syntax().settings() {
            if !self.holds(setting).await.unwrap_or(false) {
                wrong.push(setting);
            }
        }
        wrong
    }

    async fn check_settings(&self) -> Result<()> {
        for setting @ Setting { risk, fix, stake, .. } in self.0.syntax().settings() {
            match stake {
                Stake::Required if !self.holds(setting).await? => {
                    return Err(Error::fatal(format!("{risk}; {fix}")));
                }
                Stake::Correctness | Stake::Cost
                    if self.holds(setting).await.is_ok_and(|holds| !holds) =>
                {
                    tracing::warn!("{risk}; {fix}");
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn protections(&self, names: &[String]) -> Result<Vec<String>> {
        let (syntax, mut found) = (self.0.syntax(), Vec::new());
        for name in names {
            let mut own =
                self.0.deadline.limit(self.0.transport.protections(name, self.0.deadline)).await?;
            if let Some(select) = syntax.select_protections(name) {
                own.extend(syntax.read_protections(self.0.texts(select).await?)?);
            }
            found.extend(own.into_iter().map(|what| format!("the {what} of {name}")));
        }
        Ok(found)
    }

    async fn revokes(&self, target: &Target) -> Result<Vec<String>> {
        let views = &target.state.status.views;
        let names: Vec<_> = tables::all(&target.name)
            .chain(views.owned.clone())
            .chain(views.union.clone())
            .collect();
        let Some(select) = self.0.syntax().select_revokes(&names) else { return Ok(Vec::new()) };
        self.0.texts(select).await
    }

    async fn has_secret(&self) -> Result<bool> {
        Ok(!self.0.secret.get().await?.expose_secret().is_empty())
    }

    async fn without_secret(&self, text: &str) -> String {
        self.0.secret.redact(text).await
    }

    async fn dependents(
        &self,
        target: &Target,
        next: &Target,
        staging: Option<&str>,
    ) -> Result<Vec<Dependent>> {
        let syntax = self.0.syntax();
        let Some(sql) = syntax.dependents() else { return Ok(Vec::new()) };
        let is_not_kept = |dependent: &Dependent| !matches!(dependent, Dependent::Kept(_));
        let mut dependents = Vec::new();
        for prefix in tables::item_prefixes(&target.state.policy) {
            let Some(staging) = staging else { break };
            let has_successor =
                tables::item_prefixes(&next.state.policy).any(|kept| kept == prefix);
            let select = sql.select(&target.table(prefix), &format!("{prefix}{staging}"));
            let rows = self.0.query(select).await?;
            let of_table = rows.iter().filter_map(|row| dependent(row, target, next));
            dependents.extend(of_table.filter(|dependent| has_successor || is_not_kept(dependent)));
        }
        let union = self.narrowed_union(target, next).await?;
        for view in views::narrowed(syntax, target, next).into_iter().chain(union) {
            let rows = self.0.query(sql.select(&view, &view)).await?;
            let of_view = rows.iter().filter_map(|row| dependent(row, target, next));
            dependents.extend(of_view.filter(is_not_kept));
        }
        Ok(dependents)
    }

    async fn drop_blockers(&self, target: &Target, names: &[String]) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for name in names {
            let Some(dependents) = self.0.syntax().dependents() else { break };
            for row in self.0.query(dependents.select(name, name)).await? {
                if let Some(Dependent::Blocking(what)) = dependent(&row, target, target) {
                    found.push(what);
                }
            }
        }
        Ok(found)
    }
}

impl SqlChecks<'_> {
    /// Returns the target's union, if that loses a column or a column's type when the target becomes `next`.
    async fn narrowed_union(&self, target: &Target, next: &Target) -> Result<Option<String>> {
        let Some(name) = &target.state.status.views.union else { return Ok(None) };
        let all = self.0.schema().load_all().await?;
        let columns = |own: &Target| {
            let members = all.iter().map(|other| if other.name == own.name { own } else { other });
            let members =
                members.filter(|member| member.state.status.views.union.as_ref() == Some(name));
            let members: Vec<_> = members.cloned().collect();
            let columns = union::columns(&members, |_, _| true, &target.rules).into_iter();
            columns.map(|column| (column.name, column.kind)).collect::<Vec<_>>()
        };
        let after = columns(next);
        Ok(columns(target).iter().any(|column| !after.contains(column)).then(|| name.clone()))
    }

    async fn holds(&self, setting: &Setting) -> Result<bool> {
        let mut script = Script::default();
        setting.statements.iter().for_each(|sql| script.push_query((*sql).to_owned()));
        let rows = self.0.run(script).await?;
        Ok(rows.iter().flatten().flatten().any(|text| text.eq_ignore_ascii_case(setting.expected)))
    }
}

fn dependent(row: &Row, target: &Target, next: &Target) -> Option<Dependent> {
    let [what, view, blocks, statement, columns, ..] = &row[..] else { return None };
    let views = &target.state.status.views;
    let mut owned = views.owned.iter().chain(&views.union).chain(&views.unions_due);
    if view.as_ref().is_some_and(|view| owned.any(|ours| ours == view)) {
        return None;
    }
    let columns: Vec<String> =
        columns.as_ref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let (before, after) = (target.row_fields(), next.row_fields());
    let stays = |name: &String| {
        // The name alone is not enough, since two columns may have swapped their names.
        let attribute = |target: &Target| {
            let mut columns = target.state.layout.all_columns();
            columns.find(|column| column.name == *name).map(|column| column.attribute.clone())
        };
        attribute(target) == attribute(next)
            && before.iter().any(|field| field.name == *name && field.is_among(&after))
    };
    let what = what.as_deref().unwrap_or_default().to_owned();
    Some(match statement {
        _ if blocks.is_some() => Dependent::Blocking(what),
        Some(statement) if columns.iter().all(stays) => Dependent::Kept(statement.to_string()),
        _ => Dependent::Lost(what),
    })
}
