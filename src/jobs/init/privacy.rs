//! Writes the lines that keep credentials out, and those that suggest hashing personal data.

use std::collections::{BTreeMap, BTreeSet};

use super::Sample;
use super::parts::in_parts;
use super::personal::Personal;
use super::text::with_heading;
use super::views::Proposal;
use crate::config::write::{self, array, key};
use crate::target::{Shapes, View};

pub struct Privacy<'a> {
    personal: &'a Personal,
    /// A key cannot be excluded, so a credential in one is hashed.
    needed: Hashing<'a>,
    /// That, and the personal data too.
    suggested: Hashing<'a>,
    /// Sentences about the templates that would hash too much.
    cautions: Vec<String>,
}

#[derive(Default)]
struct Hashing<'a> {
    whole: BTreeSet<&'a str>,
    parts: BTreeMap<&'a str, Vec<String>>,
}

impl<'a> Privacy<'a> {
    pub fn of(sample: &'a Sample, personal: &'a Personal, is_text: &dyn Fn(&str) -> bool) -> Self {
        let whole = personal.identifying.iter().map(String::as_str);
        let whole = whole.filter(|path| is_text(path) && !personal.secrets.contains(*path));
        let mut needed = Hashing::default();
        let mut suggested = Hashing { whole: whole.collect(), ..Hashing::default() };
        let mut cautions = Vec::new();
        for (attribute, part) in in_parts(sample, personal) {
            cautions.extend(part.private.fitting(&part.harmless).iter().map(|template| {
                format!("{template:?} also fits values of {attribute:?} that seem harmless. Hashed, they will not join with their clear copies, and a view that needs both will lose those rows.")
            }));
            suggested.add(attribute, &part.private);
            part.secret.iter().for_each(|shapes| needed.add(attribute, shapes));
        }
        Self { personal, needed, suggested, cautions }
    }

    pub fn hashes(&self) -> bool {
        !self.needed.lines().is_empty()
    }

    /// Returns an attribute that the view must read, and that is hashed whole.
    pub fn blocks<'v>(&self, view: &'v View) -> Option<&'v str> {
        self.needed.blocks(view)
    }

    pub fn lines(&self, views: &[Proposal]) -> Vec<String> {
        let Personal { secrets, remarks, .. } = self.personal;
        let excluded = (!secrets.is_empty()).then(|| format!("exclude = {}", array(secrets)));
        let (needed, suggested) = (self.needed.lines(), self.suggested.lines());
        let mut comments = if suggested == needed { Vec::new() } else { suggested };
        if !needed.is_empty() && !comments.is_empty() {
            comments.insert(0, "To hash them, replace the hashing above with this:".into());
        }
        let blocked = views.iter().filter_map(|proposal| self.suggested.blocks(&proposal.view));
        comments.extend(BTreeSet::from_iter(blocked).iter().map(|attribute| {
            format!("If you hash {attribute:?}, remove the views that test it, since they could match nothing.")
        }));
        let comments =
            comments.iter().chain(&self.cautions).chain(remarks).map(|line| format!("# {line}"));
        [
            with_heading(
                "\n# These look like credentials or official numbers, so they are not copied. Take out any that is harmless.",
                Vec::from_iter(excluded),
            ),
            with_heading(
                "\n# A key seems to hold a credential. A key cannot be excluded, so the credential is hashed.",
                needed,
            ),
            with_heading(
                "\n# These look like personal data. Decide before the first load whether to hash them.",
                comments.collect(),
            ),
        ]
        .concat()
    }
}

impl<'a> Hashing<'a> {
    fn add(&mut self, attribute: &'a str, shapes: &Shapes) {
        match shapes.templates() {
            Some(templates) => {
                self.whole.remove(attribute);
                self.parts.insert(attribute, templates);
            }
            None => drop(self.whole.insert(attribute)),
        }
    }

    fn blocks<'v>(&self, view: &'v View) -> Option<&'v str> {
        view.needs().find(|attribute| self.whole.contains(attribute))
    }

    fn lines(&self) -> Vec<String> {
        let parts = self.parts.iter().map(|(name, forms)| (key(name), write::templates(forms)));
        let settings = [
            (!self.whole.is_empty()).then(|| format!("hash = {}", array(&self.whole))),
            (!self.parts.is_empty())
                .then(|| format!("hash_parts = {}", write::table(parts.collect()))),
        ];
        settings
            .iter()
            .flatten()
            .map(|line| format!("{line}  # needs DYNAMERGE_HASH_KEY"))
            .collect()
    }
}
