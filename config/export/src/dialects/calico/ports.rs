//! Lowers a rule's protocols and ports.
//!
//! A neutral rule cannot exclude a port by name. So where a rule combines names with `notPorts`, each
//! pod is tagged with the ports that it gives those names, and each such port gets a rule of its own.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::format_compact;
use hashbrown::HashSet;
use picket_model::{Document, Name, Port, Ports, Protocol, Selector};

use crate::dialects::stages::Stages;
use crate::objects::calico::PortMatch;
use crate::world::budget::{Allowance, Metered, STEP};

/// The most pairs of a name and a port to take from another cluster's pods. That cluster chooses its
/// pods' port names anyway, so it gains nothing by having more.
const MAX_FOREIGN_PAIRS: usize = 256;

/// Some of a rule's ports, with the destinations that they apply to.
#[derive(Default)]
pub struct Part {
    pub ports: Vec<Ports>,
    /// Selectors of the destinations to leave out.
    pub except: Vec<Selector>,
}

impl PortMatch {
    fn needs_tags(&self) -> bool {
        !(self.not.is_empty() || self.only.names.is_empty() && self.not.names.is_empty())
    }

    fn admits_protocol(&self, protocol: Protocol) -> bool {
        self.protocol.is_none_or(|it| it == protocol) && self.not_protocol != Some(protocol)
    }

    /// The ports that it matches by protocol and number, without those in `holes`.
    fn numbered(&self, holes: impl Iterator<Item = Port> + Clone) -> Vec<Ports> {
        let mut ports = Vec::new();
        let protocols = (0..=u8::MAX).map(Protocol);
        for protocol in protocols.filter(|it| self.admits_protocol(*it)) {
            let wanted = match self.only.is_empty() {
                true => vec![(0, protocol.last_number())],
                false => self.only.ranges.clone(),
            };
            let holes = holes.clone().filter(|it| it.protocol == protocol);
            let holes = holes.map(|it| (it.number, it.number));
            let ranges = difference(wanted, holes.chain(self.not.ranges.clone()).collect());
            ports.extend(ranges.into_iter().map(|(first, last)| Ports::Range {
                protocol,
                first,
                last,
            }));
        }
        ports
    }

    fn named(&self) -> impl Iterator<Item = Ports> {
        let protocols = match (self.protocol, self.not_protocol) {
            (None, None) => vec![None],
            _ => [Protocol::TCP, Protocol::UDP, Protocol::SCTP]
                .into_iter()
                .filter(|it| self.admits_protocol(*it))
                .map(Some)
                .collect(),
        };
        protocols.into_iter().flat_map(|protocol| {
            let names = self.only.names.iter().cloned();
            names.map(move |name| Ports::Named { protocol, name })
        })
    }

    /// The ports of a Service's backends that it matches. Such a rule has no ports of its own.
    pub fn among(&self, targets: impl Iterator<Item = Port>) -> Vec<Ports> {
        let targets = targets.filter(|it| self.admits_protocol(it.protocol));
        targets.map(Ports::from).collect()
    }
}

/// The numbers in `wanted` and not in `holes`, as sorted ranges.
fn difference(mut wanted: Vec<(u16, u16)>, mut holes: Vec<(u16, u16)>) -> Vec<(u16, u16)> {
    wanted.sort_unstable();
    holes.sort_unstable();
    let (mut rest, mut holes) = (Vec::new(), holes.into_iter().peekable());
    // Every number below this one is settled.
    let mut next = 0;
    for (first, last) in wanted {
        next = u32::max(next, first.into());
        while let Some((start, end)) = holes.next_if(|(start, _)| *start <= last) {
            if next < start.into() {
                rest.push((next as u16, start - 1));
            }
            next = next.max(u32::from(end) + 1);
        }
        if next <= last.into() {
            rest.push((next as u16, last));
            next = u32::from(last) + 1;
        }
    }
    rest
}

/// For each name that needs tags, the ports that pods give it.
pub struct PortTags {
    cluster: Name,
    ports: BTreeMap<Name, BTreeSet<Port>>,
}

impl PortTags {
    /// Tags the pods that the cluster's selectors can see, for the names in `rules`.
    pub fn write<'r>(
        stages: &Stages<'_>,
        rules: impl Iterator<Item = &'r PortMatch>,
        out: &mut Document,
    ) -> Self {
        let rules = rules.filter(|it| it.needs_tags());
        let names = rules.flat_map(|it| it.only.names.iter().chain(&it.not.names));
        let names: HashSet<&Name> = names.collect();
        let mut all = Self {
            cluster: stages.cluster.name().clone(),
            ports: BTreeMap::new(),
        };
        if names.is_empty() {
            return all;
        }
        let peers = stages.cluster.sameness_peers.iter();
        let peers = peers.filter_map(|name| Some((stages.world.cluster(name)?, MAX_FOREIGN_PAIRS)));
        for (cluster, limit) in [(stages.cluster, usize::MAX)].into_iter().chain(peers) {
            let mut pairs = BTreeSet::new();
            for listed in &cluster.pods {
                let mut tags = Vec::new();
                let named = out.endpoints[listed.endpoint].ports.iter();
                for (name, ports) in named.filter(|(name, _)| names.contains(name)) {
                    for pair in ports.iter().map(|&port| (name.clone(), port)) {
                        if pairs.len() < limit || pairs.contains(&pair) {
                            tags.push(all.tag(name, pair.1));
                            pairs.insert(pair);
                        }
                    }
                }
                listed.add_tags(out, tags);
            }
            for (name, port) in pairs {
                all.ports.entry(name).or_default().insert(port);
            }
        }
        all
    }

    fn tag(&self, name: &str, port: Port) -> Name {
        format_compact!("Port:{}:{name}:{port}", self.cluster)
    }

    /// Each port that has one of `names` on some pod, with selectors of those pods.
    fn pods(
        &self,
        names: &[Name],
        allowance: &Allowance<'_>,
    ) -> Metered<BTreeMap<Port, Vec<Selector>>> {
        let mut pods = BTreeMap::<_, Vec<_>>::new();
        for name in names {
            for &port in self.ports.get(name).into_iter().flatten() {
                allowance.spend(size_of::<Selector>() + name.len())?;
                pods.entry(port).or_default().push(Selector {
                    tags: vec![self.tag(name, port)],
                    ..Selector::default()
                });
            }
        }
        Ok(pods)
    }

    pub fn parts(&self, wanted: &PortMatch, allowance: &Allowance<'_>) -> Metered<Vec<Part>> {
        let everywhere = |ports| Part {
            ports,
            except: Vec::new(),
        };
        if *wanted == PortMatch::default() {
            return Ok(vec![everywhere(vec![Ports::Any])]);
        }
        allowance.spend((wanted.only.len() + wanted.not.len()) * STEP)?;
        let mut numbered = wanted.numbered([].into_iter());
        if !wanted.needs_tags() {
            numbered.extend(wanted.named());
            return Ok(vec![everywhere(numbered)]);
        }
        let mut named = self.pods(&wanted.only.names, allowance)?;
        let mut excluded = self.pods(&wanted.not.names, allowance)?;
        let mut parts = vec![everywhere(wanted.numbered(excluded.keys().copied()))];
        let special: BTreeSet<Port> = named.keys().chain(excluded.keys()).copied().collect();
        allowance.spend(special.len() * (numbered.len() + wanted.not.ranges.len()))?;
        for port in special {
            let is_numbered = (numbered.iter()).any(|it| it.contains(port, &Default::default()));
            let is_ruled_out = !wanted.admits_protocol(port.protocol)
                || (wanted.not.ranges.iter()).any(|it| (it.0..=it.1).contains(&port.number));
            let mut except = excluded.remove(&port).unwrap_or_default();
            match named.remove(&port) {
                _ if is_numbered && except.is_empty() => continue,
                _ if is_numbered => {}
                Some(pods) if !is_ruled_out => except.push(Selector {
                    except: pods,
                    ..Selector::default()
                }),
                _ => continue,
            }
            let ports = vec![port.into()];
            parts.push(Part { ports, except });
        }
        Ok(parts)
    }
}
