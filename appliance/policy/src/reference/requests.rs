//! Evaluates conditions on requests straight from the policy.

use picket_model::{Action, AllowOrDeny, Field, FieldTest, Pattern, Rule};
use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::{Anchored, Input, MatchKind};

use crate::request::{Request, bare_name, decode};
use crate::requests::Reading;

/// Whether the conditions of `rule` match.
pub(super) fn matches(rule: &Rule, reading: &Reading) -> bool {
    let mut entries = rule.request_matches().iter();
    entries.any(|entry| entry.tests().iter().all(|it| holds(rule, it, reading)))
}

fn holds(rule: &Rule, test: &FieldTest, reading: &Reading) -> bool {
    let allows = rule.action == Action::Allow;
    let values: Vec<&[u8]> = match (reading.request, &test.field) {
        (Request::Tls { server_name }, Field::ServerName) => Vec::from_iter(server_name),
        (Request::Tls { .. }, _) => {
            let is_trusted = reading.trusts_encrypted || rule.encrypted_http == AllowOrDeny::Allow;
            return is_trusted == allows;
        }
        (Request::Http(_), Field::ServerName) => Vec::new(),
        (Request::Http(it), Field::Method) => vec![it.method],
        (Request::Http(it), Field::Path) => vec![it.path],
        (Request::Http(it), Field::Host) => Vec::from_iter(it.host),
        (Request::Http(it), Field::Header(wanted)) => (it.headers.iter())
            .filter(|(name, _)| name.to_ascii_lowercase() == wanted.as_bytes())
            .map(|(_, value)| *value)
            .collect(),
    };
    let holds_for = |value: &&[u8]| {
        let mut spellings = vec![*value];
        if test.field.ignores_case() && allows == test.is_negated {
            spellings.push(bare_name(value));
        }
        let matches = |it| (spellings.iter()).any(|value| fits(it, test, value, reading));
        test.patterns.iter().any(matches) != test.is_negated
    };
    match (values.is_empty(), allows) {
        (true, _) => test.is_negated,
        (false, true) => values.iter().all(holds_for),
        (false, false) => values.iter().any(holds_for),
    }
}

fn fits(pattern: &Pattern, test: &FieldTest, value: &[u8], reading: &Reading) -> bool {
    let (mut text, mut value) = (pattern.text().as_bytes().to_vec(), value.to_vec());
    if test.field.ignores_case() {
        text.make_ascii_lowercase();
        value.make_ascii_lowercase();
    } else if test.field == Field::Path && reading.is_decoded {
        text = decode(&text).collect();
    }
    match pattern {
        Pattern::Exact(_) => value == text,
        Pattern::Prefix(_) => value.starts_with(&text),
        Pattern::Suffix(_) => value.ends_with(&text),
        Pattern::Regex(regex) => {
            // With this kind of match, the engine reports the longest.
            let engine = PikeVM::builder()
                .configure(PikeVM::config().match_kind(MatchKind::All))
                .build_from_nfa(regex.automaton(test.field.ignores_case()))
                .expect("the expression has no Unicode word boundary");
            let input = Input::new(&value).anchored(Anchored::Yes);
            let found = engine.find(&mut engine.create_cache(), input);
            found.is_some_and(|it| it.end() == value.len())
        }
    }
}
