//! Parses a file as a stream of YAML or JSON documents.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::fd::AsFd;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use picket_model::text::pasted_character;

use super::document::{Content, Document};
use super::folder::has_extension;
use super::limits::{
    MAX_ALIAS_NODES, MAX_DEPTH, MAX_FILE_BYTES, MAX_OBJECTS, Metered, VALUE_BYTES,
    max_expanded_bytes,
};
use super::tree::Parsed;
use super::unrendered;

/// How much of a file is read before parsing, to recognise its format.
const FILE_HEAD_BYTES: u64 = 64 << 10;
/// A pipe has no length. Reading this far ahead finds the length of all but the largest inputs.
const PIPE_HEAD_BYTES: u64 = 64 << 20;

/// Takes each document, and may stop the read with an error message.
pub type Consumer<'a> = &'a mut dyn FnMut(Document) -> Result<(), String>;

/// Parses the file at `path`, or standard input if that is `-`.
pub fn parse_file(path: &Path, consume: Consumer<'_>) -> Result<Content, String> {
    let too_large = || {
        format!(
            "larger than {} GiB, the limit: split it",
            MAX_FILE_BYTES >> 30
        )
    };
    let file = match path == "-" {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open(path),
    };
    let file = file.map_err(|error| error.to_string())?;
    let metadata = file.metadata().map_err(|error| error.to_string())?;
    if metadata.len() > MAX_FILE_BYTES {
        return Err(too_large());
    }
    let mut bounded = file.take(MAX_FILE_BYTES + 1);
    let len = metadata.is_file().then_some(metadata.len());
    let content = parse(path, &mut bounded, len, consume);
    match bounded.limit() {
        0 => Err(too_large()),
        _ => content,
    }
}

/// Parses `bytes`, which are `len` long if that is known.
pub fn parse(
    path: &Path,
    bytes: impl Read,
    len: Option<u64>,
    consume: Consumer<'_>,
) -> Result<Content, String> {
    let mut rest = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .strip_bom(true)
        .build(bytes);
    let (mut head, wanted) = (Vec::new(), len.map_or(PIPE_HEAD_BYTES, |_| FILE_HEAD_BYTES));
    let read = (&mut rest).take(wanted).read_to_end(&mut head);
    let read = read.map_err(|error| error.to_string())? as u64;
    let is_whole = read < wanted;
    if is_whole && head.trim_ascii().is_empty() {
        return Ok(Content::Text);
    }
    let len = len.or(is_whole.then_some(read)).unwrap_or(MAX_FILE_BYTES);

    let mut text = Metered(head.as_slice().chain(rest));
    let documents: Box<dyn Iterator<Item = Result<Parsed, String>> + '_> = if is_json(path, &head) {
        let documents = serde_json::Deserializer::from_reader(BufReader::new(&mut text));
        Box::new(
            documents
                .into_iter()
                .map(|it| it.map_err(|e| e.to_string())),
        )
    } else {
        let documents = serde_saphyr::read_with_options(&mut text, yaml_options(len));
        Box::new(documents.map(|it| it.map_err(|error| describe(&error))))
    };
    let mut content = Content::default();
    for document in documents {
        let Parsed(document) = document.map_err(|why| with_hint(why, &head))?;
        content = content.max(document.content);
        consume(document)?;
    }
    Ok(content)
}

/// YAML covers one JSON value, but not several in a row, as two `kubectl get -o json` print them.
fn is_json(path: &Path, head: &[u8]) -> bool {
    let starts_with = |start: &[u8]| {
        let text = head.iter().filter(|byte| !byte.is_ascii_whitespace());
        text.take(start.len()).eq(start)
    };
    let start: &[u8] = match has_extension(path, &["yaml", "yml"]) {
        // `kubectl cluster-info dump` prints JSON, and must be recognised under any name.
        true => br#"{"kind":"NodeList""#,
        false => br#"{""#,
    };
    has_extension(path, &["json"])
        || starts_with(start) && !head.windows(4).any(|bytes| bytes == b"\n---")
}

/// Adds the likely cause to a syntax error, from the start of the file.
fn with_hint(why: String, head: &[u8]) -> String {
    let pasted = || {
        let text = String::from_utf8_lossy(head);
        let mut lines = text.lines().zip(1..);
        lines.find_map(|(line, at)| Some(format!("Line {at} has {}", pasted_character(line)?)))
    };
    match unrendered::template_hint(head).or_else(pasted) {
        Some(hint) => format!("{why}. {hint}"),
        None => why,
    }
}

fn describe(error: &serde_saphyr::Error) -> String {
    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    match error.budget_breach() {
        Some(_) => format!("beyond the limits on nesting and alias expansion: {message}"),
        None => message,
    }
}

/// The options for a file of `len` bytes.
fn yaml_options(len: u64) -> serde_saphyr::Options {
    let size = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
    // The library expands the aliases in a mapping's key before the cluster's budget sees them, so
    // it gets the same limit for each document.
    let expanded = max_expanded_bytes(len);
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_total_scalar_bytes = size(expanded.min(MAX_FILE_BYTES));
    budget.max_aliases = MAX_ALIAS_NODES;
    budget.max_anchors = MAX_OBJECTS;
    budget.enforce_alias_anchor_ratio = false;
    // The file's size bounds these.
    budget.max_reader_input_bytes = None;
    budget.max_events = usize::MAX;
    budget.max_nodes = usize::MAX;
    budget.max_documents = usize::MAX;

    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events =
        size(expanded / VALUE_BYTES).min(MAX_ALIAS_NODES);
    options.merge_keys = serde_saphyr::MergeKeyPolicy::AsOrdinary;
    // Kubernetes has no tags of its own, and no budget counts the copies that aliases make of one.
    options.reject_unsupported_tags = true;
    options.with_snippet = false;
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::PassThrough;
    // An unquoted label keeps its text: `yes`, `010`, `1_0`.
    options.strict_booleans = true;
    options.leading_zero_numbers_as_strings = true;
    options.allow_numeric_underscores = false;
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
    options
}
