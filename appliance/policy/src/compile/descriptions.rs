//! Finds the endpoints that no selector can tell apart, such as the replicas of a Deployment, so
//! that only one of them is matched against the rules.

use hashbrown::HashSet;
use picket_model::{Endpoint, Name, Port};

use super::symbols::Symbols;
use crate::tables::ports;

/// A class's named ports: see [`crate::tables::Class::names`].
pub(super) type Names = Vec<(Port, u32)>;

/// Everything about an endpoint that some rule can see.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Description<'a> {
    /// `None` ends a list.
    words: Vec<Option<&'a str>>,
    pub names: Names,
}

/// The label keys, endpoint names and workloads that selectors test.
#[derive(Default)]
pub(super) struct Describer {
    label_keys: HashSet<Name>,
    names: HashSet<Name>,
    workloads: HashSet<Name>,
}

impl Describer {
    pub fn new(symbols: &Symbols) -> Self {
        let (mut describer, mut seen) = (Self::default(), HashSet::new());
        for selector in symbols.conditions().flat_map(|(_, it)| &it.selectors) {
            selector.walk(&mut |selector| {
                describer.names.extend(selector.name.clone());
                describer.workloads.extend(selector.workload.clone());
                if seen.insert(&selector.labels) {
                    (describer.label_keys)
                        .extend(selector.labels.iter().map(|(key, _)| key.clone()));
                }
            });
        }
        describer
    }

    /// Replaces `out` with the description of `endpoint`.
    pub fn describe<'a>(
        &self,
        endpoint: &'a Endpoint,
        symbols: &Symbols,
        out: &mut Description<'a>,
    ) {
        let Description { words, names } = out;
        words.clear();
        words.extend([endpoint.kind.as_str(), endpoint.owner()].map(Some));
        words.push((endpoint.workload.as_deref()).filter(|it| self.workloads.contains(*it)));
        for identity in endpoint.identities() {
            let name = self.names.contains(identity.name).then_some(identity.name);
            words.extend([Some(identity.listed_in), Some(identity.namespace), name]);
            for (key, value) in identity.labels.iter() {
                if self.label_keys.contains(key) {
                    words.extend([Some(key.as_str()), Some(value.as_str())]);
                }
            }
            words.push(None);
            words.extend(identity.tags.iter().map(|tag| Some(tag.as_str())));
            words.push(None);
        }
        names.clear();
        for (name, named) in endpoint.ports.iter() {
            if let Some(name) = symbols.port_names.number(name) {
                names.extend(
                    named
                        .iter()
                        .map(|&port| (port, ports::named(name, port.protocol))),
                );
            }
        }
        names.sort_unstable();
        names.dedup();
    }
}
