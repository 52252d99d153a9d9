//! The contents of one policy file, and its text form.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::text::{self, Lines};
use crate::{
    Cluster, Endpoint, Error, Isolation, Name, Namespace, Remap, Rule, Service, Stage, Version,
};

/// The exporter's remark about an object, such as a condition that picket cannot enforce.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notice {
    /// A stable identifier for programs, such as `priority-tie`.
    pub kind: Name,
    pub origin: Name,
    pub message: String,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.origin, self.message)
    }
}

/// The line on which each entry starts, by table name.
pub(crate) type EntryLines = HashMap<&'static str, Vec<usize>>;

pub(crate) struct Parsed {
    pub document: Document,
    pub lines: EntryLines,
    /// Whether the file has a `part` key, which marks one file of an export.
    pub is_part: bool,
}

/// Declares the tables of a document once, for the type, the reader and the writer.
macro_rules! tables {
    ($($field:ident: [$type:ty] = $table:ident,)+) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct Document {
            $(pub $field: Vec<$type>,)+
        }

        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            version: Option<Version>,
            part: Option<Name>,
            $(#[serde(default)] $table: Vec<Spanned<$type>>,)+
        }

        impl File {
            fn into_document(self, text: &str) -> (Document, EntryLines) {
                let (offsets, mut lines) = (Lines::of(text), EntryLines::new());
                $(lines.insert(
                    stringify!($table),
                    self.$table.iter().map(|entry| offsets.at(entry.span().start)).collect(),
                );)+
                let document = Document {
                    $($field: self.$table.into_iter().map(Spanned::into_inner).collect(),)+
                };
                (document, lines)
            }
        }

        impl Document {
            /// Removes and returns the second half of each table. Returns `None` if no table has
            /// two entries.
            pub(crate) fn split_off_half(&mut self) -> Option<Self> {
                let half = Self {
                    $($field: self.$field.split_off(self.$field.len().div_ceil(2)),)+
                };
                Some(half).filter(|half| *half != Self::default())
            }

            /// Moves the entries of `other` to the end of this document's tables.
            pub fn append(&mut self, mut other: Self) {
                $(self.$field.append(&mut other.$field);)+
            }

            pub(crate) fn write_tables(&self, out: &mut String) {
                $(write_table(out, stringify!($table), &self.$field);)+
            }
        }
    };
}

tables! {
    clusters: [Cluster] = cluster,
    stages: [Stage] = stage,
    remaps: [Remap] = remap,
    namespaces: [Namespace] = namespace,
    endpoints: [Endpoint] = endpoint,
    services: [Service] = service,
    rules: [Rule] = rule,
    isolations: [Isolation] = isolation,
    notices: [Notice] = notice,
}

impl Document {
    pub(crate) fn parse(path: &Path, text: &str) -> Result<Parsed, Error> {
        if text.trim().is_empty() {
            return Err(Error::invalid(path, "the file is empty"));
        }
        let file: File = text::parse_toml(path, text)?;
        if file.version.is_none() {
            let message = "start the file with `version = 1`";
            return Err(Error::invalid(path, message));
        }
        let is_part = file.part.is_some();
        let (document, lines) = file.into_document(text);
        Ok(Parsed {
            document,
            lines,
            is_part,
        })
    }

    /// The lowest format version that can express this document.
    ///
    /// Every key that version 1 lacks must be tested here, so that an older picket refuses the
    /// file with advice to upgrade, and still reads the files that use no such key.
    pub fn version(&self) -> Version {
        let uses_new_keys = self
            .endpoints
            .iter()
            .any(|endpoint| endpoint.tunnel_gateway);
        match uses_new_keys {
            true => Version::V2,
            false => Version::V1,
        }
    }

    /// The document as a single policy file.
    pub fn to_toml(&self) -> String {
        let mut out = format!("version = {}\n", self.version());
        self.write_tables(&mut out);
        out
    }
}

/// Writes `[[name]]` entries with a line for each key. `toml::to_string` would give every
/// selector and label set a section of its own.
fn write_table<T: Serialize>(out: &mut String, name: &str, entries: &[T]) {
    const INFALLIBLE: &str = "entries are structs of TOML types, written to memory";
    for entry in entries {
        writeln!(out, "\n[[{name}]]").expect(INFALLIBLE);
        for (key, value) in toml::Table::try_from(entry).expect(INFALLIBLE) {
            writeln!(out, "{key} = {value}").expect(INFALLIBLE);
        }
    }
}
