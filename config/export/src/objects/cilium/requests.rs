//! The HTTP rules and server names of a `toPorts` entry.

use picket_model::{Field, Name, Pattern, RequestMatch};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::objects::re2;

/// One entry of `rules.http`. It has no value if it compares a header with a Secret.
#[derive(Deserialize)]
#[serde(try_from = "RawHttp")]
pub struct HttpRule(pub Option<RequestMatch>);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct RawHttp {
    method: Name,
    path: Name,
    host: Name,
    headers: Vec<Name>,
    header_matches: Vec<HeaderMatch>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HeaderMatch {
    name: Name,
    #[serde(default)]
    value: Name,
    secret: Option<IgnoredAny>,
    mismatch: Option<Mismatch>,
}

/// With any of these, Cilium's proxy passes a request whose header does not match.
#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Mismatch {
    Log,
    Add,
    Delete,
    Replace,
}

impl TryFrom<RawHttp> for HttpRule {
    type Error = String;

    fn try_from(raw: RawHttp) -> Result<Self, String> {
        let mut request = RequestMatch::default();
        for (key, field, text) in [
            ("method", Field::Method, &raw.method),
            ("path", Field::Path, &raw.path),
            ("host", Field::Host, &raw.host),
        ] {
            if !matches!(text.as_str(), "" | "*") {
                let pattern = Pattern::regex(&re2::rewrite(text));
                let pattern = pattern.map_err(|why| format!("`{key}`: {why}"))?;
                request = request.with(field, [pattern]);
            }
        }
        let written = raw.headers.iter().map(|line| match line.split_once(' ') {
            Some((name, value)) => (name.trim_end_matches(':'), Some(value)),
            None => (line.as_str(), None),
        });
        let required = (raw.header_matches.iter()).filter(|it| it.mismatch.is_none());
        let matched = required
            .clone()
            .map(|it| (&*it.name, Some(&*it.value).filter(|it| !it.is_empty())));
        for (name, value) in written.chain(matched) {
            let pattern = value.map_or(Pattern::any(), |value| Pattern::Exact(value.into()));
            request = request.with(Field::header(name)?, [pattern]);
        }
        let needs_secret = required.clone().any(|it| it.secret.is_some());
        Ok(Self((!needs_secret).then_some(request)))
    }
}

/// An entry of `serverNames`. `*` stands for part of one label, a leading `**.` for one or more
/// labels, and `*` alone for any name.
#[derive(Deserialize)]
#[serde(try_from = "Name")]
pub struct ServerName(pub Pattern);

impl TryFrom<Name> for ServerName {
    type Error = String;

    fn try_from(text: Name) -> Result<Self, String> {
        let name = text.strip_suffix('.').unwrap_or(&text);
        let (labels, rest) = match name.strip_prefix("**.") {
            Some(rest) => (r"([^.]+\.)+", rest),
            None => ("", name),
        };
        Ok(Self(match name {
            "" => return Err("a server name cannot be empty".into()),
            "*" | "**" => Pattern::any(),
            _ if !name.contains('*') => Pattern::Exact(name.into()),
            _ => {
                let parts = Vec::from_iter(rest.split('*').map(Pattern::escape));
                Pattern::regex(&format!("{labels}{}", parts.join("[^.]*")))?
            }
        }))
    }
}
