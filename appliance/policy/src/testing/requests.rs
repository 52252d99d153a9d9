//! Generates conditions on requests, and requests that often meet them.

use fastrand::Rng;
use picket_model::{Action, AllowOrDeny, Document, Field, Pattern, RequestMatch};

use crate::{HttpRequest, Request};

const METHODS: [&str; 4] = ["GET", "GET", "POST", "get"];
const PATHS: [&str; 10] = [
    "/", "/a", "/a", "/a/b", "/a/12", "/b/a", "/%61", "/a%2Fb", "//a/b", "/a/../b",
];
const HOSTS: [&str; 5] = ["a.io", "A.io", "b.a.io", "a.io:80", "b.io."];
const HEADERS: [&str; 3] = ["x-a", "X-A", "x-b"];
const VALUES: [&str; 4] = ["a", "b", "ab", ""];
const EXPRESSIONS: [&str; 8] = [
    "/a(/[0-9]+)?",
    "^/[ab]/.+$",
    ".*a.*b",
    "GET|POST",
    "([^.]+\\.)*a\\.io",
    "a?b?",
    "(a*)*",
    ".*\\ba\\b.*",
];

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}

/// Gives conditions to about half of the rules that may have them.
pub fn add_request_conditions(document: &mut Document, rng: &mut Rng) {
    for rule in &mut document.rules {
        if rule.action == Action::Pass || rule.limit().is_some() || rng.bool() {
            continue;
        }
        rule.requests = Some((0..rng.usize(1..3)).map(|_| entry(rng)).collect());
        rule.encrypted_http = match rule.tests_http() && rng.usize(..3) == 0 {
            true => AllowOrDeny::Allow,
            false => AllowOrDeny::Deny,
        };
    }
}

fn entry(rng: &mut Rng) -> RequestMatch {
    (0..rng.usize(1..3)).fold(RequestMatch::default(), |entry, _| {
        let (field, values) = match rng.usize(..6) {
            0 => (Field::Method, &METHODS[..]),
            1 => (Field::Host, &HOSTS[..]),
            2 => (Field::ServerName, &HOSTS[..]),
            3 => (
                Field::Header(pick(rng, &["x-a", "x-b"]).into()),
                &VALUES[..],
            ),
            _ => (Field::Path, &PATHS[..]),
        };
        let patterns = Vec::from_iter((0..rng.usize(1..4)).map(|_| {
            let text = pick(rng, values);
            let (start, end) = text.split_at(rng.usize(..=text.len()));
            match rng.usize(..5) {
                0 => Pattern::Prefix(start.into()),
                1 => Pattern::Suffix(end.into()),
                2 => Pattern::regex(pick(rng, &EXPRESSIONS)).expect("it is valid"),
                _ => Pattern::Exact(text.into()),
            }
        }));
        match rng.usize(..4) {
            0 => entry.without(field, patterns),
            _ => entry.with(field, patterns),
        }
    })
}

/// Calls `visit` with a new request.
pub fn with_request<T>(rng: &mut Rng, visit: impl FnOnce(&Request) -> T) -> T {
    let name = (rng.usize(..6) > 0).then(|| pick(rng, &HOSTS).as_bytes());
    if rng.usize(..4) == 0 {
        return visit(&Request::Tls { server_name: name });
    }
    let headers = [(); 3].map(|()| {
        (
            pick(rng, &HEADERS).as_bytes(),
            pick(rng, &VALUES).as_bytes(),
        )
    });
    visit(&Request::Http(HttpRequest {
        method: pick(rng, &METHODS).as_bytes(),
        path: pick(rng, &PATHS).as_bytes(),
        host: name,
        headers: &headers[..rng.usize(..=3)],
    }))
}
