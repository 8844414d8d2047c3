//! What can be said about a warehouse's set-up, mostly by `doctor`.

use secrecy::ExposeSecret;

use super::Checks;
use crate::base::error::{Error, Result};
use crate::destination::sql::syntax::Setting;
use crate::destination::sql::tables;
use crate::target::Target;

impl Checks<'_> {
    /// The statements that give this user what it needs.
    pub fn grants(&self) -> String {
        self.0.syntax().grants()
    }

    /// The settings that are wrong, or that cannot be seen to be right.
    pub async fn unsafe_settings(&self) -> Vec<&'static Setting> {
        let mut wrong = Vec::new();
        for setting in self.0.syntax().settings() {
            if !self.holds(setting).await.unwrap_or(false) {
                wrong.push(setting);
            }
        }
        wrong
    }

    /// Before a target is made: fails for a wrong setting that is required, and warns of any other.
    pub async fn check_settings(&self) -> Result<()> {
        for setting @ Setting { risk, fix, is_required, .. } in self.0.syntax().settings() {
            if *is_required && !self.holds(setting).await? {
                return Err(Error::fatal(format!("{risk}; {fix}")));
            }
            if !is_required && self.holds(setting).await.is_ok_and(|holds| !holds) {
                tracing::warn!("{risk}; {fix}");
            }
        }
        Ok(())
    }

    /// The statements that would keep the public from reading the target's tables and views.
    pub async fn revokes(&self, target: &Target) -> Result<Vec<String>> {
        let names: Vec<_> =
            tables::all(&target.name).chain(target.state.status.views.owned.clone()).collect();
        let Some(select) = self.0.syntax().select_revokes(&names) else { return Ok(Vec::new()) };
        Ok(self.0.query(select).await?.into_iter().flatten().flatten().map(String::from).collect())
    }

    async fn holds(&self, setting: &Setting) -> Result<bool> {
        let rows = self.0.query(setting.query.to_owned()).await?;
        Ok(rows.iter().flatten().flatten().any(|cell| cell.eq_ignore_ascii_case(setting.expected)))
    }

    pub async fn has_secret(&self) -> Result<bool> {
        Ok(!self.0.secret.get().await?.expose_secret().is_empty())
    }

    /// For a vendor's text, which may repeat the secret, a field of it, or a token made from it.
    pub async fn without_secret(&self, text: &str) -> String {
        let secret = self.0.secret.get().await.unwrap_or_default();
        let secret = secret.expose_secret();
        let fields: serde_json::Map<_, _> = serde_json::from_str(secret).unwrap_or_default();
        let pieces =
            fields.values().filter_map(|field| field.as_str()).chain([secret]).flat_map(str::lines);
        let tokens =
            text.split(|letter: char| !letter.is_ascii_alphanumeric() && !"._-".contains(letter));
        let tokens = tokens.filter(|word| word.starts_with("eyJ") || word.starts_with("ya29."));
        pieces
            .chain(tokens)
            .filter(|piece| !piece.is_empty())
            .fold(text.to_owned(), |text, piece| text.replace(piece, "[secret]"))
    }
}
