//! Reads clusters from manifest files, folders and text.

mod document;

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use hashbrown::HashMap;
use picket_model::{Error, Name};
use walkdir::{DirEntry, WalkDir};

use self::document::{Found, Objects};
use crate::config::{ClusterConfig, Config};
use crate::objects::{Inventories, Inventory, Key};

/// A dump of 150,000 pods with their managed fields is about 3 GiB.
const MAX_FILE_BYTES: u64 = 4 << 30;
const MAX_OBJECTS: usize = 2_000_000;
const MAX_DEPTH: usize = 127;
/// YAML nodes that aliases may expand to in one document.
const MAX_ALIAS_NODES: usize = 10_000_000;

#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// A file, or a folder with `.yaml`, `.yml` and `.json` files at any depth.
    Path(&'a Path),
    /// The text of a file called `name`.
    Text { name: &'a str, text: &'a str },
}

pub fn read(config: &Config, sources: &[(Name, Source<'_>)]) -> Result<Inventories, Error> {
    let mut inventories = Inventories::new();
    for (name, _) in sources {
        if inventories.contains_key(name) {
            continue;
        }
        let own = sources.iter().filter(|(other, _)| other == name);
        let inventory = read_cluster(&config.cluster(name), own.map(|(_, it)| *it), None)?;
        inventories.insert(name.clone(), inventory);
    }
    Ok(inventories)
}

/// Reads one cluster, with no stand-in pods. Given its `last` state, an invalid object with sound
/// metadata is no error, and is [rejected](Inventory::reject) as a live cluster's would be.
pub fn read_cluster<'s>(
    cluster: &ClusterConfig,
    sources: impl IntoIterator<Item = Source<'s>>,
    last: Option<&Inventory>,
) -> Result<Inventory, Error> {
    let mut reader = Reader {
        cluster,
        inventory: last.cloned().unwrap_or_default(),
        is_watching: last.is_some(),
        files: Vec::new(),
        seen_in: HashMap::new(),
    };
    reader.inventory.unsupported.clear();
    sources.into_iter().try_for_each(|it| reader.source(it))?;
    if reader.seen_in.is_empty() {
        let name = &cluster.name;
        log::warn!("no pods, nodes or policies were found for the cluster `{name}`");
    }
    if reader.is_watching {
        reader
            .inventory
            .retain(|key| reader.seen_in.contains_key(key));
    }
    Ok(reader.inventory)
}

/// Whether a file in a folder is read.
pub fn is_manifest_name(path: &Path) -> bool {
    has_extension(path, &["yaml", "yml", "json"])
}

struct Reader<'a> {
    cluster: &'a ClusterConfig,
    inventory: Inventory,
    is_watching: bool,
    files: Vec<Box<Path>>,
    /// Which of `files` first held each object.
    seen_in: HashMap<Key, usize>,
}

impl Reader<'_> {
    fn source(&mut self, source: Source<'_>) -> Result<(), Error> {
        match source {
            Source::Text { name, text } => {
                let path = Path::new(name);
                self.add(path, parse(path, text.as_bytes())?)
            }
            Source::Path(path) if path.is_dir() => self.folder(path),
            Source::Path(path) => self.add(path, parse_file(path)?),
        }
    }

    fn folder(&mut self, folder: &Path) -> Result<(), Error> {
        let is_shown = |entry: &DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name();
        for entry in walk.into_iter().filter_entry(is_shown) {
            let entry = match entry {
                Ok(entry) => entry,
                // The files behind a link to an enclosing folder are being read already.
                Err(error) if error.loop_ancestor().is_some() => continue,
                Err(error) if error.path().is_some_and(is_unrelated_link) => continue,
                Err(error) => return Err(Error::invalid(folder, error.to_string())),
            };
            let path = entry.path();
            if !entry.file_type().is_file() || !is_manifest_name(path) {
                continue;
            }
            self.add(path, parse_file(path)?)?;
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, found: Vec<Found>) -> Result<(), Error> {
        let invalid = |message: String| Error::invalid(path, message);
        let file = self.files.len();
        self.files.push(path.into());
        for found in found {
            let object = match found {
                Found::Object(object) => object.and_then(|object| object.admit(self.cluster)),
                Found::Invalid(message) => return Err(invalid(message)),
                Found::Unsupported { kind, name } => {
                    let origin = format!("{kind} {}/{name}", self.cluster.name);
                    self.inventory.unsupported.insert(origin.into());
                    continue;
                }
            };
            let (key, has_changed) = match object {
                Ok(object) => (object.key.clone(), self.inventory.insert(object)),
                Err(it) if self.is_watching && !it.may_be_misnamed() => {
                    (it.key.clone(), self.inventory.reject(*it))
                }
                Err(error) => return Err(invalid(error.to_string())),
            };
            if let Some(&earlier) = self.seen_in.get(&key).filter(|_| has_changed) {
                let other = self.files[earlier].display();
                return Err(invalid(format!(
                    "{key} is also defined, differently, in {other}: keep one of the two"
                )));
            }
            self.seen_in.entry(key).or_insert(file);
            if self.seen_in.len() > MAX_OBJECTS {
                return Err(invalid(too_many_objects()));
            }
        }
        Ok(())
    }
}

fn too_many_objects() -> String {
    format!("more than {MAX_OBJECTS} objects in one cluster, the limit")
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let found = path.extension().unwrap_or_default();
    extensions.iter().any(|e| found.eq_ignore_ascii_case(e))
}

/// Whether `path` is a dangling link that does not look like a manifest's.
fn is_unrelated_link(path: &Path) -> bool {
    path.is_symlink() && matches!(path.try_exists(), Ok(false)) && !is_manifest_name(path)
}

fn parse_file(path: &Path) -> Result<Vec<Found>, Error> {
    let too_large = || {
        let limit = MAX_FILE_BYTES >> 30;
        Error::invalid(
            path,
            format!("larger than {limit} GiB, the limit: split it"),
        )
    };
    let file = File::open(path).map_err(Error::io(path))?;
    if file.metadata().map_err(Error::io(path))?.len() > MAX_FILE_BYTES {
        return Err(too_large());
    }
    // A pipe has no length, so the read is bounded as well.
    let mut bounded = file.take(MAX_FILE_BYTES + 1);
    let found = parse(path, &mut bounded);
    match bounded.limit() {
        0 => Err(too_large()),
        _ => found,
    }
}

/// Parses a file as it streams by, so that only the objects' small forms are ever held.
fn parse(path: &Path, bytes: impl Read) -> Result<Vec<Found>, Error> {
    let mut text = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .strip_bom(true)
        .build(bytes);
    let found = if has_extension(path, &["json"]) {
        let documents = serde_json::Deserializer::from_reader(BufReader::new(text));
        gather(documents.into_iter().map(|d| d.map_err(|e| e.to_string())))
    } else {
        let documents = serde_saphyr::read_with_options(&mut text, yaml_options());
        gather(documents.map(|document| document.map_err(|error| describe(&error))))
    };
    found.map_err(|message| Error::invalid(path, message))
}

fn gather(documents: impl Iterator<Item = Result<Objects, String>>) -> Result<Vec<Found>, String> {
    let mut all = Vec::new();
    for document in documents {
        all.append(&mut document?.0);
        if all.len() > MAX_OBJECTS {
            return Err(too_many_objects());
        }
    }
    Ok(all)
}

fn describe(error: &serde_saphyr::Error) -> String {
    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    match error.budget_breach() {
        Some(_) => format!("beyond the limits on nesting and alias expansion: {message}"),
        None => message,
    }
}

fn yaml_options() -> serde_saphyr::Options {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_total_scalar_bytes = usize::try_from(MAX_FILE_BYTES).unwrap_or(usize::MAX);
    budget.max_aliases = MAX_ALIAS_NODES;
    budget.max_merge_keys = MAX_ALIAS_NODES;
    budget.max_anchors = MAX_OBJECTS;
    budget.enforce_alias_anchor_ratio = false;
    // The file's size bounds these.
    budget.max_reader_input_bytes = None;
    budget.max_events = usize::MAX;
    budget.max_nodes = usize::MAX;
    budget.max_documents = usize::MAX;

    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_NODES;
    options.with_snippet = false;
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::PassThrough;
    // An unquoted label keeps its text: `yes`, `010`, `1_0`.
    options.strict_booleans = true;
    options.leading_zero_numbers_as_strings = true;
    options.allow_numeric_underscores = false;
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
    options
}
