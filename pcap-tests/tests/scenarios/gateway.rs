//! The box inside a cluster, between its workers and the node that runs its Liqo gateway.

use picket_policy::{Compiler, Side, Sides};

use crate::prelude::*;

const EDGE: Host = Host(1, 1, 2);
const GATEWAY: Host = Host(1, 0, 200);
/// Another pod on the gateway's node.
const AGENT: Host = Host(1, 0, 201);

const EDGE_NODE: &str = "[[endpoint]]
    kind = 'node'
    cluster = 'east'
    name = 'edge'
    addresses = ['10.1.1.2', 'fd00:1:1::2']
    [[endpoint]]
    cluster = 'east'
    namespace = 'liqo-tenant-west'
    name = 'gateway'
    node = 'edge'
    tunnel_gateway = true
    addresses = ['10.1.0.200', 'fd00:1::200']
    [[endpoint]]
    cluster = 'east'
    namespace = 'kube-system'
    name = 'agent'
    node = 'edge'
    addresses = ['10.1.0.201', 'fd00:1::201']";

fn inside_east() -> Plan {
    let mut plan = Plan::plain().with(EDGE_NODE);
    plan.sides[1].push("east/edge");
    plan
}

/// `packet` in Geneve between east's worker and the gateway, as sent from `side`.
fn tunnelled(rig: &Rig, side: Side, packet: &Ip) -> Ip {
    let ends = if side == EAST {
        [EAST_NODE, GATEWAY]
    } else {
        [GATEWAY, EAST_NODE]
    };
    Encap::Geneve.tunnel(packet, ends.map(|host| rig.ip(host)))
}

#[test]
fn traffic_through_the_gateway_is_judged_by_its_pods_even_inside_an_overlay() {
    for overlay in [Encap::Plain, Encap::Vxlan, Encap::Geneve, Encap::IpInIp] {
        inside_east().run(|rig| {
            let [request, reply] = rig.datagrams(10);
            let denied = Ip::udp(rig.at(BATCH, 1), rig.at(DB, 443), 10);
            let no = Drop(DropReason::Policy);
            for (side, packet, expected) in [
                (WEST, &reply, no),
                (EAST, &denied, no),
                (EAST, &request, NEW),
                (WEST, &reply, TRACKED),
            ] {
                let mut nodes = [EAST_NODE, EDGE].map(|node| rig.ip(node));
                nodes.rotate_left(side.0.into());
                let frame = overlay.frame(&tunnelled(rig, side, packet), nodes);
                assert_eq!(rig.send_frame(side, frame), expected, "{overlay:?}");
            }
        });
    }
}

#[test]
fn named_node_and_its_pods_are_behind_the_peers_port() {
    inside_east().with(ALLOW_ALL).run(|rig| {
        for host in [EDGE, GATEWAY, AGENT] {
            let packet = Ip::udp(rig.at(host, 1), rig.at(WEB, 2), 10);
            assert_eq!(rig.send_from(EAST, &packet), Drop(DropReason::Spoofed));
            assert_eq!(rig.send_from(WEST, &packet), NEW);
        }
        let packet = Ip::udp(rig.at(BATCH, 1), rig.at(WEB, 2), 10);
        assert_eq!(rig.send_from(WEST, packet), Drop(DropReason::Spoofed));
    });
}

#[test]
fn gateway_is_not_moved_unless_its_node_is_named() {
    Plan::plain().with(EDGE_NODE).with(ALLOW_ALL).run(|rig| {
        let packet = tunnelled(rig, WEST, &rig.datagrams(10)[1]);
        assert_eq!(rig.send_from(WEST, packet), Drop(DropReason::Spoofed));
    });
}

#[test]
fn peer_cannot_pose_as_the_gateways_node_or_its_pods() {
    inside_east().with(ALLOW_ALL).run(|rig| {
        for host in [EDGE, AGENT] {
            let genuine = Ip::udp(rig.at(host, 1), rig.at(WEB, 2), 10);
            assert_eq!(rig.send_from(WEST, &genuine), NEW);
            let nested = Encap::Vxlan.tunnel(&genuine, rig.nodes(WEST));
            for forged in [&genuine, &genuine.fragment(1, 0..8), &nested] {
                let forged = tunnelled(rig, WEST, forged);
                assert_eq!(rig.send_from(WEST, forged), Drop(DropReason::Spoofed));
            }
        }
    });
}

#[test]
fn gateway_tunnels_only_with_its_own_clusters_nodes() {
    inside_east().with(ALLOW_ALL).run(|rig| {
        for (side, ends) in [
            (EAST, [BATCH, GATEWAY]),
            (EAST, [OUTSIDER, GATEWAY]),
            (WEST, [AGENT, EAST_NODE]),
            (WEST, [GATEWAY, EAST_ROUTER]),
            (WEST, [GATEWAY, WEST_NODE]),
        ] {
            let inner = &rig.datagrams(10)[usize::from(side.0)];
            let packet = Encap::Geneve.tunnel(inner, ends.map(|host| rig.ip(host)));
            assert_eq!(
                rig.send_from(side, packet),
                Drop(DropReason::TunnelSource),
                "{ends:?}"
            );
        }
    });
}

#[test]
fn too_big_about_the_gateways_tunnel_passes() {
    inside_east().run(|rig| {
        let tunnel = tunnelled(rig, EAST, &rig.datagrams(10)[0]);
        let error = tunnel.error(rig.ip(EDGE), IcmpError::TooBig);
        assert_eq!(rig.send_from(WEST, error), RELATED);
    });
}

#[test]
fn nodes_of_two_clusters_are_refused() {
    Plan::plain().v4().run(|rig| {
        let sides = Sides::new([["east", "west/west-1"], ["west", "east/east-1"]]);
        let error = Compiler::new(sides)
            .compile(rig.snapshot().policy())
            .unwrap_err();
        assert!(
            error
                .to_string()
                .contains("`east/east-1` is a node of a second cluster")
        );
    });
}
