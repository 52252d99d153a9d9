//! Builds a cluster's inventory from all of its sources.

use std::path::Path;

use hashbrown::HashMap;
use picket_model::{Error, Name};

use super::document::{Content, Document, Found};
use super::folder::manifest_files;
use super::limits::{MAX_OBJECTS, reset_budget, too_many_objects};
use super::{stream, unrendered};
use crate::config::{ClusterConfig, Config};
use crate::objects::{Inventories, Inventory, Key, Node};

/// `kubectl cluster-info dump` prints these two lists, which no export needs, before any pod's log.
const DUMP_LISTS: [&str; 2] = ["EventList", "ReplicationControllerList"];
const IS_DUMP: &str = "this is the output of `kubectl cluster-info dump`, which has no \
    NetworkPolicies and no Namespaces: save the cluster with the `kubectl get` command that \
    `picket kinds` shows";
const NO_OBJECT: &str = "holds no Kubernetes object, so its policies would be missing. Did the \
    command that wrote it fail? For a cluster with no objects, write \
    `{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": []}`";

#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// A file, a folder of [`manifest_files`], or `-` for standard input.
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

/// Reads one cluster, without adding stand-in pods.
///
/// If `last` has the cluster's previous state, an invalid object with valid metadata is not an
/// error. It is [rejected](Inventory::reject), as it would be in a live cluster.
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
        dump_lists: [false; 2],
    };
    reader.inventory.unsupported.clear();
    reset_budget();
    let mut first = None;
    for source in sources {
        first.get_or_insert(source.name());
        reader.source(source)?;
    }
    let mut inventory = reader.inventory;
    if reader.is_watching {
        inventory.retain(|key| reader.seen_in.contains_key(key));
    }
    if let Some(path) = first.filter(|_| cluster.access().is_some()) {
        check_replaces_live(cluster, &inventory).map_err(|why| Error::invalid(path, why))?;
    }
    if reader.seen_in.is_empty() {
        let name = &cluster.name;
        log::warn!("no pods, nodes or policies were found for the cluster `{name}`");
    }
    Ok(inventory)
}

/// Files that replace a live cluster must say where its pods are. Otherwise the pods would count as
/// outside addresses, to which none of the cluster's policies apply.
fn check_replaces_live(cluster: &ClusterConfig, inventory: &Inventory) -> Result<(), String> {
    let has_range = |node: &Node| !node.pod_cidrs.is_empty();
    let mut nodes = inventory.nodes.iter();
    if inventory.pods.iter().any(|pod| pod.spec.has_status)
        || nodes.any(|node| has_range(&node.spec) || !cluster.pod_cidrs.is_empty())
    {
        return Ok(());
    }
    let name = &cluster.name;
    Err(format!(
        "this takes the place of the live cluster `{name}`, but has no running Pod and no Node \
         with a pod range, so picket could not tell which addresses are its pods. Add a dump of \
         its Pods and Nodes as a second {name}=PATH, or leave out {name}=PATH to read the live \
         cluster"
    ))
}

impl<'a> Source<'a> {
    /// Its name in error messages.
    fn name(self) -> &'a Path {
        match self {
            Self::Path(path) if path == "-" => Path::new("standard input"),
            Self::Path(path) => path,
            Self::Text { name, .. } => Path::new(name),
        }
    }
}

struct Reader<'a> {
    cluster: &'a ClusterConfig,
    inventory: Inventory,
    is_watching: bool,
    /// The files so far. The last is the one being read.
    files: Vec<Box<Path>>,
    /// Which of `files` first held each object.
    seen_in: HashMap<Key, usize>,
    /// Which of [`DUMP_LISTS`] have been seen.
    dump_lists: [bool; 2],
}

impl Reader<'_> {
    fn source(&mut self, source: Source<'_>) -> Result<(), Error> {
        let content = match source {
            Source::Path(path) if path != "-" && path.is_dir() => self.folder(path)?,
            _ => self.file(source)?,
        };
        match content {
            Content::Kubernetes => Ok(()),
            _ => Err(Error::invalid(source.name(), NO_OBJECT)),
        }
    }

    /// A folder may also hold other tools' settings, and files that are commented out.
    fn folder(&mut self, folder: &Path) -> Result<Content, Error> {
        let files = manifest_files(folder)?;
        // This comes first, because the patches and templates of such a folder may not parse.
        for path in &files {
            unrendered::check_file(path).map_err(|why| Error::invalid(path, why))?;
        }
        let mut content = Content::default();
        for path in &files {
            match self.file(Source::Path(path))? {
                Content::Text => return Err(Error::invalid(path, NO_OBJECT)),
                found => content = content.max(found),
            }
        }
        Ok(content)
    }

    fn file(&mut self, source: Source<'_>) -> Result<Content, Error> {
        let name = source.name();
        self.files.push(name.into());
        let consume = &mut |document| self.add(document);
        let content = unrendered::check_file(name).and_then(|()| match source {
            Source::Path(path) => stream::parse_file(path, consume),
            Source::Text { text, .. } => {
                stream::parse(name, text.as_bytes(), Some(text.len() as u64), consume)
            }
        });
        content.map_err(|why| Error::invalid(name, why))
    }

    fn add(&mut self, document: Document) -> Result<(), String> {
        for (seen, kind) in self.dump_lists.iter_mut().zip(DUMP_LISTS) {
            *seen |= document.kind == kind;
        }
        if self.dump_lists == [true; 2] {
            return Err(IS_DUMP.into());
        }
        for found in document.found {
            if self.seen_in.len() + self.inventory.unsupported.len() >= MAX_OBJECTS {
                return Err(too_many_objects());
            }
            let object = match found {
                Found::Object(object) => object.and_then(|object| object.admit(self.cluster)),
                Found::Invalid(message) => return Err(message),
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
                Err(error) => return Err(error.to_string()),
            };
            if let Some(&earlier) = self.seen_in.get(&key).filter(|_| has_changed) {
                let other = self.files[earlier].display();
                return Err(format!(
                    "{key} is also defined, differently, in {other}: keep one of the two"
                ));
            }
            self.seen_in.entry(key).or_insert(self.files.len() - 1);
        }
        Ok(())
    }
}
