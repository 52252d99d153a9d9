//! Liqo's three modes, from manifests to real connections. East offloads a namespace to west.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use pcap_tests::live::{Border, EAST, Host, Testbed, WEST, at};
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

pub const EXPORT: &str = "export --config clusters.toml east=east.yaml west=west.yaml --out policy";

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
    fs::write(testbed.path("east.yaml"), include_str!("east.yaml"))?;
    fs::write(
        testbed.path("west.yaml"),
        [include_str!("west.yaml"), more_in_west].concat(),
    )?;
    testbed.spawn_picket(EXPORT)?.finish()?;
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

/// Placement A of `docs/liqo-placement.md`: Liqo's networking is off, so there is no
/// `Configuration` and no gateway, and the box routes the pod ranges.
#[test]
fn with_liqos_networking_off_the_box_routes_and_filters_real_addresses() -> Result<()> {
    needs!(root);
    const EAST_ID: &str = "6f1c0c1e-7a52-4d0b-9d55-0e4f3b1a9c01";
    const WEST_ID: &str = "b2a7e9d4-31c8-4f6e-8a10-5d7c2e6f4b02";
    let testbed = Testbed::routed("")?;
    testbed
        .wire
        .east_port
        .add_route("10.1.1.0/24", Some(EAST))?;
    testbed
        .wire
        .west_port
        .add_route("10.2.1.0/24", Some(WEST))?;
    for pod in EASTERN.into_iter().chain(WESTERN) {
        host_of(&testbed, pod).add_address(pod.into())?;
    }
    let config = format!(
        "[[cluster]]\nname = 'east'\nliqo_id = '{EAST_ID}'\npod_cidrs = ['10.1.1.0/24']\n\
         [[cluster]]\nname = 'west'\nliqo_id = '{WEST_ID}'\npod_cidrs = ['10.2.1.0/24']\n\
         [[peering]]\nconsumer = 'east'\nprovider = 'west'\nmode = 'segregation'\n"
    );
    let east = include_str!("east.yaml").replace(": west}", &format!(": {WEST_ID}}}"));
    let west = include_str!("west.yaml").replace(": east}", &format!(": {EAST_ID}}}"));
    for (name, text) in [
        ("clusters.toml", config),
        ("east.yaml", east),
        ("west.yaml", west),
    ] {
        fs::write(testbed.path(name), text)?;
    }
    fs::remove_file(testbed.path("policy"))?;
    testbed.spawn_picket(EXPORT)?.finish()?;

    expect_open(&testbed.start()?, |_, to| to == OFFLOADED || to == SERVING)
}
