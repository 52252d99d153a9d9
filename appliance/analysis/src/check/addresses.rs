//! Finds addresses that more than one endpoint has.

use std::collections::BTreeMap;
use std::net::IpAddr;

use picket_model::{Endpoint, Kind, Policy};

use super::finding::{Finding, Severity};

/// Returns one finding for each pair of clusters, because overlapping ranges can produce thousands
/// of shared addresses.
pub(super) fn shared(policy: &Policy) -> Vec<Finding> {
    let owners = policy.endpoints().filter(|e| e.kind != Kind::HostPod);
    let claims = owners.flat_map(|e| e.addresses.iter().map(move |&address| (address, e)));
    let mut claims: Vec<(IpAddr, &Endpoint)> = claims.collect();
    claims.sort_by_key(|&(address, endpoint)| (address, &endpoint.cluster));
    let is_remapped = |&(address, endpoint): &(IpAddr, &Endpoint)| {
        (policy.remaps()).any(|r| r.cluster == endpoint.cluster && r.real.contains(address))
    };
    let mut conflicts = BTreeMap::new();
    for pair in claims.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
        let (address, one, other) = (pair[0].0, pair[0].1, pair[1].1);
        let is_inside = one.cluster == other.cluster;
        if !is_inside && pair.iter().any(is_remapped) {
            continue;
        }
        // Nodes of different clusters often share addresses, and need not reach each other.
        let severity = match is_inside || one.kind == Kind::Pod && other.kind == Kind::Pod {
            true => Severity::Problem,
            false => Severity::Note,
        };
        let first = Conflict {
            severity,
            address,
            ends: [one, other],
            count: 0,
        };
        let key = (severity, &one.cluster, &other.cluster);
        conflicts.entry(key).or_insert(first).count += 1;
    }
    conflicts.values().map(Conflict::finding).collect()
}

/// The first of `count` shared addresses.
struct Conflict<'a> {
    severity: Severity,
    address: IpAddr,
    ends: [&'a Endpoint; 2],
    count: usize,
}

impl Conflict<'_> {
    fn finding(&self) -> Finding {
        let [one, other] = self.ends;
        let others = match self.count - 1 {
            0 => String::new(),
            more => format!(", and {more} more addresses are shared in the same way"),
        };
        let remedy = match one.cluster == other.cluster {
            true => "Connections to and from it are denied",
            false => "It is denied if both clusters are behind one port: remap one of the ranges",
        };
        let message = format!(
            "{} also has {}{others}. {remedy}",
            other.identity(),
            self.address
        );
        Finding::new(
            self.severity,
            "ambiguous-address",
            one.identity().to_string(),
            message,
        )
    }
}
