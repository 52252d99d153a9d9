//! Writes an export.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use compact_str::format_compact;

use super::layout::{INDEX, MAX_FILES, TRAILER, digest_in, revision_of};
use super::read;
use super::split::split;
use crate::digest::digest;
use crate::text::MAX_TOML_BYTES;
use crate::{Document, Error, LiveCluster, Name, Part, Policy, Version};

/// Writes revisions into one folder. It remembers the last one, so that the next renders and
/// writes only the files that differ.
pub struct Writer {
    folder: PathBuf,
    /// The last revision's files, by title.
    written: HashMap<Name, Vec<(Name, Arc<Part>)>>,
    /// Their names, in order.
    names: Vec<Name>,
    live: Vec<LiveCluster>,
}

impl Writer {
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            written: HashMap::new(),
            names: Vec::new(),
            live: Vec::new(),
        }
    }

    /// Sets what the next [`Writer::write`] or [`Writer::write_index`] says of the live clusters.
    pub fn set_live(&mut self, live: Vec<LiveCluster>) {
        self.live = live;
    }

    /// Rewrites only the index of the last revision written. Fails if the folder no longer holds
    /// that revision, and the caller must then write it again.
    pub fn write_index(&self) -> Result<(), Error> {
        if read::read_index(&self.folder)?.files != self.names {
            return Err(Error::invalid(
                &self.folder,
                "another export has replaced this one",
            ));
        }
        commit(&self.folder, std::iter::empty(), &self.names, &self.live)
    }

    /// Replaces the folder's policy atomically. On error the old policy stays. A cluster that
    /// exceeds its share is closed in the new one, with a notice.
    pub fn write(&mut self, document: Document) -> Result<Policy, Error> {
        let mut files = Vec::new();
        for (title, document) in split(document) {
            let file = self.plan(&title, document)?;
            files.push((title, file));
        }
        if files.len() > MAX_FILES {
            let message = format!("the policy needs more than {MAX_FILES} files, the limit");
            return Err(Error::invalid(&self.folder, message));
        }
        let names: Vec<Name> = files.iter().map(|(_, file)| file.name.clone()).collect();
        let parts = files.iter().map(|(_, file)| file.part.clone()).collect();
        let policy = Policy::assemble(parts, revision_of(&names), |_| false)?;

        let texts = (files.iter()).filter_map(|(_, file)| Some((&file.name, file.text.as_ref()?)));
        commit(&self.folder, texts, &names, &self.live)?;
        self.names = names;
        self.written.clear();
        for (title, file) in files {
            let titled = self.written.entry(title).or_default();
            titled.push((file.name, file.part));
        }
        Ok(policy.with_live(self.live.clone()))
    }

    /// The file that holds `document`.
    fn plan(&self, title: &Name, document: Document) -> Result<PlannedFile, Error> {
        if let Some(file) = self.reuse(title, &document) {
            return Ok(file);
        }
        let (name, text) = render(title, &document);
        if text.len() as u64 > MAX_TOML_BYTES {
            let limit = MAX_TOML_BYTES >> 20;
            let message = format!("one entry of {title} takes more than {limit} MiB, the limit");
            return Err(Error::invalid(&self.folder, message));
        }
        let part = Arc::new(Part {
            path: self.folder.join(&name),
            document,
            lines: HashMap::new(),
        });
        let text = Some(text);
        Ok(PlannedFile { name, part, text })
    }

    fn reuse(&self, title: &Name, document: &Document) -> Option<PlannedFile> {
        let mut earlier = self.written.get(title)?.iter();
        let (name, part) = earlier.find(|(_, part)| part.document == *document)?;
        part.path.exists().then(|| PlannedFile {
            name: name.clone(),
            part: part.clone(),
            text: None,
        })
    }
}

/// The name and text of the file that holds `document`.
pub(super) fn render(title: &str, document: &Document) -> (Name, String) {
    let mut text = header(document.version());
    text += &format!("part = \"{title}\"\n");
    document.write_tables(&mut text);
    text += "\n";
    text += TRAILER;
    (format_compact!("{title}.{}.toml", digest(&text)), text)
}

/// Makes `names` the folder's current revision. `texts` has the contents of the files that may be
/// missing from the folder.
pub(super) fn commit<'a>(
    folder: &Path,
    texts: impl Iterator<Item = (&'a Name, &'a String)>,
    names: &[Name],
    live: &[LiveCluster],
) -> Result<(), Error> {
    fs::create_dir_all(folder).map_err(Error::io(folder))?;
    // Two exports at once would remove each other's files.
    let handle = File::open(folder).map_err(Error::io(folder))?;
    handle.lock().map_err(Error::io(folder))?;
    let present = read::exported_files(folder)?;

    for (name, text) in texts {
        write_if_different(&folder.join(name), text)?;
    }
    // After a power cut the index must not name files that never reached the disk.
    handle.sync_all().map_err(Error::io(folder))?;
    write_if_different(&folder.join(INDEX), &index(names, live))?;
    handle.sync_all().map_err(Error::io(folder))?;

    let current: HashSet<&Name> = names.iter().collect();
    for name in present.iter().filter(|name| !current.contains(name)) {
        if digest_in(name).is_some() {
            let path = folder.join(name);
            fs::remove_file(&path).map_err(Error::io(&path))?;
        }
    }
    Ok(())
}

/// A file of the revision being written. `text` is `None` if the previous revision has the same
/// file.
struct PlannedFile {
    name: Name,
    part: Arc<Part>,
    text: Option<String>,
}

fn header(version: Version) -> String {
    format!(
        "# Written by `picket export`. Change the manifests, not this file.\nversion = {version}\n"
    )
}

fn index(names: &[Name], live: &[LiveCluster]) -> String {
    let files: String = names
        .iter()
        .map(|name| format!("    \"{name}\",\n"))
        .collect();
    // A release that cannot enforce an age must refuse the export.
    let version = if live.is_empty() {
        Version::V1
    } else {
        Version::V2
    };
    let (header, revision) = (header(version), revision_of(names));
    let live: String = live.iter().map(LiveCluster::to_toml).collect();
    format!("{header}revision = \"{revision}\"\nfiles = [\n{files}]\n\n{live}{TRAILER}")
}

fn write_if_different(path: &Path, text: &str) -> Result<(), Error> {
    if fs::read(path).is_ok_and(|present| present == text.as_bytes()) {
        return Ok(());
    }
    replace_file(path, text.as_bytes(), 0o644).map_err(Error::io(path))
}

/// Replaces the file at `path` atomically.
pub fn replace_file(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let permissions = Permissions::from_mode(mode);
    let mut file = tempfile::Builder::new()
        .permissions(permissions)
        .tempfile_in(folder)?;
    file.write_all(contents)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}
