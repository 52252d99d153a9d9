//! One rule's conditions on requests, compiled.

use std::sync::Arc;

use picket_model::{Action, AllowOrDeny, Field, FieldTest, Name, Pattern, Regex, Rule};

use super::automaton::Automaton;
use super::budget::Budget;
use crate::request::{Request, bare_name, decode};

/// One way to read a request.
#[derive(Clone, Copy)]
pub(crate) struct Reading<'a> {
    pub request: Request<'a>,
    /// Whether its path has been decoded.
    pub is_decoded: bool,
    /// Whether to treat every rule as if it had `encrypted_http = "allow"`.
    pub trusts_encrypted: bool,
}

pub(crate) struct Conditions {
    /// Rules with the same conditions and effect have the same number.
    pub number: u32,
    pub allows: bool,
    trusts_encrypted: bool,
    entries: Box<[Box<[Test]>]>,
}

struct Test {
    field: Field,
    is_negated: bool,
    patterns: Box<[Compiled]>,
}

enum Compiled {
    Exact(Literal),
    Prefix(Literal),
    Suffix(Literal),
    Regex(Arc<Automaton>),
}

struct Literal {
    text: Name,
    /// For a path that decoding changes.
    decoded: Option<Box<[u8]>>,
}

impl Conditions {
    pub(super) fn new(
        rule: &Rule,
        number: u32,
        mut automaton: impl FnMut(&Regex, bool) -> Arc<Automaton>,
    ) -> Self {
        let mut compile = |test: &FieldTest| {
            let literal = |text: &Name| Literal {
                text: text.clone(),
                decoded: (test.field == Field::Path)
                    .then(|| Box::from_iter(decode(text.as_bytes())))
                    .filter(|decoded| **decoded != *text.as_bytes()),
            };
            let patterns = test.patterns.iter().map(|pattern| match pattern {
                Pattern::Exact(text) => Compiled::Exact(literal(text)),
                Pattern::Prefix(text) => Compiled::Prefix(literal(text)),
                Pattern::Suffix(text) => Compiled::Suffix(literal(text)),
                Pattern::Regex(it) => Compiled::Regex(automaton(it, test.field.ignores_case())),
            });
            Test {
                field: test.field.clone(),
                is_negated: test.is_negated,
                patterns: patterns.collect(),
            }
        };
        let entries = rule.request_matches().iter();
        Self {
            number,
            allows: rule.action == Action::Allow,
            trusts_encrypted: rule.encrypted_http == AllowOrDeny::Allow,
            entries: (entries.map(|it| it.tests().iter().map(&mut compile).collect())).collect(),
        }
    }

    /// Whether the rule matches. `on_hidden` is called for each test that TLS hides, unless the
    /// rule leaves such tests to the mesh.
    pub fn matches(&self, reading: &Reading, budget: &Budget, on_hidden: impl Fn()) -> bool {
        let holds = |test: &Test| {
            let one = |value: Option<&[u8]>| {
                value.map_or(test.is_negated, |it| self.holds(test, it, reading, budget))
            };
            match (&reading.request, &test.field) {
                (Request::Tls { server_name }, Field::ServerName) => one(*server_name),
                (Request::Tls { .. }, _) if self.trusts_encrypted || reading.trusts_encrypted => {
                    self.allows
                }
                (Request::Tls { .. }, _) => {
                    on_hidden();
                    !self.allows
                }
                (Request::Http(_), Field::ServerName) => one(None),
                (Request::Http(it), Field::Method) => one(Some(it.method)),
                (Request::Http(it), Field::Path) => one(Some(it.path)),
                (Request::Http(it), Field::Host) => one(it.host),
                (Request::Http(it), Field::Header(wanted)) => {
                    budget.spend(it.headers.len() / 4);
                    let mut copies = (it.headers.iter())
                        .filter(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()))
                        .peekable();
                    match (copies.peek(), self.allows) {
                        (None, _) => one(None),
                        (Some(_), true) => copies.all(|(_, value)| one(Some(value))),
                        (Some(_), false) => copies.any(|(_, value)| one(Some(value))),
                    }
                }
            }
        };
        let mut entries = self.entries.iter().take_while(|_| !budget.is_spent());
        entries.any(|tests| tests.iter().all(|test| budget.spend(1) && holds(test)))
    }

    fn holds(&self, test: &Test, value: &[u8], reading: &Reading, budget: &Budget) -> bool {
        let ignore_case = test.field.ignores_case();
        let matches = |value| {
            let mut patterns = test.patterns.iter().take_while(|_| budget.spend(1));
            patterns.any(|it| it.matches(value, ignore_case, reading.is_decoded, budget))
        };
        // A port or a final dot must not get a name past a pattern that counts against it.
        let counts_against = self.allows == test.is_negated;
        let bare = (ignore_case && counts_against).then(|| bare_name(value));
        let is_match = matches(value) || bare.is_some_and(|it| it != value && matches(it));
        is_match != test.is_negated
    }
}

impl Compiled {
    fn matches(&self, value: &[u8], ignore_case: bool, is_decoded: bool, budget: &Budget) -> bool {
        let literal = match self {
            Self::Regex(automaton) => return automaton.matches(value, budget),
            Self::Exact(it) | Self::Prefix(it) | Self::Suffix(it) => it,
        };
        let decoded = literal.decoded.as_deref().filter(|_| is_decoded);
        let text = decoded.unwrap_or(literal.text.as_bytes());
        let part = match (self, value.len().checked_sub(text.len())) {
            (Self::Exact(_), Some(0)) => value,
            (Self::Prefix(_), Some(_)) => &value[..text.len()],
            (Self::Suffix(_), Some(extra)) => &value[extra..],
            _ => return false,
        };
        budget.spend(text.len() / 16);
        match ignore_case {
            true => part.eq_ignore_ascii_case(text),
            false => part == text,
        }
    }
}
