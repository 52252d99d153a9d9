//! A live cluster's last state on disk: JSON lines, to which each batch of changes is appended.
//!
//! A batch counts once its closing line is there, so a crash loses at most a batch that no policy
//! was written from. The file is therefore never older than the policy folder, and a restart cannot
//! bring back a right that was withdrawn. If it cannot be kept so, it is removed.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use picket_model::Name;
use picket_service::secret;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::clock::UnixTime;

const HEADER: &str = "picket cluster state 1\n";
const MAX_LINE_BYTES: u64 = 64 << 20;
/// The file is written anew once it has doubled and grown by this much.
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
    /// Closes a batch.
    Commit { synced: UnixTime },
}

impl Record<'_> {
    pub fn write(&self, lines: &mut String) {
        *lines += &serde_json::to_string(self).expect("a record is plain JSON");
        lines.push('\n');
    }
}

pub struct Journal {
    path: PathBuf,
    /// Open once this process has written the whole file, with the bytes that may still be added.
    tail: Option<(File, usize)>,
}

impl Journal {
    pub fn new(state: &Path, cluster: &str) -> Self {
        Self {
            path: state.join(format!("{cluster}.state")),
            tail: None,
        }
    }

    /// Passes on the records of every closed batch, in order.
    pub fn replay(&self, mut apply: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        let mut read = || {
            let mut file = match File::open(&self.path) {
                Err(why) if why.kind() == io::ErrorKind::NotFound => return Ok(()),
                file => BufReader::new(file?),
            };
            ensure!(
                next_line(&mut file)?.as_deref() == Some(HEADER),
                "it is of another format"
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

    /// Stores a batch, or else `everything`, which must include it.
    pub fn commit(
        &mut self,
        mut batch: String,
        synced: UnixTime,
        everything: impl FnOnce() -> String,
    ) -> Result<()> {
        let closing = Record::Commit { synced };
        closing.write(&mut batch);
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
        closing.write(&mut text);
        self.rewrite(&text)
            .inspect_err(|_| _ = fs::remove_file(&self.path))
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
            .commit(String::new(), 1, || deletion("first"))
            .unwrap();
        journal.commit(deletion("second"), 2, String::new).unwrap();
        assert_eq!(deleted(&journal), ["first", "second"]);

        let large = deletion(&"x".repeat(2 * SLACK_BYTES));
        journal.commit(large, 3, || deletion("all")).unwrap();
        assert_eq!(deleted(&journal), ["all"]);
    }
}
