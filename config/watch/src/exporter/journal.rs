//! Stores a live cluster's last state as JSON lines. Each batch of changes is appended.
//!
//! A batch takes effect only with its commit record, and is stored before a policy is written from
//! it. So the journal is never older than the policy folder, and a restart cannot restore access
//! that was revoked. If the journal cannot be updated, it is deleted.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use picket_model::{Name, Notice};
use picket_service::secret;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::clock::UnixTime;

const HEADER: &str = "picket cluster state 1\n";
const MAX_LINE_BYTES: u64 = 64 << 20;
/// The file is compacted once it has doubled in size and grown by this much more.
const SLACK_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record<'a> {
    Put {
        resource: String,
        version: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    },
    Delete {
        resource: String,
        namespace: Name,
        name: Name,
    },
    /// Ends a batch.
    Commit {
        /// When the state was last known to be current.
        synced: UnixTime,
        /// The cluster's notices about whole kinds.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        notices: Vec<Notice>,
    },
}

impl Record<'_> {
    pub fn write(&self, lines: &mut String) {
        *lines += &serde_json::to_string(self).expect("a record is plain JSON");
        lines.push('\n');
    }
}

pub struct Journal {
    path: PathBuf,
    /// The open file, once this process has rewritten it, and how many bytes may still be appended.
    tail: Option<(File, usize)>,
}

impl Journal {
    pub fn new(state: &Path, cluster: &str) -> Self {
        Self {
            path: state.join(format!("{cluster}.state")),
            tail: None,
        }
    }

    /// Calls `apply` with the records of every committed batch, in order.
    pub fn replay(&self, mut apply: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        let mut read = || {
            let mut file = match File::open(&self.path) {
                Err(why) if why.kind() == io::ErrorKind::NotFound => return Ok(()),
                file => BufReader::new(file?),
            };
            ensure!(
                next_line(&mut file)?.as_deref() == Some(HEADER),
                "its format is unknown"
            );
            let mut batch = Vec::new();
            while let Some(line) = next_line(&mut file)? {
                let closes = line.starts_with("{\"commit\"");
                batch.push(line);
                if closes {
                    batch
                        .drain(..)
                        .try_for_each(|line| apply(serde_json::from_str(&line)?))?;
                }
            }
            Ok(())
        };
        read().with_context(|| format!("cannot use {}", self.path.display()))
    }

    /// Appends `batch`, or compacts the file to `everything`, which must include the batch.
    pub fn commit(
        &mut self,
        mut batch: String,
        commit: &Record<'_>,
        everything: impl FnOnce() -> String,
    ) -> Result<()> {
        commit.write(&mut batch);
        if let Some((mut file, room)) = self.tail.take()
            && batch.len() <= room
            && file
                .write_all(batch.as_bytes())
                .and_then(|()| file.sync_data())
                .is_ok()
        {
            self.tail = Some((file, room - batch.len()));
            return Ok(());
        }
        let mut text = everything();
        text.insert_str(0, HEADER);
        commit.write(&mut text);
        self.rewrite(&text).inspect_err(|_| self.remove())
    }

    /// Deletes the file. The next commit writes everything.
    pub fn remove(&mut self) {
        self.tail = None;
        let _ = fs::remove_file(&self.path);
    }

    fn rewrite(&mut self, text: &str) -> Result<()> {
        secret::write(&self.path, text)?;
        File::open(self.path.with_file_name("."))?.sync_all()?;
        let file = File::options().append(true).open(&self.path)?;
        self.tail = Some((file, text.len() + SLACK_BYTES));
        Ok(())
    }
}

/// The next line, unless the file ends first.
fn next_line(file: &mut impl BufRead) -> Result<Option<String>> {
    let mut line = Vec::new();
    let length = file.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    ensure!((length as u64) < MAX_LINE_BYTES, "a line is too long");
    Ok(line
        .ends_with(b"\n")
        .then(|| String::from_utf8(line))
        .transpose()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMIT: Record<'_> = Record::Commit {
        synced: 1,
        notices: Vec::new(),
    };

    fn deletion(name: &str) -> String {
        let (resource, namespace, mut line) = ("pods".into(), "a".into(), String::new());
        Record::Delete {
            resource,
            namespace,
            name: name.into(),
        }
        .write(&mut line);
        line
    }

    fn deleted(journal: &Journal) -> Vec<Name> {
        let mut names = Vec::new();
        let collect = |record: Record<'_>| {
            if let Record::Delete { name, .. } = record {
                names.push(name);
            }
            Ok(())
        };
        journal.replay(collect).unwrap();
        names
    }

    #[test]
    fn batches_are_appended_until_the_file_has_grown_too_much() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::new(folder.path(), "west");
        journal
            .commit(String::new(), &COMMIT, || deletion("first"))
            .unwrap();
        journal
            .commit(deletion("second"), &COMMIT, String::new)
            .unwrap();
        assert_eq!(deleted(&journal), ["first", "second"]);

        let large = deletion(&"x".repeat(2 * SLACK_BYTES));
        journal.commit(large, &COMMIT, || deletion("all")).unwrap();
        assert_eq!(deleted(&journal), ["all"]);
    }
}
