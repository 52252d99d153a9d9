//! Resolves the source and destination of a question, as typed, to locations.

use std::cell::OnceCell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use picket_model::{Endpoint, Kind, Name, Port, Service};
use picket_policy::{AddressKind, ClusterId, Location, NameIndex, Side, Snapshot, Target};

use super::backends;
use super::question::{Error, Question};
use crate::Family;
use crate::names::{service_name, workload_name};

/// One end of a question.
#[derive(Default)]
struct End<'a> {
    /// Its first address in each family that it has.
    locations: Vec<Location>,
    /// The address, if that alone was typed. It may mean different things to different clusters.
    bare: Option<IpAddr>,
    /// A Service that has no address of its own, and so no locations.
    unaddressed: Option<&'a Service>,
}

/// A connection to judge.
pub(super) struct Ends {
    /// Source and destination in each family that both have, in the source's order.
    pub pairs: Vec<[Location; 2]>,
    /// The first address of each, even if they share no family.
    pub first: [Location; 2],
    pub port: Port,
}

impl Ends {
    fn new(sources: &[Location], destinations: &[Location], port: Port) -> Self {
        let pairs = sources.iter().filter_map(|source| {
            let destination = destinations.iter().find(|it| family(it) == family(source));
            Some([*source, *destination?])
        });
        Self {
            pairs: pairs.collect(),
            first: [sources[0], destinations[0]],
            port,
        }
    }

    /// The source and destination that the answer is for.
    pub fn pair(&self) -> [Location; 2] {
        self.pairs.first().copied().unwrap_or(self.first)
    }
}

pub(super) enum Resolved<'a> {
    Direct(Ends),
    /// A Service that has no address.
    Backends {
        service: &'a Service,
        /// The connection to each backend.
        each: Vec<Ends>,
        /// The source, and the unspecified address in place of the Service's.
        nowhere: [Location; 2],
    },
}

pub(super) struct Resolver<'a> {
    snapshot: &'a Snapshot,
    /// Built on first use, since questions about addresses do not need it.
    name_index: OnceCell<NameIndex<'a>>,
}

impl<'a> Resolver<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let name_index = OnceCell::new();
        Self {
            snapshot,
            name_index,
        }
    }

    /// `notes` gets what is not obvious in how the question was read.
    pub fn resolve(
        &self,
        question: &Question,
        notes: &mut Vec<String>,
    ) -> Result<Resolved<'a>, Error> {
        let port = question.port;
        let mut source = self.end(&question.source, None, notes)?;
        let mut destination = self.end(&question.destination, Some(port), notes)?;
        if let Some(service) = destination.unaddressed {
            let cluster = self.cluster_id(&service.cluster);
            self.disambiguate(&mut source, Some(cluster), None, notes);
            return Ok(self.backends(&source.locations, service, port));
        }
        if let Some((one, other)) = source.bare.zip(destination.bare)
            && Family::of(one) != Family::of(other)
        {
            return Err(Error::MixedFamilies(one, other));
        }
        let view = |end: &End| (end.locations[0].cluster(), self.remapper(end));
        let (cluster, remapper) = view(&destination);
        self.disambiguate(&mut source, cluster, remapper, notes);
        let (cluster, remapper) = view(&source);
        self.disambiguate(&mut destination, cluster, remapper, notes);
        let ends = Ends::new(&source.locations, &destination.locations, port);
        Ok(Resolved::Direct(ends))
    }

    fn backends(&self, sources: &[Location], service: &'a Service, port: Port) -> Resolved<'a> {
        let cluster = self.cluster_id(&service.cluster);
        let connect = |(address, target)| {
            let backend = self.snapshot.locate_seen_by(cluster, address);
            Ends::new(sources, &[backend], target)
        };
        let mut each = Vec::from_iter(backends::of(service, port).into_iter().map(connect));
        each.retain(|ends| !ends.pairs.is_empty());
        let unspecified = match family(&sources[0]) {
            Family::V4 => IpAddr::from(Ipv4Addr::UNSPECIFIED),
            Family::V6 => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        };
        Resolved::Backends {
            service,
            each,
            nowhere: [sources[0], self.snapshot.locate_in(cluster, unspecified)],
        }
    }

    /// `port` is the one that is dialled at this end. A source has none.
    fn end(
        &self,
        text: &str,
        port: Option<Port>,
        notes: &mut Vec<String>,
    ) -> Result<End<'a>, Error> {
        let end = text.parse().and_then(|target| match target {
            Target::Path(path) => self.named(&path, port, notes),
            Target::Range(_, range) if range.first() != range.last() => {
                Err("it is a range: ask about one address in it".into())
            }
            Target::Range(None, range) => Ok(End {
                locations: vec![self.snapshot.locate(range.first(), Side(0))],
                bare: Some(range.first()),
                ..End::default()
            }),
            Target::Range(Some(cluster), range) => {
                if self.snapshot.cluster_id(&cluster).is_none() {
                    self.names().check_group(&cluster, "")?;
                }
                self.at(&cluster, &[range.first()])
            }
        });
        end.map_err(|message| Error::Name {
            text: text.into(),
            message,
        })
    }

    fn names(&self) -> &NameIndex<'a> {
        (self.name_index).get_or_init(|| NameIndex::of(self.snapshot.policy()))
    }

    /// Where a name is shared, a running pod comes first, then a Service that has an address and
    /// `port`, then the workload.
    fn named(
        &self,
        text: &str,
        port: Option<Port>,
        notes: &mut Vec<String>,
    ) -> Result<End<'a>, String> {
        let named = match port {
            Some(_) => self.names().find(text)?,
            None => self.names().find_source(text)?,
        };
        let is_running_pod = named.endpoint.is_some_and(|it| !it.stand_in);
        let is_dialled = |service: &Service| {
            !service.addresses.is_empty() && service.ports.iter().any(|it| Some(it.port) == port)
        };
        let host = match (named.host(), named.service) {
            (Some(host), None) => host,
            (Some(host), Some(service)) if is_running_pod || !is_dialled(service) => {
                let service = service_name(service);
                notes.push(format!(
                    "{text} is also a Service. This answer is for a direct connection; for the \
                     Service, write {service}."
                ));
                host
            }
            (host, Some(service)) => {
                notes.extend(host.map(|host| {
                    format!(
                        "{text} is read as the Service. For a direct connection, write {}.",
                        host_name(host)
                    )
                }));
                return self.service(service);
            }
            (None, None) => return Err("nothing has this name".into()),
        };
        if host.kind == Kind::HostPod {
            notes.push(format!(
                "{text} is on its node's network, so it is judged by the node's address."
            ));
        } else if named.endpoint.is_none() && !host.stand_in {
            let pod = &host.name;
            notes.push(format!(
                "{text} is a workload; the answer is for its pod {pod}."
            ));
        }
        self.at(&host.cluster, &host.addresses)
    }

    fn service(&self, service: &'a Service) -> Result<End<'a>, String> {
        if !service.addresses.is_empty() {
            return self.at(&service.cluster, &service.addresses);
        }
        Ok(End {
            unaddressed: Some(service),
            ..End::default()
        })
    }

    /// `addresses` are real ones in `cluster`.
    fn at(&self, cluster: &Name, addresses: &[IpAddr]) -> Result<End<'a>, String> {
        let (cluster, mut end) = (self.cluster_id(cluster), End::default());
        for &address in addresses {
            if (end.locations.iter()).all(|it| family(it) != Family::of(address)) {
                (end.locations).push(self.snapshot.locate_in(cluster, address));
            }
        }
        match end.locations.is_empty() {
            true => Err("it has no address".into()),
            false => Ok(end),
        }
    }

    /// If several clusters use the address of `end`, picks the one that the other end would reach.
    /// That end is in `cluster`, and was typed as `remapper` sees it.
    fn disambiguate(
        &self,
        end: &mut End,
        cluster: Option<ClusterId>,
        remapper: Option<ClusterId>,
        notes: &mut Vec<String>,
    ) {
        let Some(address) = end.bare else { return };
        let found = end.locations[0];
        let is_ambiguous = found.kind() == AddressKind::Ambiguous;
        let viewer = remapper.or(cluster.filter(|_| is_ambiguous));
        let Some(viewer) = viewer else { return };
        let seen = self.snapshot.locate_seen_by(viewer, address);
        let is_better = match seen.kind() {
            AddressKind::Ambiguous | AddressKind::Outside => false,
            AddressKind::Network => is_ambiguous,
            _ => is_ambiguous || seen.cluster() == Some(viewer) && found.cluster() != Some(viewer),
        };
        if is_better {
            end.locations[0] = seen;
            notes.push(format!(
                "More than one cluster uses {address}; it is read as {} sees it. \
                 To mean another's, write CLUSTER/{address}.",
                self.snapshot.cluster_name(viewer)
            ));
        }
    }

    /// The cluster in whose view `end` was typed, if it was typed as a remapped address.
    fn remapper(&self, end: &End) -> Option<ClusterId> {
        let (typed, location) = (end.bare?, end.locations[0]);
        if typed == location.address() {
            return None;
        }
        let remaps = self.snapshot.policy().remaps();
        let mut viewers = remaps.map(|remap| self.cluster_id(&remap.seen_by));
        viewers.find(|&viewer| self.snapshot.seen_by(viewer, &location) == typed)
    }

    fn cluster_id(&self, name: &Name) -> ClusterId {
        let id = self.snapshot.cluster_id(name);
        id.expect("a valid policy names only clusters that it declares")
    }
}

pub(super) fn family(location: &Location) -> Family {
    Family::of(location.address())
}

/// A way to write `host` that no Service shares.
fn host_name(host: &Endpoint) -> String {
    match (&host.workload, host.addresses.first()) {
        (None, Some(address)) => format!("{}/{address}", host.cluster),
        _ => workload_name(host),
    }
}
