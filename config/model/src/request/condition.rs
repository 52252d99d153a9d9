//! One entry of a rule's `requests`: tests that must all hold.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::pattern::Pattern;
use crate::Name;
use crate::lenient;
use crate::plain::Plain;

/// A part of an HTTP request or of a TLS ClientHello.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Field {
    Method,
    /// Matched in any case.
    Host,
    /// The request target without its query.
    Path,
    /// Its name is in lower case. See [`Field::header`].
    Header(Name),
    /// Matched in any case.
    ServerName,
}

impl Field {
    /// The field that has the header called `name`, which may be one of HTTP/2's pseudo-headers.
    pub fn header(name: &str) -> Result<Self, String> {
        let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
        match &*name.to_ascii_lowercase() {
            "host" | ":authority" => Ok(Self::Host),
            ":method" => Ok(Self::Method),
            ":path" => Ok(Self::Path),
            lower if !lower.is_empty() && lower.chars().all(is_token) => {
                Ok(Self::Header(lower.into()))
            }
            _ => Err(format!("`{name}` is not the name of a header")),
        }
    }

    pub fn ignores_case(&self) -> bool {
        matches!(self, Self::Host | Self::ServerName)
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Method => f.write_str("method"),
            Self::Host => f.write_str("host"),
            Self::Path => f.write_str("path"),
            Self::Header(name) => write!(f, "header {name}"),
            Self::ServerName => f.write_str("server name"),
        }
    }
}

/// Holds if the field is present and one of the patterns matches it, or, when negated, if not.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FieldTest {
    pub field: Field,
    pub is_negated: bool,
    /// Never empty.
    pub patterns: Vec<Pattern>,
}

/// The requests that pass all of some tests. The default has no test, and matches every request.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestMatch {
    /// Sorted.
    tests: Vec<FieldTest>,
}

impl RequestMatch {
    /// Also requires `field` to match one of `patterns`. An empty list adds no test, as in every
    /// dialect.
    pub fn with(self, field: Field, patterns: impl IntoIterator<Item = Pattern>) -> Self {
        self.and(field, false, Vec::from_iter(patterns))
    }

    /// Also requires `field` to be absent, or to match none of `patterns`.
    pub fn without(self, field: Field, patterns: impl IntoIterator<Item = Pattern>) -> Self {
        self.and(field, true, Vec::from_iter(patterns))
    }

    /// The requests that both match.
    pub fn intersection(mut self, other: &Self) -> Self {
        self.tests.extend_from_slice(&other.tests);
        self.tests.sort();
        self
    }

    fn and(mut self, field: Field, is_negated: bool, patterns: Vec<Pattern>) -> Self {
        if !patterns.is_empty() {
            let test = FieldTest {
                field,
                is_negated,
                patterns,
            };
            let at = self.tests.partition_point(|it| *it <= test);
            self.tests.insert(at, test);
        }
        self
    }

    pub fn is_any(&self) -> bool {
        self.tests.is_empty()
    }

    pub fn tests(&self) -> &[FieldTest] {
        &self.tests
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.tests.iter().flat_map(|test| &test.patterns)
    }

    /// Whether it tests anything that TLS hides.
    pub fn tests_http(&self) -> bool {
        self.tests.iter().any(|it| it.field != Field::ServerName)
    }

    /// Refuses the patterns that a person may type and no client would match, since a rule that
    /// denies them would do nothing.
    pub(crate) fn check_typed(&self) -> Result<(), String> {
        for test in &self.tests {
            for pattern in &test.patterns {
                let text = pattern.text();
                let advice = match (&test.field, pattern) {
                    (_, Pattern::Regex(_)) => continue,
                    (Field::Method, _) if text.contains(|c: char| c.is_lowercase()) => {
                        "write a method in capitals"
                    }
                    (Field::Path, _) if text.contains('?') => "a path is matched without its query",
                    (Field::Path, Pattern::Exact(_) | Pattern::Prefix(_))
                        if !text.starts_with('/') && text != "*" && !pattern.is_any() =>
                    {
                        "a path starts with `/`"
                    }
                    (Field::Host | Field::ServerName, _) if text.contains('/') => {
                        "write a name without a scheme or a path"
                    }
                    _ => continue,
                };
                return Err(format!("`{text}`: {advice}"));
            }
        }
        Ok(())
    }
}

/// For example, `method GET or HEAD, path /public/*, no header x-debug`.
impl fmt::Display for RequestMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tests = self.tests.iter().map(|test| {
            let patterns = Vec::from_iter(test.patterns.iter().map(Pattern::to_string));
            let (field, patterns) = (&test.field, patterns.join(" or "));
            match test.is_negated {
                true if test.patterns.iter().any(Pattern::is_any) => format!("no {field}"),
                true => format!("{field} other than {patterns}"),
                false => format!("{field} {patterns}"),
            }
        });
        match self.is_any() {
            true => f.write_str("any request"),
            false => Plain(Vec::from_iter(tests).join(", ")).fmt(f),
        }
    }
}

/// The form in a file.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    #[serde(skip_serializing_if = "Patterns::is_absent")]
    method: Patterns,
    #[serde(skip_serializing_if = "Patterns::is_absent")]
    not_method: Patterns,
    #[serde(skip_serializing_if = "Patterns::is_absent")]
    host: Patterns,
    #[serde(skip_serializing_if = "Patterns::is_absent")]
    not_host: Patterns,
    #[serde(skip_serializing_if = "Patterns::is_absent")]
    path: Patterns,
    #[serde(skip_serializing_if = "Patterns::is_absent")]
    not_path: Patterns,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    headers: BTreeMap<Name, Patterns>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    not_headers: BTreeMap<Name, Patterns>,
    #[serde(skip_serializing_if = "Patterns::is_absent")]
    server_name: Patterns,
    #[serde(skip_serializing_if = "Patterns::is_absent")]
    not_server_name: Patterns,
    /// More tests of a field that already has one.
    #[serde(
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "lenient::list"
    )]
    also: Vec<Table>,
}

impl Table {
    fn slot(&mut self, test: &FieldTest) -> &mut Patterns {
        match (&test.field, test.is_negated) {
            (Field::Method, false) => &mut self.method,
            (Field::Method, true) => &mut self.not_method,
            (Field::Host, false) => &mut self.host,
            (Field::Host, true) => &mut self.not_host,
            (Field::Path, false) => &mut self.path,
            (Field::Path, true) => &mut self.not_path,
            (Field::Header(name), false) => self.headers.entry(name.clone()).or_default(),
            (Field::Header(name), true) => self.not_headers.entry(name.clone()).or_default(),
            (Field::ServerName, false) => &mut self.server_name,
            (Field::ServerName, true) => &mut self.not_server_name,
        }
    }

    fn move_into(self, tests: &mut Vec<FieldTest>) -> Result<(), String> {
        let mut add = |field, is_negated, patterns: Patterns| {
            tests.extend((!patterns.is_absent()).then_some(FieldTest {
                field,
                is_negated,
                patterns: patterns.0,
            }));
        };
        for (field, wanted, unwanted) in [
            (Field::Method, self.method, self.not_method),
            (Field::Host, self.host, self.not_host),
            (Field::Path, self.path, self.not_path),
            (Field::ServerName, self.server_name, self.not_server_name),
        ] {
            add(field.clone(), false, wanted);
            add(field, true, unwanted);
        }
        for (is_negated, headers) in [(false, self.headers), (true, self.not_headers)] {
            for (name, patterns) in headers {
                add(Field::header(&name)?, is_negated, patterns);
            }
        }
        self.also.into_iter().try_for_each(|it| it.move_into(tests))
    }
}

/// The value of one key. It is empty only if the key is absent.
#[derive(Default)]
struct Patterns(Vec<Pattern>);

impl Patterns {
    fn is_absent(&self) -> bool {
        self.0.is_empty()
    }
}

impl Serialize for Patterns {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [only] => only.serialize(to),
            patterns => patterns.serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Self(lenient::list(from)?) {
            it if it.is_absent() => Err(D::Error::custom(
                "an empty list of patterns is ambiguous: remove the key to match anything",
            )),
            patterns => Ok(patterns),
        }
    }
}

impl Serialize for RequestMatch {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut table = Table::default();
        for test in &self.tests {
            if table.slot(test).is_absent() {
                table.slot(test).0.clone_from(&test.patterns);
            } else {
                let mut more = Table::default();
                more.slot(test).0.clone_from(&test.patterns);
                table.also.push(more);
            }
        }
        table.serialize(to)
    }
}

impl<'de> Deserialize<'de> for RequestMatch {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut tests = Vec::new();
        (Table::deserialize(from)?.move_into(&mut tests)).map_err(D::Error::custom)?;
        tests.sort();
        tests.shrink_to_fit();
        Ok(Self { tests })
    }
}
