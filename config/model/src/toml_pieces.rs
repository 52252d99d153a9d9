//! Bounds the memory that parsing a TOML file takes.
//!
//! The `toml` crate builds a tree of the whole text before it reports anything, which can take a
//! few hundred times the size of the text. So a large file is cut into pieces at `[[table]]`
//! headers, and each piece's memory is estimated from its tokens before it is parsed.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

/// The memory, as estimated here, that reading one file may take.
pub(crate) const MAX_MEMORY: usize = 1400 << 20;

/// A text this short cannot reach the limit, and is not scanned.
const SMALL_TEXT: usize = 1 << 20;

/// A piece ends at the first header after it reaches this estimate.
const PIECE_MEMORY: usize = 64 << 20;

#[derive(Clone, Copy, Default)]
pub(crate) struct Piece<'a> {
    pub text: &'a str,
    /// The number of lines before it in the file.
    pub lines_before: usize,
    /// The most memory that parsing it takes.
    pub parse_memory: usize,
    /// The memory that its keys and values keep afterwards.
    pub kept_memory: usize,
}

/// Cuts `text` into pieces, each of which is a TOML document.
pub(crate) fn pieces(text: &str) -> impl Iterator<Item = Piece<'_>> {
    let (mut rest, mut lines_before) = (Some(text), 0);
    std::iter::from_fn(move || {
        let remaining = rest?;
        let piece = match text.len() {
            ..=SMALL_TEXT => Piece {
                text,
                ..Piece::default()
            },
            _ => Piece {
                lines_before,
                ..first_piece(remaining)
            },
        };
        rest = Some(&remaining[piece.text.len()..]).filter(|rest| !rest.is_empty());
        lines_before += rest.map_or(0, |_| piece.text.matches('\n').count());
        Some(piece)
    })
}

fn first_piece(text: &str) -> Piece<'_> {
    let (mut piece, mut depth, mut is_line_start) = (
        Piece {
            text,
            ..Piece::default()
        },
        0usize,
        true,
    );
    for token in Source::new(text).lex() {
        let (kind, span) = (token.kind(), token.span());
        if is_line_start
            && depth == 0
            && piece.parse_memory >= PIECE_MEMORY
            && starts_with_entry(&text[span.start()..])
        {
            piece.text = &text[..span.start()];
            break;
        }
        let (parse, kept) = memory_of(kind);
        piece.parse_memory += parse + 8 * span.len();
        piece.kept_memory += kept + span.len();
        match kind {
            _ if piece.parse_memory > MAX_MEMORY => break,
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => depth += 1,
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                depth = depth.saturating_sub(1)
            }
            _ => {}
        }
        is_line_start =
            kind == TokenKind::Newline || is_line_start && kind == TokenKind::Whitespace;
    }
    piece
}

/// Whether `text` starts with `[[name]]`. A dotted name would continue an earlier entry.
fn starts_with_entry(text: &str) -> bool {
    let end = |name: &str| name.chars().find(|c| "].\n".contains(*c));
    text.strip_prefix("[[").and_then(end) == Some(']')
}

/// The bytes that a token costs while it is parsed and afterwards, with room for growing arrays.
fn memory_of(kind: TokenKind) -> (usize, usize) {
    use TokenKind::*;
    match kind {
        // Each may start a table or an array.
        Dot | LeftSquareBracket | LeftCurlyBracket => (800, 0),
        Atom | BasicString | LiteralString | MlBasicString | MlLiteralString => (600, 56),
        Equals => (100, 80),
        _ => (100, 0),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::Document;

    /// The limit protects only if no shape of text takes more than its estimate.
    #[test]
    fn parsing_takes_no_more_than_the_estimate() {
        // One more than a power of two, at which growing arrays waste most.
        const COUNT: usize = 4097;
        let list = |item: &str| format!("[[rule]]\naction='deny'\nfrom=[{}]", item.repeat(COUNT));
        let keys = |rest: &str| String::from_iter((0..COUNT).map(|n| format!("{n}{rest}\n")));
        for text in [
            list("'any',"),
            list("1,"),
            list("{},"),
            list("[[[1]]],"),
            list("{name=1},"),
            list("{labels.a=1},"),
            list("{except='any'},"),
            keys("=1"),
            keys(".a.a.a.a.a.a=1"),
            "[[rule]]\naction='deny'\n".repeat(COUNT),
            "[".repeat(COUNT),
            "\n".repeat(COUNT) + "=",
            "=".repeat(COUNT),
        ] {
            let taken = allocation_counter::measure(|| _ = Document::parse(Path::new(""), &text));
            let (taken, estimate) = (taken.bytes_max as usize, first_piece(&text).parse_memory);
            assert!(
                taken <= estimate,
                "{taken} > {estimate} for {:?}",
                &text[..50]
            );
        }
    }
}
