//! One file of a policy, with its path and line numbers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use compact_str::format_compact;

use crate::document::{EntryLines, Parsed};
use crate::{Document, Stage};

/// Stands for the path of a part that no file holds.
const DERIVED: &str = "the held rules";

/// One file of a policy. An unchanged file is the same `Arc` in successive revisions, so a reload
/// can skip it by comparing pointers.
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

    /// A part that is made from other parts.
    pub(crate) fn derived(document: Document) -> Arc<Self> {
        Arc::new(Self {
            path: DERIVED.into(),
            document,
            lines: EntryLines::new(),
        })
    }

    pub(crate) fn is_derived(&self) -> bool {
        self.path == Path::new(DERIVED)
    }

    /// Fills in what a hand-written file may omit: the stage and tier if there is only one, and the
    /// origin, which becomes the file name and line.
    pub(crate) fn fill_defaults(&mut self) {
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
