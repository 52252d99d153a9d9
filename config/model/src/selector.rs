//! Selectors: the sources and destinations that a rule matches.

use std::net::IpAddr;

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::lenient::{self, Form, Scalar, is_default};
use crate::{Cidr, Kind, Labels, Map, Name};

/// All the conditions that are set must hold, so the default matches every address.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(remote = "Self", default, deny_unknown_fields)]
pub struct Selector {
    /// The address, as the stage's `view` sees it.
    pub cidr: Option<Cidr>,
    /// The cluster where the address is located.
    pub cluster: Option<Name>,
    /// The cluster that owns the endpoint. Any other address is owned by its location.
    pub owner: Option<Name>,

    // Each field from here to `tags` requires a known endpoint, and a single identity of that
    // endpoint must satisfy all of them.
    /// Defaults to a pod.
    pub kind: Option<Kind>,
    /// The cluster whose API server lists this identity.
    pub listed_in: Option<Name>,
    pub namespace: Option<Name>,
    pub name: Option<Name>,
    /// Requires this cluster to have a namespace with the same name as the identity's.
    /// `namespace_labels` then reads the labels of that namespace.
    pub namespaces_from: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace_labels: LabelSelector,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: LabelSelector,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "lenient::list")]
    pub tags: Vec<Name>,

    /// Exceptions. Each is either only a range or contains no range, so that a selector is always a
    /// set of addresses intersected with a condition on the endpoint.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "lenient::list")]
    pub except: Vec<Selector>,
}

impl Selector {
    pub fn is_any(&self) -> bool {
        *self == Self::default()
    }

    /// The range, if it is the only condition.
    pub fn as_cidr(&self) -> Option<Cidr> {
        self.cidr.filter(|cidr| *self == Self::from(*cidr))
    }

    /// The kind of endpoint that this selector requires, or `None` if it can match any address.
    pub fn required_kind(&self) -> Option<Kind> {
        let identity = self.listed_in.is_some()
            || self.namespace.is_some()
            || self.name.is_some()
            || self.namespaces_from.is_some()
            || !self.namespace_labels.is_empty()
            || !self.labels.is_empty()
            || !self.tags.is_empty();
        self.kind.or(identity.then_some(Kind::Pod))
    }
}

impl From<Cidr> for Selector {
    fn from(cidr: Cidr) -> Self {
        Self {
            cidr: Some(cidr),
            ..Self::default()
        }
    }
}

impl From<IpAddr> for Selector {
    fn from(address: IpAddr) -> Self {
        Cidr::from(address).into()
    }
}

impl Serialize for Selector {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.as_cidr() {
            Some(cidr) => cidr.serialize(to),
            None if self.is_any() => to.serialize_str("any"),
            None => Self::serialize(self, to),
        }
    }
}

impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Long(#[serde(deserialize_with = "Selector::deserialize")] Selector);
        match Form::<IgnoredAny, Long>::deserialize(from)? {
            Form::Scalar(text) if text.trim().eq_ignore_ascii_case("any") => Ok(Self::default()),
            Form::Scalar(text) => match text.trim().parse::<Cidr>() {
                Ok(cidr) => Ok(cidr.into()),
                Err(error) => Err(D::Error::custom(format_args!("`{text}`: {error}"))),
            },
            Form::Table(Long(selector)) => Ok(selector),
            Form::List(_) => Err(D::Error::custom("remove the inner brackets")),
        }
    }
}

/// A constraint for each label key that matters.
pub type LabelSelector = Map<Constraint>;

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.iter()
            .all(|(key, constraint)| constraint.admits(labels.get(key).map(Name::as_str)))
    }
}

impl<'de> Deserialize<'de> for LabelSelector {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::read(from, |constraint| constraint)
    }
}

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
        let allowed = self.one_of.get_or_insert_with(|| values.to_vec());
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

    pub fn admits(&self, value: Option<&str>) -> bool {
        let among =
            |values: &Vec<Name>| value.is_some_and(|value| values.iter().any(|v| v == value));
        self.exists.is_none_or(|exists| exists == value.is_some())
            && self.one_of.as_ref().is_none_or(among)
            && !among(&self.not_in)
    }
}

impl Serialize for Constraint {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match (self.one_of.as_deref(), self.not_in.as_slice(), self.exists) {
            (Some([value]), [], None) => value.serialize(to),
            (Some(values), [], None) => values.serialize(to),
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
