//! Lists the manifest files in a folder.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use picket_model::Error;
use walkdir::{DirEntry, WalkDir};

/// The files that are read for `path`, sorted by name: `path` itself if it is a file, or else the
/// `.yaml`, `.yml` and `.json` files at any depth that are not hidden.
///
/// Links are followed, but each file and folder is visited once, so links cannot multiply the input.
pub fn manifest_files(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut visited = HashSet::new();
    let is_wanted = |entry: &DirEntry| {
        let is_read = entry.file_type().is_dir() || is_manifest_name(entry.path());
        let mut is_new = || match entry.metadata() {
            Ok(file) => visited.insert((file.dev(), file.ino())),
            Err(_) => true,
        };
        (entry.depth() == 0 || is_read && !is_hidden(entry.path())) && is_new()
    };
    let mut files = Vec::new();
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
    for entry in walk.into_iter().filter_entry(is_wanted) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => files.push(entry.into_path()),
            Ok(_) => {}
            // A link to an enclosing folder leads to files that are listed anyway.
            Err(error) if error.loop_ancestor().is_some() => {}
            Err(error) if error.path().is_some_and(is_unrelated_link) => {}
            Err(error) => return Err(Error::invalid(path, error.to_string())),
        }
    }
    Ok(files)
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let found = path.extension().unwrap_or_default();
    extensions.iter().any(|e| found.eq_ignore_ascii_case(e))
}

/// Kustomize also accepts its file under the name `Kustomization`.
pub fn is_manifest_name(path: &Path) -> bool {
    has_extension(path, &["yaml", "yml", "json"]) || path.ends_with("Kustomization")
}

/// Whether `path` is a dangling link that would not be read anyway.
fn is_unrelated_link(path: &Path) -> bool {
    let is_read = is_manifest_name(path) && !is_hidden(path);
    path.is_symlink() && matches!(path.try_exists(), Ok(false)) && !is_read
}

fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b".")
}
