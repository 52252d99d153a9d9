//! Reads users' text and TOML files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::Error;
pub use crate::plain::Plain;
use crate::toml_pieces::{MAX_MEMORY, Piece, pieces};

/// The size limit of a TOML file. An export is split into much smaller files.
pub const MAX_TOML_BYTES: u64 = 64 << 20;

/// Reads a text file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<String, Error> {
    let too_large = || {
        Error::invalid(
            path,
            format!("the file is larger than {} MiB, the limit", limit >> 20),
        )
    };
    let file = File::open(path).map_err(Error::io(path))?;
    if file.metadata().map_err(Error::io(path))?.len() > limit {
        return Err(too_large());
    }
    // A pipe has no length, so the read is bounded as well.
    let mut bytes = Vec::new();
    let read = file.take(limit + 1).read_to_end(&mut bytes);
    if read.map_err(Error::io(path))? as u64 > limit {
        return Err(too_large());
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, _, true) => Err(Error::invalid(path, "not valid text: save it as UTF-8")),
    }
}

/// Reads and parses a TOML file. An error names the file, the line and the remedy.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    parse_toml(path, &read(path, MAX_TOML_BYTES)?)
}

/// Parses the TOML text of the file at `path`.
pub fn parse_toml<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, Error> {
    let whole = Piece {
        text,
        parse_memory: pieces(text).map(|piece| piece.parse_memory).sum(),
        ..Piece::default()
    };
    parse_piece(path, whole, 0)
}

/// Parses one piece of a file whose earlier pieces keep `memory_in_use` bytes.
pub(crate) fn parse_piece<T: DeserializeOwned>(
    path: &Path,
    piece: Piece,
    memory_in_use: usize,
) -> Result<T, Error> {
    let invalid = |line: Option<usize>, message| Error::Invalid {
        path: path.into(),
        line: line.map(|line| piece.lines_before + line),
        message,
    };
    if memory_in_use + piece.parse_memory > MAX_MEMORY {
        let message = format!(
            "too many keys and values: reading on from here could take more than {} MiB of \
             memory, the limit. Shorten the file, or write a long `rule = [...]` list as \
             `[[rule]]` tables",
            MAX_MEMORY >> 20
        );
        return Err(invalid(Some(1), message));
    }
    toml::from_str(piece.text).map_err(|error: toml::de::Error| {
        let line = error
            .span()
            .map(|span| Lines::of(piece.text).at(span.start));
        let message = explain_unknown_key(error.message());
        let text = line.and_then(|line| piece.text.lines().nth(line - 1));
        match text.and_then(pasted_character) {
            Some(what) => invalid(line, format!("{message}. The line has {what}")),
            None => invalid(line, message),
        }
    })
}

/// Describes a character in `text` that web pages and word processors put in place of syntax.
pub fn pasted_character(text: &str) -> Option<&'static str> {
    text.chars().find_map(|c| match c {
        '\u{a0}' | '\u{202f}' => Some("a non-breaking space: use an ordinary one"),
        '\u{200b}' => Some("a zero-width space: delete it"),
        '\u{201c}' | '\u{201d}' => Some("a curly quote: use a straight one"),
        _ => None,
    })
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into advice.
fn explain_unknown_key(message: &str) -> String {
    let Some(rest) = message.strip_prefix("unknown field ") else {
        return message.to_owned();
    };
    let mut quoted = rest.split('`').skip(1).step_by(2);
    let key = quoted.next().unwrap_or_default();
    let known: Vec<&str> = quoted.collect();
    match nearest(key, known.iter().copied()) {
        Some(near) => format!("unknown key `{key}`: did you mean `{near}`?"),
        None => format!(
            "unknown key `{key}`: remove it, or use one of {}",
            known.join(", ")
        ),
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let similarity = |candidate: &str| strsim::jaro(&word, &candidate.to_lowercase());
    candidates
        .into_iter()
        .map(|candidate| (similarity(candidate), candidate))
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Maps byte offsets to line numbers.
pub(crate) struct Lines(Vec<usize>);

impl Lines {
    pub fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(at, _)| at).collect())
    }

    pub fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|&newline| newline < offset) + 1
    }
}
