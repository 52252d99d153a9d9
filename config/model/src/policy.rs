//! A whole policy that has passed validation.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use crate::digest::digest;
use crate::document::EntryLines;
use crate::validate::{self, Scope};
use crate::{
    Cluster, Document, Endpoint, Error, Isolation, LiveCluster, Name, Namespace, Notice, Part,
    Remap, Rule, Service, Stage, Timestamp,
};

/// A validated policy. The first part declares every cluster, stage and tier that an entry names.
/// Entries are ordered by part, then by position in the part.
#[derive(Clone, Debug)]
pub struct Policy {
    parts: Vec<Arc<Part>>,
    revision: Name,
    live: Vec<LiveCluster>,
    /// Takes the place of the system clock.
    as_of: Option<Timestamp>,
}

impl Policy {
    /// Parses a file written by hand. `path` names it in messages and origins.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let parsed = Document::parse(path, text)?;
        if parsed.is_part {
            let message = "this is one file of an export: give its folder instead";
            return Err(Error::invalid(path, message));
        }
        let part = Part::new(path, parsed);
        validate::check_no_empty_lists(&part)?;
        Self::single(part, digest(text))
    }

    /// Validates a document that was built in memory.
    pub fn from_document(document: Document) -> Result<Self, Error> {
        let revision = digest(&document.to_toml());
        let part = Part {
            path: "policy".into(),
            document,
            lines: EntryLines::new(),
        };
        Self::single(part, revision)
    }

    fn single(mut part: Part, revision: Name) -> Result<Self, Error> {
        part.fill_defaults();
        Self::assemble(vec![Arc::new(part)], revision, |_| false)
    }

    /// Validates `parts`, which must not be empty. Parts for which `was_checked` is true have
    /// already passed with the same declarations, and are skipped.
    pub(crate) fn assemble(
        parts: Vec<Arc<Part>>,
        revision: Name,
        was_checked: impl Fn(&Arc<Part>) -> bool,
    ) -> Result<Self, Error> {
        let scope = Scope::of(&parts[0])?;
        for (at, part) in parts.iter().enumerate() {
            if at > 0 {
                validate::check_no_declarations(part)?;
            }
            if !was_checked(part) {
                scope.check(part)?;
            }
        }
        let live = Vec::new();
        Ok(Self {
            parts,
            revision,
            live,
            as_of: None,
        })
    }

    /// The same revision with other parts. The clusters must be the same.
    pub(crate) fn with_parts(&self, parts: Vec<Arc<Part>>) -> Result<Self, Error> {
        let checked: HashSet<*const Part> = self.parts.iter().map(Arc::as_ptr).collect();
        let was_checked = |part: &Arc<Part>| checked.contains(&Arc::as_ptr(part));
        let Self { parts, .. } = Self::assemble(parts, self.revision.clone(), was_checked)?;
        Ok(self.with_checked_parts(parts))
    }

    /// Like [`Self::with_parts`], for parts that are known to be valid.
    pub(crate) fn with_checked_parts(&self, parts: Vec<Arc<Part>>) -> Self {
        Self {
            parts,
            ..self.clone()
        }
    }

    /// The same policy, with the time fixed at which its border rules are checked for expiry.
    pub fn as_of(self, time: Timestamp) -> Self {
        let as_of = Some(time);
        Self { as_of, ..self }
    }

    /// The time given to [`Self::as_of`], or else that of the system clock.
    pub fn now(&self) -> Timestamp {
        self.as_of.unwrap_or_else(Timestamp::now)
    }

    pub fn border_stage(&self) -> Option<&Stage> {
        self.stages().iter().find(|stage| stage.border)
    }

    /// A digest of the contents.
    pub fn revision(&self) -> &str {
        &self.revision
    }

    /// The clusters whose state has an age.
    pub fn live(&self) -> &[LiveCluster] {
        &self.live
    }

    pub fn with_live(self, live: Vec<LiveCluster>) -> Self {
        Self { live, ..self }
    }

    pub fn parts(&self) -> &[Arc<Part>] {
        &self.parts
    }

    pub fn clusters(&self) -> &[Cluster] {
        &self.parts[0].document.clusters
    }

    pub fn stages(&self) -> &[Stage] {
        &self.parts[0].document.stages
    }

    pub fn remaps(&self) -> impl Iterator<Item = &Remap> {
        self.documents().flat_map(|document| &document.remaps)
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &Namespace> {
        self.documents().flat_map(|document| &document.namespaces)
    }

    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.documents().flat_map(|document| &document.endpoints)
    }

    pub fn services(&self) -> impl Iterator<Item = &Service> {
        self.documents().flat_map(|document| &document.services)
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.documents().flat_map(|document| &document.rules)
    }

    pub fn isolations(&self) -> impl Iterator<Item = &Isolation> {
        self.documents().flat_map(|document| &document.isolations)
    }

    pub fn notices(&self) -> impl Iterator<Item = &Notice> {
        self.documents().flat_map(|document| &document.notices)
    }

    fn documents(&self) -> impl Iterator<Item = &Document> {
        self.parts.iter().map(|part| &part.document)
    }
}
