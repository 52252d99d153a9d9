//! What passes and what does not.

use std::io::ErrorKind;
use std::net::{IpAddr, UdpSocket};

use anyhow::Result;
use pcap_tests::live::{
    Border, CLUSTERS, EAST, FAMILIES, Testbed, WEST, allowing, at, is_silent, rule, transfer,
};
use picket_lab::{WAIT_LIMIT, connect, needs};

fn twenty_megabytes_arrive_whole(workers: usize, (east, west): (IpAddr, IpAddr)) -> Result<()> {
    const LENGTH: usize = 20_000_000;
    let testbed = Testbed::new(&allowing(&["tcp/80"]))?;
    testbed.set_workers(workers)?;
    let border = testbed.start()?;
    let _server = border.west.serve(at(west, 80))?;

    transfer(&border.east.connect(east, at(west, 80))?, LENGTH)?;

    for port in ["eth1", "eth2"] {
        let labels = [("port", port), ("verdict", "forward")];
        border.await_count("picket_bytes_total", &labels, |bytes| bytes > LENGTH as u64)?;
    }
    assert_eq!(border.count("picket_drops_total", &[])?, 0);
    Ok(())
}

#[test]
fn twenty_megabytes_arrive_whole_through_one_worker() -> Result<()> {
    needs!(root);
    twenty_megabytes_arrive_whole(1, FAMILIES[0])
}

#[test]
fn twenty_megabytes_arrive_whole_through_two_workers() -> Result<()> {
    needs!(root);
    twenty_megabytes_arrive_whole(2, FAMILIES[0])
}

#[test]
fn twenty_megabytes_arrive_whole_over_ipv6() -> Result<()> {
    needs!(root);
    twenty_megabytes_arrive_whole(2, FAMILIES[1])
}

#[test]
fn connections_work_on_every_queue_whatever_the_number_of_workers() -> Result<()> {
    needs!(root);
    for workers in [1, 2, 3] {
        let testbed = Testbed::new(&allowing(&["tcp/80"]))?;
        testbed.set_workers(workers)?;
        let border = testbed.start()?;
        let _server = border.west.serve(at(WEST, 80))?;
        // Each direction picks one of four queues by a hash, so these meet all sixteen pairs.
        for _ in 0..200 {
            border.east.connect(EAST, at(WEST, 80))?;
        }
        border.await_count("picket_handoffs_total", &[], |count| {
            (count > 0) == (workers > 1)
        })?;
        assert_eq!(border.count("picket_drops_total", &[])?, 0);
    }
    Ok(())
}

#[test]
fn a_closed_port_and_the_reverse_direction_stay_closed() -> Result<()> {
    needs!(root);
    let border = Border::start(&allowing(&["tcp/80"]))?;
    for (east, west) in FAMILIES {
        let _servers = (
            border.west.serve(at(west, 80))?,
            border.west.serve(at(west, 81))?,
            border.east.serve(at(east, 80))?,
        );
        let _open = border.east.connect(east, at(west, 80))?;
        border.expect_closed(&border.east, east, at(west, 81), "policy")?;
        border.expect_closed(&border.west, west, at(east, 80), "policy")?;
    }
    Ok(())
}

#[test]
fn udp_comes_back_only_as_a_reply() -> Result<()> {
    needs!(root);
    let border = Border::start(&allowing(&["udp/53"]))?;
    for (east, west) in FAMILIES {
        let client = border.east.udp(at(east, 5000), at(west, 53))?;
        let server = border.west.udp(at(west, 53), at(east, 5000))?;
        let mut buffer = [0; 16];

        border.dropping("policy", || Ok(server.send(b"unasked")?))?;
        client.send(b"question")?;
        let length = server.recv(&mut buffer)?;
        assert_eq!(&buffer[..length], b"question");
        server.send(b"answer")?;
        let length = client.recv(&mut buffer)?;
        assert_eq!(&buffer[..length], b"answer");
    }
    Ok(())
}

#[test]
fn a_source_from_behind_the_other_port_is_dropped_as_spoofed() -> Result<()> {
    needs!(root);
    let policy = allowing(&["any"]) + &rule("allow", "west", "west", &["any"]);
    let border = Border::start(&policy)?;
    for ((_, west), forged) in FAMILIES.into_iter().zip(["10.2.0.99", "fd00:2::99"]) {
        let forged = forged.parse()?;
        border.east.add_address(forged)?;
        let _server = border.west.serve(at(west, 80))?;
        border.expect_closed(&border.east, forged, at(west, 80), "spoofed")?;
    }
    Ok(())
}

#[test]
fn a_rejected_client_is_told_at_once() -> Result<()> {
    needs!(root);
    let border =
        Border::start(&(allowing(&["tcp/80"]) + &rule("reject", "east", "west", &["any"])))?;
    for (east, west) in FAMILIES {
        // With a server listening, only the box can be the one that refuses.
        let _server = border.west.serve(at(west, 81))?;
        let refusal = connect(border.east.netns(), east, at(west, 81), WAIT_LIMIT).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);

        let client = border.east.udp(at(east, 0), at(west, 81))?;
        client.send(b"hello")?;
        let refusal = client.recv(&mut [0; 16]).unwrap_err();
        assert_ne!(refusal.kind(), ErrorKind::WouldBlock, "no ICMP error came");
    }
    Ok(())
}

#[test]
fn no_frame_reaches_the_boxs_own_stack() -> Result<()> {
    needs!(root);
    let border = Border::start(&format!("{CLUSTERS}\n[[rule]]\naction = 'allow'\n"))?;
    let own = border.wire.border.run(|| UdpSocket::bind("0.0.0.0:9"))?;

    let sender = border.east.netns().run(|| UdpSocket::bind(at(EAST, 0)))?;
    sender.set_broadcast(true)?;
    border.counting("picket_packets_total", &[("verdict", "drop")], || {
        Ok(sender.send_to(b"everyone", "255.255.255.255:9")?)
    })?;
    assert!(is_silent(&own));
    Ok(())
}
