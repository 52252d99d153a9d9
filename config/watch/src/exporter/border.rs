//! Follows `border.toml`, and keeps its last good rules while it is broken.
//!
//! A file that is still being written may parse, yet lack its last rule. So a new text is used only
//! after two polls in a row have read it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use picket_export::Config;
use picket_model::{BorderFile, text};
use picket_service::logging::RepeatedError;
use picket_service::secret;

/// The name, in the state folder, of the copy of the last good text.
const COPY: &str = "last-good-border";

/// The file's text, or why it cannot be read.
type Reading = Result<String, String>;

pub struct BorderSource {
    path: PathBuf,
    copy: PathBuf,
    polled: Reading,
    used: Reading,
    /// The last good text, until the copy holds it.
    unsaved: Option<String>,
    pub is_valid: bool,
    read_error: RepeatedError,
    save_error: RepeatedError,
}

impl BorderSource {
    /// Sets the border rules of `config` from its file, or failing that from the last good copy.
    pub fn open(config: &mut Config, state: &Path) -> Result<Option<Self>> {
        let copy = state.join(COPY);
        let Some(path) = config.border.clone() else {
            // Rules that were given up must not return when a later file is broken.
            let _ = fs::remove_file(copy);
            return Ok(None);
        };
        let reading = read(&path);
        let mut source = Self {
            path,
            copy,
            polled: reading.clone(),
            used: reading,
            unsaved: None,
            is_valid: false,
            read_error: RepeatedError::default(),
            save_error: RepeatedError::default(),
        };
        config.border_rules = Some(match source.parse() {
            Ok(rules) => rules,
            Err(why) => {
                ensure!(source.copy.exists(), why);
                let kept = text::read(&source.copy, BorderFile::MAX_BYTES);
                let kept = kept.and_then(|text| BorderFile::parse(&source.path, &text));
                let kept =
                    kept.with_context(|| format!("{why}; its last good copy is unusable"))?;
                source.report(&why);
                kept
            }
        });
        source.save();
        Ok(Some(source))
    }

    /// Returns the new rules, if the file has changed and is valid.
    pub fn poll(&mut self) -> Option<BorderFile> {
        let before = std::mem::replace(&mut self.polled, read(&self.path));
        let mut rules = None;
        if self.polled == before && self.polled != self.used {
            self.used = before;
            rules = self.parse().inspect_err(|why| self.report(why)).ok();
        }
        self.save();
        rules
    }

    fn parse(&mut self) -> Result<BorderFile, String> {
        self.is_valid = false;
        let text = self.used.clone()?;
        let rules = BorderFile::parse(&self.path, &text).map_err(|why| why.to_string())?;
        (self.is_valid, self.unsaved) = (true, Some(text));
        if self.read_error.clear() {
            log::info!("{} is valid again", self.path.display());
        }
        Ok(rules)
    }

    fn report(&mut self, why: &str) {
        (self.read_error).report(format!("{why}; the last good border rules stay in force"));
    }

    fn save(&mut self) {
        match (self.unsaved.as_ref()).map(|text| secret::write(&self.copy, text)) {
            Some(Err(why)) => self.save_error.report(format!("{why:#}")),
            _ => {
                self.unsaved = None;
                self.save_error.clear();
            }
        }
    }
}

fn read(path: &Path) -> Reading {
    if path.exists() && !path.is_file() {
        return Err(format!("{}: --watch needs a regular file", path.display()));
    }
    text::read(path, BorderFile::MAX_BYTES).map_err(|why| why.to_string())
}
