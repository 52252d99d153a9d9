//! The constraint that a label selector puts on one label.

use std::collections::HashSet;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::lenient::{self, Form, Scalar, is_default};
use crate::{Name, Substring};

/// A constraint on one label. Each `require_*` method narrows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(remote = "Self", default, deny_unknown_fields)]
pub struct Constraint {
    /// The label must be present with one of these values.
    #[serde(rename = "in", deserialize_with = "some_values")]
    pub one_of: Option<Vec<Name>>,
    /// The label must be absent, or have none of these values.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "lenient::parsed_list"
    )]
    pub not_in: Vec<Name>,
    pub exists: Option<bool>,
    /// The label must be present, and its value must have all of these.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "lenient::list")]
    pub matches: Vec<Substring>,
}

fn some_values<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<Name>>, D::Error> {
    lenient::parsed_list(from).map(Some)
}

impl Constraint {
    pub fn one_of(values: impl IntoIterator<Item = impl Into<Name>>) -> Self {
        Self {
            one_of: Some(values.into_iter().map(Into::into).collect()),
            ..Self::default()
        }
    }

    pub fn require_one_of(&mut self, values: &[Name]) {
        let Some(allowed) = &mut self.one_of else {
            return self.one_of = Some(values.to_vec());
        };
        let values: HashSet<&Name> = values.iter().collect();
        allowed.retain(|value| values.contains(value));
    }

    pub fn require_none_of(&mut self, values: &[Name]) {
        self.not_in.extend_from_slice(values);
    }

    pub fn require_exists(&mut self, exists: bool) {
        if *self.exists.get_or_insert(exists) != exists {
            self.one_of = Some(Vec::new());
        }
    }

    /// Narrows it to what `other` admits too.
    pub fn require(&mut self, other: &Self) {
        if let Some(values) = &other.one_of {
            self.require_one_of(values);
        }
        if let Some(exists) = other.exists {
            self.require_exists(exists);
        }
        self.require_none_of(&other.not_in);
        self.matches.extend_from_slice(&other.matches);
    }

    pub fn admits(&self, value: Option<&str>) -> bool {
        self.admits_by(value, |values, value| values.iter().any(|v| v == value))
    }

    /// Every value and substring that it lists.
    pub fn values(&self) -> impl Iterator<Item = &Name> {
        let substrings = self.matches.iter().map(Substring::text);
        (self.one_of.iter().flatten().chain(&self.not_in)).chain(substrings)
    }

    /// Like [`Self::admits`], with `contains` to search a list of values.
    pub(crate) fn admits_by(
        &self,
        value: Option<&str>,
        contains: impl Fn(&[Name], &str) -> bool,
    ) -> bool {
        let among = |values: &Vec<Name>| value.is_some_and(|value| contains(values, value));
        self.exists.is_none_or(|exists| exists == value.is_some())
            && self.one_of.as_ref().is_none_or(among)
            && !among(&self.not_in)
            && (self.matches.iter()).all(|part| value.is_some_and(|value| part.is_in(value)))
    }
}

impl Serialize for Constraint {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let is_plain = self.not_in.is_empty() && self.exists.is_none() && self.matches.is_empty();
        match self.one_of.as_deref().filter(|_| is_plain) {
            Some([value]) => value.serialize(to),
            Some(values) => values.serialize(to),
            _ => Self::serialize(self, to),
        }
    }
}

impl<'de> Deserialize<'de> for Constraint {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Long(#[serde(deserialize_with = "Constraint::deserialize")] Constraint);
        Ok(match Form::<Scalar, Long>::deserialize(from)? {
            Form::Scalar(value) => Self::one_of([value]),
            Form::List(values) => Self::one_of(values.into_iter().map(|Scalar(value)| value)),
            Form::Table(Long(constraint)) => constraint,
        })
    }
}
