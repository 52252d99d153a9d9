//! Splits a document into files, so that a small change rewrites only a small file.
//!
//! File boundaries depend on a hash of the entries' names, not on their positions, so inserting an
//! entry moves no other boundary. Precedence depends only on the order within a stage, which is
//! kept.

use std::collections::BTreeMap;
use std::hash::Hash;

use compact_str::format_compact;

use super::limits;
use crate::size::Size;
use crate::{Document, Name, Selector, Stage};

/// On average, one name in this many starts a new file.
const SPACING: u16 = 256;
const MIN_ENTRIES: usize = 192;
/// Parsing this many entries takes about 20 ms, which bounds the reload after one of them changes.
const MAX_ENTRIES: usize = 1024;
/// Several times what that many ordinary entries take, as [`Size`] counts.
const MAX_BYTES: usize = 1 << 20;

/// The files of `document` with their titles. The first holds the declarations.
pub fn split(mut document: Document) -> Vec<(Name, Document)> {
    if document.stages.is_empty() {
        document.stages.push(Stage::default());
    }
    limits::enforce(&mut document);
    let declarations = Document {
        clusters: document.clusters,
        stages: document.stages,
        ..Document::default()
    };
    let mut files = vec![("clusters".into(), declarations)];

    /// Adds the files of one table. Entries are grouped by `$group`, and `$name` decides the
    /// boundaries within a group.
    macro_rules! table {
        ($table:ident, |$entry:ident| $group:expr, $name:expr) => {
            table!($table, |$entry| $group, $name, |_| [&[], &[]]);
        };
        ($table:ident, |$entry:ident| $group:expr, $name:expr, $selectors:expr) => {
            let mut groups = BTreeMap::<Name, Vec<_>>::new();
            for $entry in document.$table {
                groups.entry($group.clone()).or_default().push($entry);
            }
            for (group, entries) in groups {
                let title = title(&group, stringify!($table));
                for $table in cut(entries, |$entry| $name, $selectors) {
                    let file = Document {
                        $table,
                        ..Document::default()
                    };
                    files.push((title.clone(), file));
                }
            }
        };
    }
    table!(remaps, |e| e.cluster, [&e.seen_by, &e.cluster]);
    table!(namespaces, |e| e.cluster, [&e.cluster, &e.name]);
    table!(endpoints, |e| e.cluster, [&e.namespace, &e.name]);
    table!(services, |e| e.cluster, [&e.namespace, &e.name]);
    table!(rules, |e| e.stage, [&e.origin, &e.name], |e| e.ends());
    table!(isolations, |e| e.stage, [&e.origin, &e.tier], |e| [
        &e.subjects,
        &[]
    ]);
    table!(notices, |e| e.kind, [&e.origin, &e.kind]);
    files
}

/// The start of a file name. It is safe for any group name, and never starts with a dot.
fn title(group: &str, table: &str) -> Name {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
    let group: Name = group.chars().map(safe).take(100).collect();
    format_compact!("{table}.{group}")
}

fn cut<T: Hash>(
    entries: Vec<T>,
    name: impl Fn(&T) -> [&Name; 2],
    selectors: impl Fn(&T) -> [&[Selector]; 2],
) -> Vec<Vec<T>> {
    let starts_a_file = |entry: &T| {
        let [first, second] = name(entry).map(|part| part.as_bytes());
        let hash = blake3::Hasher::new()
            .update(first)
            .update(second)
            .finalize();
        u16::from_le_bytes([hash.as_bytes()[0], hash.as_bytes()[1]]).is_multiple_of(SPACING)
    };
    let (mut files, mut size, mut first_bytes) = (Vec::<Vec<T>>::new(), Size::default(), 0);
    for entry in entries {
        let is_full = if size.shares_with(selectors(&entry)) {
            // Each new file repeats the shared selector, so this one is filled as far as it can be.
            size.bytes - first_bytes >= MAX_BYTES
        } else {
            size.bytes >= MAX_BYTES
                || size.entries >= MAX_ENTRIES
                || size.entries >= MIN_ENTRIES && starts_a_file(&entry)
        };
        match files.last_mut() {
            Some(file) if !is_full => {
                size.add(&entry, selectors(&entry));
                file.push(entry);
            }
            _ => {
                size = Size::default();
                first_bytes = size.add(&entry, selectors(&entry));
                files.push(vec![entry]);
            }
        }
    }
    files
}
