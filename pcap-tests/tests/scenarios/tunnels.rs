use pcap_tests::frames::{arp, tagged};

use crate::prelude::*;

fn tunnels() -> Plan {
    Plan::default().encaps(&Encap::TUNNELS)
}

fn between(rig: &Rig, ends: [Host; 2], inner: &Ip) -> Vec<u8> {
    (rig.variant.encap).frame(inner, ends.map(|host| rig.ip(host)))
}

#[test]
fn plain_request_and_tunnelled_reply_are_one_flow() {
    tunnels().run(|rig| {
        let [syn, syn_ack, ack] = rig.connection().handshake().map(Ip::from);
        assert_eq!(rig.send_frame(EAST, syn.frame()), NEW);
        assert_eq!(rig.send(syn_ack), TRACKED);
        assert_eq!(rig.send_frame(EAST, ack.frame()), TRACKED);
        assert_eq!(rig.flows(), 1);
        assert_eq!(rig.count(|counters| &counters.tunnelled_packets), 1);
    });
}

#[test]
fn tunnel_may_be_of_the_other_family_and_in_a_vlan() {
    tunnels().run(|rig| {
        let nodes = [EAST_NODE, WEST_NODE].map(|node| node.address(!rig.variant.is_v6));
        let [request, reply] = rig.datagrams(10);
        let frame = rig.variant.encap.frame(&request, nodes);
        assert_eq!(rig.send_frame(EAST, tagged(&frame, &[7])), NEW);
        rig.drops(&reply, DropReason::Policy);
        assert_eq!(rig.send_frame(WEST, tagged(&reply.frame(), &[7])), TRACKED);
    });
}

#[test]
fn rule_between_nodes_does_not_cover_the_pods_inside() {
    let nodes = "[[rule]]\naction = 'allow'\nfrom = { kind = 'node' }\nto = { kind = 'node' }";
    tunnels().with(nodes).run(|rig| {
        rig.drops(
            Ip::udp(rig.at(BATCH, 1), rig.at(DB, 443), 10),
            DropReason::Policy,
        );
    });
}

#[test]
fn only_a_node_may_send_a_tunnel_to_a_node() {
    tunnels().with(ALLOW_ALL).run(|rig| {
        let [inner, _] = rig.datagrams(10);
        for sender in [BATCH, EAST_ROUTER, OUTSIDER] {
            let frame = between(rig, [sender, WEST_NODE], &inner);
            assert_eq!(rig.send_frame(EAST, frame), Drop(DropReason::TunnelSource));
        }
        // Nor may a pod reach the far node from inside its own node's tunnel, or in fragments.
        let own = (rig.variant.encap).tunnel(&inner, [rig.ip(BATCH), rig.ip(WEST_NODE)]);
        rig.drops(&own, DropReason::TunnelSource);
        let verdicts = rig.verdicts(own.fragments(1, 32));
        assert_eq!(verdicts[0], Some(Drop(DropReason::TunnelSource)));
    });
}

#[test]
fn tunnel_to_anything_else_is_ordinary_traffic() {
    tunnels().run(|rig| {
        let frame = between(rig, [WEB, DB], &rig.datagrams(10)[0]);
        assert_eq!(
            rig.send_frame(EAST, frame.clone()),
            Drop(DropReason::Policy)
        );
        rig.append(ALLOW_ALL);
        assert_eq!(rig.send_frame(EAST, frame), NEW);
        assert_eq!(rig.count(|counters| &counters.tunnelled_packets), 0);
    });
}

#[test]
fn spoofing_is_checked_outside_and_inside() {
    tunnels().with(ALLOW_ALL).run(|rig| {
        let [request, reply] = rig.datagrams(10);
        let outside = between(rig, [EAST_NODE, WEST_NODE], &reply);
        assert!(!rig.send_frame(WEST, outside).forwards());
        assert_eq!(rig.send_from(WEST, request), Drop(DropReason::Spoofed));
    });
}

#[test]
fn ports_are_settings() {
    let plan = Plan::plain().settings(|settings| settings.tunnels.vxlan_ports = vec![9999]);
    plan.run(|rig| {
        let mut tunnel = Encap::Vxlan.tunnel(&rig.datagrams(10)[0], rig.nodes(EAST));
        rig.drops(&tunnel, DropReason::Policy);
        tunnel.payload[2..4].copy_from_slice(&9999u16.to_be_bytes());
        assert_eq!(rig.send(tunnel), NEW);
    });
}

#[test]
fn tunnels_nest_two_deep() {
    tunnels().run(|rig| {
        let wrap = |inner: &Ip| rig.variant.encap.tunnel(inner, rig.nodes(EAST));
        let once = wrap(&rig.datagrams(10)[0]);
        let twice = wrap(&once);
        assert_eq!(rig.send(once), NEW);
        rig.drops(twice, DropReason::TooDeep);
    });
}

#[test]
fn arp_passes_inside_a_tunnel_even_one_to_a_group() {
    Plan::plain().run(|rig| {
        let group = if rig.variant.is_v6 {
            "ff05::1"
        } else {
            "239.1.1.1"
        };
        let question = arp([10, 1, 0, 5].into(), [10, 2, 0, 20].into());
        for encap in [Encap::Vxlan, Encap::Geneve] {
            for to in [rig.ip(WEST_NODE), group.parse().unwrap()] {
                let tunnel = encap.tunnel_frame(&question, [rig.ip(EAST_NODE), to]);
                assert_eq!(rig.send_from(EAST, tunnel), CONTROL);
            }
        }
    });
}

#[test]
fn too_big_about_the_tunnel_itself_passes_unless_a_pod_sends_it() {
    Plan::plain().run(|rig| {
        for encap in Encap::TUNNELS {
            let tunnel = encap.tunnel(&rig.datagrams(10)[0], rig.nodes(EAST));
            let [router, pod] =
                [WEST_ROUTER, DB].map(|by| tunnel.error(rig.ip(by), IcmpError::TooBig));
            assert_eq!(rig.send(router), RELATED);
            rig.drops(pod, DropReason::NoFlow);
        }
    });
}
