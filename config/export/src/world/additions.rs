//! Collects tags and port names for many pods, and adds each pod's at once.
//!
//! Adding to an endpoint copies what it already has. Doing that once for each of the Services that
//! select a pod would cost the square of their number.

use std::collections::{BTreeMap, BTreeSet};

use picket_model::{Document, Name, Port};

use super::cluster::ListedPod;

/// For the pods of one cluster, by endpoint.
#[derive(Default)]
pub struct Additions<'a>(BTreeMap<usize, Added<'a>>);

struct Added<'a> {
    listed: &'a ListedPod<'a>,
    tags: BTreeSet<Name>,
    ports: Vec<(Name, Port)>,
}

impl<'a> Additions<'a> {
    pub fn add(
        &mut self,
        listed: &'a ListedPod<'a>,
        tags: impl IntoIterator<Item = Name>,
        ports: impl IntoIterator<Item = (Name, Port)>,
    ) {
        let added = self.0.entry(listed.endpoint).or_insert_with(|| Added {
            listed,
            tags: BTreeSet::new(),
            ports: Vec::new(),
        });
        added.tags.extend(tags);
        added.ports.extend(ports);
    }

    pub fn write(self, out: &mut Document) {
        for Added {
            listed,
            tags,
            ports,
        } in self.0.into_values()
        {
            listed.add_tags(out, tags);
            listed.add_ports(out, ports);
        }
    }
}
