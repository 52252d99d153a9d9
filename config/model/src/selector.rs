//! Selectors: the sources and destinations that a rule matches.

use std::net::IpAddr;

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::lenient::{self, Form, is_default};
use crate::{Cidr, Kind, LabelSelector, Name};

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
    /// The endpoint's controller, such as `Deployment/web`.
    pub workload: Option<Name>,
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

    /// Whether it has a range, or excepts one.
    pub fn has_ranges(&self) -> bool {
        self.cidr.is_some() || self.except.iter().any(|except| except.cidr.is_some())
    }

    /// The kind of endpoint that this selector requires, or `None` if it can match any address.
    pub fn required_kind(&self) -> Option<Kind> {
        let identity = self.listed_in.is_some()
            || self.namespace.is_some()
            || self.name.is_some()
            || self.workload.is_some()
            || self.namespaces_from.is_some()
            || !self.namespace_labels.is_empty()
            || !self.labels.is_empty()
            || !self.tags.is_empty();
        self.kind.or(identity.then_some(Kind::Pod))
    }

    /// Calls `visit` with this selector and each of its exceptions, at any depth.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.except.iter().for_each(|except| except.walk(visit));
    }

    /// Whether it, or one of its exceptions, tests part of a label's value.
    pub(crate) fn tests_substrings(&self) -> bool {
        self.label_selectors().iter().any(|it| it.substrings() > 0)
            || self.except.iter().any(Self::tests_substrings)
    }

    /// Its condition on the endpoint.
    pub fn without_ranges(&self) -> Self {
        let mut rest = self.clone();
        rest.cidr = None;
        rest.except.retain(|except| except.cidr.is_none());
        rest
    }

    /// The clusters that it names, apart from those in its exceptions.
    pub(crate) fn cluster_names(&self) -> impl Iterator<Item = &Name> {
        let names = [
            &self.cluster,
            &self.owner,
            &self.listed_in,
            &self.namespaces_from,
        ];
        names.into_iter().flatten()
    }

    pub fn label_selectors(&self) -> [&LabelSelector; 2] {
        [&self.namespace_labels, &self.labels]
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
