//! Evaluates a selector's condition: all of its fields except the address ranges.

use picket_model::{Endpoint, Identity, Labels, Name, Selector};

use crate::namespaces::Namespaces;

/// The endpoint and cluster at an address, against which conditions are evaluated.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub endpoint: Option<&'a Endpoint>,
    pub location: Option<&'a Name>,
    pub namespaces: &'a Namespaces,
}

impl Candidate<'_> {
    /// Whether everything in `selector` but its ranges holds.
    pub fn meets(&self, selector: &Selector) -> bool {
        let owner = self.endpoint.map(Endpoint::owner).or(self.location);
        let is_endpoint = |kind| {
            self.endpoint.is_some_and(|endpoint| {
                endpoint.kind == kind
                    && (selector.workload.is_none() || selector.workload == endpoint.workload)
                    && endpoint.identities().any(|id| self.fits(selector, id))
            })
        };
        let mut exceptions = selector.except.iter().filter(|e| e.cidr.is_none());
        (selector.cluster.as_ref()).is_none_or(|name| self.location == Some(name))
            && (selector.owner.as_ref()).is_none_or(|name| owner == Some(name))
            && selector.required_kind().is_none_or(is_endpoint)
            && !exceptions.any(|exception| self.meets(exception))
    }

    fn fits(&self, selector: &Selector, identity: Identity) -> bool {
        let equals = |wanted: &Option<Name>, actual| wanted.as_ref().is_none_or(|w| w == actual);
        equals(&selector.listed_in, identity.listed_in)
            && equals(&selector.namespace, identity.namespace)
            && equals(&selector.name, identity.name)
            && selector.labels.matches(identity.labels)
            && selector.tags.iter().all(|tag| identity.tags.contains(tag))
            && self.namespace_fits(selector, identity)
    }

    fn namespace_fits(&self, selector: &Selector, identity: Identity) -> bool {
        let wanted = &selector.namespace_labels;
        let labels_in = |cluster| self.namespaces.labels(cluster, identity.namespace);
        match &selector.namespaces_from {
            Some(cluster) => labels_in(cluster).is_some_and(|labels| wanted.matches(labels)),
            None if wanted.is_empty() => true,
            None => wanted.matches(labels_in(identity.listed_in).unwrap_or(&Labels::default())),
        }
    }
}
