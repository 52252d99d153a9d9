//! Liqo's three modes, from manifests to real connections. East offloads a namespace to west.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use pcap_tests::live::{Border, Host, Testbed, at};
use picket_lab::needs;

/// In an ordinary namespace of east.
const PLAIN: Ipv4Addr = Ipv4Addr::new(10, 1, 1, 1);
/// In east's offloaded namespace, behind a Service that is reflected into west.
const SERVING: Ipv4Addr = Ipv4Addr::new(10, 1, 1, 2);
/// In the same namespace, behind nothing.
const PRIVATE: Ipv4Addr = Ipv4Addr::new(10, 1, 1, 3);
/// East's pod, running in west.
const OFFLOADED: Ipv4Addr = Ipv4Addr::new(10, 2, 1, 4);
/// West's own pod.
const NATIVE: Ipv4Addr = Ipv4Addr::new(10, 2, 1, 5);

const EASTERN: [Ipv4Addr; 3] = [PLAIN, SERVING, PRIVATE];
const WESTERN: [Ipv4Addr; 2] = [OFFLOADED, NATIVE];

const HOLE: &str = "
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: hole, namespace: own}
spec:
  podSelector: {}
  ingress: [{from: [{ipBlock: {cidr: 10.1.1.1/32}}], ports: [{port: 80}]}]
";

fn export(testbed: &Testbed, mode: &str, more_in_west: &str) -> Result<()> {
    let peering = format!("[[peering]]\nconsumer = 'east'\nprovider = 'west'\nmode = '{mode}'\n");
    fs::write(testbed.path("clusters.toml"), peering)?;
    fs::write(testbed.path("east.yaml"), include_str!("liqo/east.yaml"))?;
    fs::write(
        testbed.path("west.yaml"),
        [include_str!("liqo/west.yaml"), more_in_west].concat(),
    )?;
    testbed
        .spawn_picket("export --config clusters.toml east=east.yaml west=west.yaml --out policy")?
        .finish()?;
    Ok(())
}

fn host_of(testbed: &Testbed, pod: Ipv4Addr) -> &Host {
    if EASTERN.contains(&pod) {
        &testbed.east
    } else {
        &testbed.west
    }
}

fn start(mode: &str) -> Result<Border> {
    let testbed = Testbed::without_policy()?;
    for pod in EASTERN.into_iter().chain(WESTERN) {
        host_of(&testbed, pod).add_address(pod.into())?;
    }
    export(&testbed, mode, "")?;
    testbed.start()
}

/// Tries all twelve connections that cross the border.
fn expect_open(border: &Border, is_open: impl Fn(Ipv4Addr, Ipv4Addr) -> bool) -> Result<()> {
    let pairs = EASTERN
        .into_iter()
        .flat_map(|east| WESTERN.map(|west| [(east, west), (west, east)]));
    for (from, to) in pairs.flatten() {
        let (client, server) = (host_of(border, from), at(to.into(), 80));
        let _server = host_of(border, to).serve(server)?;
        if is_open(from, to) {
            client.connect(IpAddr::V4(from), server)?;
        } else {
            border.expect_closed(client, from.into(), server, "policy")?;
        }
    }
    Ok(())
}

#[test]
fn in_full_mode_every_pod_reaches_every_pod() -> Result<()> {
    needs!(root);
    expect_open(&start("full")?, |_, _| true)
}

#[test]
fn under_segregation_only_offloaded_pods_and_reflected_services_are_reached() -> Result<()> {
    needs!(root);
    expect_open(&start("segregation")?, |_, to| {
        to == OFFLOADED || to == SERVING
    })
}

#[test]
fn under_protected_borders_owners_stay_apart_but_for_a_hole() -> Result<()> {
    needs!(root);
    let border = start("protected-borders")?;
    let same_owner = |from, to| from != NATIVE && to != NATIVE;
    expect_open(&border, same_owner)?;

    border.reloading("success", || export(&border, "protected-borders", HOLE))?;
    expect_open(&border, |from, to| {
        same_owner(from, to) || (from, to) == (PLAIN, NATIVE)
    })
}
