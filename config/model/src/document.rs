//! The contents of one policy file, and its text form.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::mem;
use std::path::Path;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::shared_labels::{self, NamedLabels};
use crate::text::{self, Lines};
use crate::toml_pieces::{Piece, pieces};
use crate::{
    Cluster, Endpoint, Error, Isolation, LabelSelector, Name, Namespace, Remap, Rule, Selector,
    Service, Stage, Version,
};

/// The exporter's remark about an object, such as a condition that picket cannot enforce.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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

/// The memory that an entry and a selector keep, apart from their text.
const ENTRY_MEMORY: usize = 500;
const SELECTOR_MEMORY: usize = size_of::<Selector>() + 16;

/// The line on which each entry starts, by table name.
pub(crate) type EntryLines = HashMap<&'static str, Vec<usize>>;

#[derive(Default)]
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
            #[serde(default)]
            label_selector: Vec<NamedLabels>,
            $(#[serde(default)] $table: Vec<Spanned<$type>>,)+
        }

        impl File {
            /// Moves this piece's entries to the end of `parsed`, and returns their number.
            fn move_into(self, piece: &Piece, parsed: &mut Parsed) -> usize {
                let (offsets, mut count) = (Lines::of(piece.text), 0);
                $(for entry in self.$table {
                    let line = piece.lines_before + offsets.at(entry.span().start);
                    parsed.lines.entry(stringify!($table)).or_default().push(line);
                    parsed.document.$field.push(entry.into_inner());
                    count += 1;
                })+
                count
            }
        }

        impl Document {
            fn shrink_to_fit(&mut self) {
                $(self.$field.shrink_to_fit();)+
            }

            /// Moves the entries of `other` to the end of this document's tables.
            pub fn append(&mut self, mut other: Self) {
                $(self.$field.append(&mut other.$field);)+
            }

            fn write_entries(&self, out: &mut String) {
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
        let (mut parsed, mut named) = (Parsed::default(), HashMap::new());
        let (mut has_version, mut memory) = (false, 0);
        for piece in pieces(text) {
            let mut file: File = text::parse_piece(path, piece, memory)?;
            has_version |= file.version.is_some();
            parsed.is_part |= file.part.is_some();
            for NamedLabels { name, labels } in mem::take(&mut file.label_selector) {
                if named.insert(name.clone(), labels).is_some() {
                    let message = format!("[[label_selector]]: `{name}` is declared twice");
                    return Err(Error::invalid(path, message));
                }
            }
            let rules = file
                .rule
                .iter()
                .flat_map(|rule| rule.get_ref().ends())
                .flatten();
            let subjects = file.isolation.iter().flat_map(|it| &it.get_ref().subjects);
            (rules.chain(subjects)).for_each(|it| it.walk(&mut |_| memory += SELECTOR_MEMORY));
            memory += piece.kept_memory + ENTRY_MEMORY * file.move_into(&piece, &mut parsed);
        }
        if !has_version {
            return Err(Error::invalid(path, "start the file with `version = 1`"));
        }
        // Validation reports a reference that is left, with its line.
        parsed
            .document
            .replace_labels(|labels| named.get(labels.reference()?).cloned());
        parsed.document.shrink_to_fit();
        Ok(parsed)
    }

    /// The selectors of every rule and isolation.
    fn selectors(&self) -> impl Iterator<Item = &Selector> {
        let rules = self.rules.iter().flat_map(Rule::ends).flatten();
        rules.chain(self.isolations.iter().flat_map(|it| &it.subjects))
    }

    fn replace_labels(&mut self, replacement: impl Fn(&LabelSelector) -> Option<LabelSelector>) {
        let rules = self
            .rules
            .iter_mut()
            .flat_map(|rule| [&mut rule.from, &mut rule.to]);
        let lists = rules.chain(self.isolations.iter_mut().map(|it| &mut it.subjects));
        (lists.flatten()).for_each(|selector| shared_labels::replace(selector, &replacement));
    }

    pub(crate) fn write_tables(&self, out: &mut String) {
        let named = shared_labels::repeated(self.selectors());
        if named.is_empty() {
            return self.write_entries(out);
        }
        write_table(out, "label_selector", &named);
        let reference = |it: NamedLabels| (it.labels, LabelSelector::referring_to(it.name));
        let references: HashMap<_, _> = named.into_iter().map(reference).collect();
        let mut referring = self.clone();
        referring.replace_labels(|labels| references.get(labels).cloned());
        referring.write_entries(out);
    }

    /// The lowest format version that can express this document.
    ///
    /// Every key that version 1 lacks must be tested here, so that an older picket refuses the
    /// file with advice to upgrade, and still reads the files that use no such key.
    pub fn version(&self) -> Version {
        if self.rules.iter().any(|it| it.requests.is_some()) {
            return Version::V3;
        }
        let mut names_a_workload = false;
        for selector in self.selectors() {
            selector.walk(&mut |it| names_a_workload |= it.workload.is_some());
        }
        if self.selectors().any(Selector::tests_substrings) {
            return Version::V3;
        }
        let new_keys = [
            self.endpoints.iter().any(|it| it.tunnel_gateway),
            !shared_labels::repeated(self.selectors()).is_empty(),
            self.services.iter().any(Service::needs_version_2),
            self.stages.iter().any(|it| it.sees_dialled || it.border),
            self.rules.iter().any(|it| it.border.is_some()),
            names_a_workload,
            self.clusters.iter().any(|it| !it.service_cidrs.is_empty()),
        ];
        match new_keys.contains(&true) {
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
