//! Follows a pod's owner references to the workloads that run it.

use super::kinds::Kind;
use super::meta::{Entry, Owner};
use super::pod::{Pod, Workload};
use super::tables::Tables;

impl Tables {
    /// The workload that an owner reference leads to, if it was read.
    pub(crate) fn workload(&self, namespace: &str, owner: &Owner) -> Option<&Entry<Workload>> {
        let kind = *Kind::ALL.iter().find(|kind| kind.name() == owner.kind)?;
        let found = self.workloads.get(kind, namespace, &owner.name)?;
        let replaced = matches!((&found.meta.uid, &owner.uid), (Some(a), Some(b)) if a != b);
        (!replaced).then_some(found)
    }

    /// A pod's controller, that one's controller, and so on.
    pub(crate) fn controllers<'a>(
        &'a self,
        pod: &'a Entry<Pod>,
    ) -> impl Iterator<Item = &'a Owner> {
        /// Stops at a cycle of owner references.
        const MAX_CHAIN: usize = 8;
        let above = |owner: &&Owner| {
            let workload = self.workload(&pod.key.namespace, owner)?;
            workload.meta.controller.as_deref()
        };
        std::iter::successors(pod.meta.controller.as_deref(), above).take(MAX_CHAIN)
    }

    /// The kind and name of the top-level workload that runs a pod. If the pod's ReplicaSet was not
    /// read, the Deployment is guessed from the ReplicaSet's name, so no grant may depend on this.
    pub(crate) fn outermost<'a>(&'a self, pod: &'a Entry<Pod>) -> Option<(&'a str, &'a str)> {
        let owner = self.controllers(pod).last()?;
        let hash = pod.meta.label("pod-template-hash");
        let deployment = hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
        Some(match deployment {
            Some(name) if owner.kind == Kind::ReplicaSet.name() => (Kind::Deployment.name(), name),
            _ => (&owner.kind, &owner.name),
        })
    }
}
