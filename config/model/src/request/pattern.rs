//! What one value of a request, such as its path, must look like.

use std::fmt;

use regex_syntax::hir::{Dot, Hir, HirKind, Look};
use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::regex::Regex;
use crate::Name;
use crate::lenient::{Form, Scalar};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pattern {
    Exact(Name),
    Prefix(Name),
    Suffix(Name),
    Regex(Regex),
}

impl Pattern {
    /// Matches every value, and so tests only that the field is present.
    pub fn any() -> Self {
        Self::Prefix(Name::default())
    }

    /// Reads `*`, `prefix*`, `*suffix`, or else exact text.
    pub fn wildcard(text: &str) -> Self {
        match (text.strip_prefix('*'), text.strip_suffix('*')) {
            (Some(""), _) => Self::any(),
            (Some(suffix), _) => Self::Suffix(suffix.into()),
            (None, Some(prefix)) => Self::Prefix(prefix.into()),
            (None, None) => Self::Exact(text.into()),
        }
    }

    /// A regular expression that must match the whole value. One that is only exact text, a prefix
    /// or a suffix becomes that simpler pattern.
    pub fn regex(text: &str) -> Result<Self, String> {
        let (regex, hir) = Regex::parse(text)?;
        Ok(Self::simplified(&hir).unwrap_or(Self::Regex(regex)))
    }

    /// A regular expression that must match the start of the value.
    pub fn regex_at_start(text: &str) -> Result<Self, String> {
        Regex::parse(text)?;
        match text.contains('|') {
            true => Self::regex(&format!("(?:{text}).*")),
            false => Self::regex(&format!("{text}.*")),
        }
    }

    /// The regular expression that matches only `text`.
    pub fn escape(text: &str) -> String {
        regex_syntax::escape(text)
    }

    pub fn is_any(&self) -> bool {
        matches!(self, Self::Prefix(text) | Self::Suffix(text) if text.is_empty())
    }

    /// Its text, without any wildcard.
    pub fn text(&self) -> &str {
        match self {
            Self::Exact(text) | Self::Prefix(text) | Self::Suffix(text) => text,
            Self::Regex(regex) => regex.as_str(),
        }
    }

    fn simplified(hir: &Hir) -> Option<Self> {
        let is_wildcard = |hir: &Hir| {
            matches!(hir.kind(), HirKind::Repetition(it)
                if it.min == 0 && it.max.is_none() && *it.sub == Hir::dot(Dot::AnyByte))
        };
        let is = |hir: &Hir, look| *hir.kind() == HirKind::Look(look);
        let mut parts = match hir.kind() {
            HirKind::Concat(parts) => &parts[..],
            _ => std::slice::from_ref(hir),
        }
        .iter()
        .skip_while(|part| is(part, Look::Start))
        .peekable();
        let is_start_open = parts.next_if(|part| is_wildcard(part)).is_some();
        let literal = parts.next_if(|part| matches!(part.kind(), HirKind::Literal(_)));
        let text: Name = match literal.map(Hir::kind) {
            Some(HirKind::Literal(literal)) => str::from_utf8(&literal.0).ok()?.into(),
            _ => Name::default(),
        };
        let is_end_open = parts.peek().is_some_and(|part| is_wildcard(part));
        if !parts.all(|part| is_wildcard(part) || is(part, Look::End)) {
            return None;
        }
        match (is_start_open, is_end_open) {
            (true, _) if text.is_empty() => Some(Self::any()),
            (true, true) => None,
            (true, false) => Some(Self::Suffix(text)),
            (false, true) => Some(Self::Prefix(text)),
            (false, false) => Some(Self::Exact(text)),
        }
    }

    /// The string that stands for this pattern in a file, if one does.
    fn short_form(&self) -> Option<String> {
        match self {
            _ if self.text().contains('*') => None,
            Self::Exact(text) => Some(text.to_string()),
            Self::Prefix(text) if text.ends_with("/.") => None,
            Self::Prefix(text) => Some(format!("{text}*")),
            Self::Suffix(text) => Some(format!("*{text}")),
            Self::Regex(_) => None,
        }
    }

    fn key(&self) -> &'static str {
        match self {
            Self::Exact(_) => "exact",
            Self::Prefix(_) => "prefix",
            Self::Suffix(_) => "suffix",
            Self::Regex(_) => "regex",
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.short_form().filter(|text| !text.is_empty()) {
            Some(text) => f.write_str(&text),
            None => write!(f, "{} `{}`", self.key(), self.text()),
        }
    }
}

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.short_form() {
            Some(text) => to.serialize_str(&text),
            None => to.collect_map([(self.key(), self.text())]),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Long {
    exact: Option<Scalar>,
    prefix: Option<Scalar>,
    suffix: Option<Scalar>,
    regex: Option<Scalar>,
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let pattern = match Form::<IgnoredAny, Long>::deserialize(from)? {
            Form::Scalar(text) => match Self::wildcard(&text) {
                // `/a/.*` was surely meant as a regular expression.
                it if it.text().contains('*') || text.ends_with("/.*") => Err(format!(
                    "`{text}` is ambiguous: a pattern takes one `*`, at its start or its end. \
                     Write {{ regex = \"...\" }}, {{ prefix = \"...\" }} or {{ exact = \"...\" }}"
                )),
                pattern => Ok(pattern),
            },
            Form::Table(it) => match (it.exact, it.prefix, it.suffix, it.regex) {
                (Some(Scalar(text)), None, None, None) => Ok(Self::Exact(text)),
                (None, Some(Scalar(text)), None, None) => Ok(Self::Prefix(text)),
                (None, None, Some(Scalar(text)), None) => Ok(Self::Suffix(text)),
                (None, None, None, Some(Scalar(text))) => Self::regex(&text),
                _ => Err("give one of `exact`, `prefix`, `suffix` and `regex`".into()),
            },
            Form::List(_) => Err("remove the inner brackets".into()),
        };
        pattern.map_err(D::Error::custom)
    }
}
