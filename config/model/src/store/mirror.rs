//! Saves a loaded policy as an export in another folder.
//!
//! The copy is written from memory, because the original files may have changed since they were
//! read. Only parts that the folder lacks are written.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use super::layout::digest_in;
use super::write::{commit, render};
use crate::digest::digest;
use crate::{Error, Name, Part, Policy};

pub struct Mirror {
    folder: PathBuf,
    /// The last policy's parts, each with the name of its file.
    copied: Vec<(Arc<Part>, Name)>,
}

impl Mirror {
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            copied: Vec::new(),
        }
    }

    /// Replaces the folder's policy atomically. On error the old policy stays.
    pub fn copy(&mut self, policy: &Policy) -> Result<(), Error> {
        let copied = self.copied.iter();
        let known: HashMap<_, _> = copied.map(|(p, name)| (Arc::as_ptr(p), name)).collect();
        let plan = |part: &Arc<Part>| match known.get(&Arc::as_ptr(part)) {
            Some(&name) if self.folder.join(name).exists() => (name.clone(), None),
            _ => self.plan(part),
        };
        let (names, texts): (Vec<_>, Vec<_>) = policy.parts().iter().map(plan).unzip();
        let texts = names.iter().zip(&texts);
        let texts = texts.filter_map(|(name, text)| Some((name, text.as_ref()?)));
        commit(&self.folder, texts, &names, policy.live())?;
        self.copied = policy.parts().iter().cloned().zip(names).collect();
        Ok(())
    }

    /// The file name for `part`, and its text unless the folder already has that file.
    fn plan(&self, part: &Part) -> (Name, Option<String>) {
        let name = part.path.file_name().unwrap_or_default().to_string_lossy();
        let exported = digest_in(&name);
        let present = || fs::read_to_string(self.folder.join(&*name));
        if exported.is_some_and(|wanted| present().is_ok_and(|text| digest(&text) == wanted)) {
            return (name.into(), None);
        }
        let title = exported.and_then(|_| name.rsplitn(3, '.').nth(2));
        let (name, text) = render(title.unwrap_or("policy"), &part.document);
        (name, Some(text))
    }
}
