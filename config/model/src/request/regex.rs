//! A regular expression whose automaton is known to be small.
//!
//! Checking one takes time in proportion to its text, because the size of its automaton is
//! calculated and not found by building it.

use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_syntax::ast::{self, Ast, Flag};
use regex_syntax::hir::translate::TranslatorBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

use crate::Name;

const MAX_BYTES: usize = 2048;
const MAX_NESTING: u32 = 64;

/// A regular expression over bytes, which must match a whole value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Regex {
    text: Name,
    size: usize,
}

impl Regex {
    /// The limit on [`Self::size`].
    pub const MAX_SIZE: usize = 4000;

    pub(super) fn parse(text: &str) -> Result<(Self, Hir), String> {
        if text.len() > MAX_BYTES {
            return Err(format!(
                "a regular expression is longer than {MAX_BYTES} bytes, the limit"
            ));
        }
        let hir = translate(text, false)
            .map_err(|cause| format!("`{text}` is not a valid regular expression: {cause}"))?;
        let (size, limit) = (size(&hir), Self::MAX_SIZE);
        if size > limit {
            return Err(format!(
                "`{text}` needs more than {limit} states, the limit: use smaller repeat counts"
            ));
        }
        let text = text.into();
        Ok((Self { text, size }, hir))
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// An upper bound on the states of its automaton, apart from a few that every automaton has.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn automaton(&self, ignore_case: bool) -> NFA {
        const CHECKED: &str = "it was parsed before, and is small";
        let config = thompson::Config::new().which_captures(WhichCaptures::Implicit);
        thompson::Compiler::new()
            .configure(config.utf8(false))
            .build_from_hir(&translate(&self.text, ignore_case).expect(CHECKED))
            .expect(CHECKED)
    }
}

fn translate(text: &str, ignore_case: bool) -> Result<Hir, String> {
    let mut parser = ast::parse::ParserBuilder::new();
    let ast = parser.nest_limit(MAX_NESTING).build().parse(text);
    let ast = ast.map_err(|error| error.kind().to_string())?;
    ast::visit(&ast, NoUnicode)?;
    let mut translator = TranslatorBuilder::new();
    // A decoded path can hold a line feed, which must not let it past a `.*` that denies.
    translator.dot_matches_new_line(true);
    translator.unicode(false).utf8(false);
    let hir = (translator.case_insensitive(ignore_case).build()).translate(text, &ast);
    hir.map_err(|error| error.kind().to_string())
}

/// Refuses the flag `u`, with which a few bytes of text can stand for thousands of states.
struct NoUnicode;

impl ast::Visitor for NoUnicode {
    type Output = ();
    type Err = &'static str;

    fn finish(self) -> Result<(), Self::Err> {
        Ok(())
    }

    fn visit_pre(&mut self, ast: &Ast) -> Result<(), Self::Err> {
        let flags = match ast {
            Ast::Flags(set) => Some(&set.flags),
            Ast::Group(group) => group.flags(),
            _ => None,
        };
        match flags.and_then(|flags| flags.flag_state(Flag::Unicode)) {
            Some(true) => Err("patterns match bytes, so the flag `u` is not supported"),
            _ => Ok(()),
        }
    }
}

fn size(hir: &Hir) -> usize {
    let sum = |parts: &[Hir]| parts.iter().map(size).fold(0, usize::saturating_add);
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        // A state with many ranges takes the memory of several.
        HirKind::Class(Class::Bytes(class)) => 1 + class.ranges().len() / 4,
        // An alternation of single characters. Each may take several bytes.
        HirKind::Class(Class::Unicode(class)) => 1 + 16 * class.ranges().len(),
        HirKind::Capture(group) => size(&group.sub),
        HirKind::Concat(parts) => sum(parts),
        HirKind::Alternation(parts) => sum(parts).saturating_add(1 + parts.len()),
        HirKind::Repetition(repeat) => {
            let copies = repeat.max.unwrap_or(repeat.min).max(1) as usize;
            let copy = size(&repeat.sub).saturating_add(1);
            copy.saturating_mul(copies).saturating_add(1)
        }
    }
}
