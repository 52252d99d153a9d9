//! A whole policy that has passed validation.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use compact_str::format_compact;

use crate::document::{EntryLines, Parsed};
use crate::validate::{self, Scope};
use crate::{
    Cluster, Document, Endpoint, Error, Isolation, Name, Namespace, Notice, Remap, Rule, Service,
    Stage, store,
};

/// One file of a policy. A file that did not change between two loads is the same `Arc` in both,
/// which is what lets a reload skip it.
#[derive(Debug)]
pub struct Part {
    pub path: PathBuf,
    pub document: Document,
    pub(crate) lines: EntryLines,
}

impl Part {
    pub(crate) fn new(path: &Path, parsed: Parsed) -> Self {
        Self {
            path: path.into(),
            document: parsed.document,
            lines: parsed.lines,
        }
    }

    /// Fills in what a person may leave out: the stage and tier where there is only one, and
    /// the origin, which becomes the file and line.
    fn complete(&mut self) {
        let document = &mut self.document;
        if document.stages.is_empty() {
            document.stages.push(Stage::default());
        }
        let file = self.path.file_name().unwrap_or_default().display();
        let rules = document.rules.iter_mut().enumerate();
        let rules = rules.map(|(at, r)| ("rule", at, [&mut r.origin, &mut r.stage, &mut r.tier]));
        let isolations = document.isolations.iter_mut().enumerate();
        let isolations =
            isolations.map(|(at, i)| ("isolation", at, [&mut i.origin, &mut i.stage, &mut i.tier]));
        for (table, at, [origin, stage, tier]) in rules.chain(isolations) {
            if let ("", Some(lines)) = (origin.as_str(), self.lines.get(table)) {
                *origin = format_compact!("{file}:{}", lines[at]);
            }
            if let ("", [only]) = (stage.as_str(), document.stages.as_slice()) {
                stage.clone_from(&only.name);
            }
            let declared = document.stages.iter().find(|s| s.name == *stage);
            if let ("", Some([only])) = (tier.as_str(), declared.map(|s| s.tiers.as_slice())) {
                tier.clone_from(only);
            }
        }
    }
}

/// Every cluster, stage and tier that an entry names is declared, in the first part. Entries are
/// ordered by part, then as written.
#[derive(Clone, Debug)]
pub struct Policy {
    parts: Vec<Arc<Part>>,
    revision: Name,
}

impl Policy {
    /// Reads an exported folder or a file written by hand. To follow changes, keep a
    /// [`store::Reader`] instead.
    pub fn load(path: &Path) -> Result<Self, Error> {
        store::Reader::default().read(path)
    }

    /// Parses a file written by hand. `path` names it in messages and origins.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let parsed = Document::parse(path, text)?;
        if parsed.is_part {
            let message = "this is one file of an export: give its folder instead";
            return Err(Error::invalid(path, message));
        }
        let part = Part::new(path, parsed);
        validate::no_empty_lists(&part)?;
        Self::single(part, store::digest(text))
    }

    /// Validates a document that was built in memory.
    pub fn from_document(document: Document) -> Result<Self, Error> {
        let revision = store::digest(&document.to_toml());
        let part = Part {
            path: "policy".into(),
            document,
            lines: EntryLines::new(),
        };
        Self::single(part, revision)
    }

    fn single(mut part: Part, revision: Name) -> Result<Self, Error> {
        part.complete();
        Self::assemble(vec![Arc::new(part)], revision, |_| false)
    }

    /// Validates `parts`, of which there is at least one. `was_checked` picks those that have
    /// passed before under the same first part.
    pub(crate) fn assemble(
        parts: Vec<Arc<Part>>,
        revision: Name,
        was_checked: impl Fn(&Arc<Part>) -> bool,
    ) -> Result<Self, Error> {
        let scope = Scope::of(&parts[0])?;
        for (at, part) in parts.iter().enumerate() {
            if at > 0 {
                validate::no_declarations(part)?;
            }
            if !was_checked(part) {
                scope.check(part)?;
            }
        }
        Ok(Self { parts, revision })
    }

    /// A digest of the contents.
    pub fn revision(&self) -> &str {
        &self.revision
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
