//! Flows and policy that outlive the daemon. Mid-stream pickup is off and the server sends first,
//! so only a flow that was kept can carry a connection.

use std::fs;

use anyhow::Result;
use pcap_tests::live::{Border, EAST, FAMILIES, Testbed, WEST, allowing, at, is_silent, rule};
use picket_lab::{needs, wait_for};

use crate::operator::{Operator, Pair};

fn border() -> Result<Border> {
    let testbed = Testbed::new(&allowing(&["tcp/1000-1999", "udp/7"]))?;
    testbed.add_config("[tcp]\npickup = false\n[flows]\nmax = 40000")?;
    testbed.start()
}

/// Enough connections, in both families, to reach every worker.
fn pairs(border: &Border) -> Result<Vec<Pair>> {
    let open = |n: u16| Pair::open(border, FAMILIES[usize::from(n % 2)], 1000 + n);
    (0..12).map(open).collect()
}

fn all_work(border: &Border, pairs: &[Pair]) -> Result<()> {
    pairs
        .iter()
        .try_for_each(|pair| pair.server_sends(200_000))?;
    for reason in ["no_flow", "tcp_window", "tcp_state", "one_way"] {
        assert_eq!(border.drops(reason)?, 0, "{reason}");
    }
    Ok(())
}

/// Waits until the file holds `count` established TCP flows.
fn await_saved(border: &Border, count: usize) -> Result<()> {
    let is_established = |cell: &&[u8]| matches!(cell, [4 | 6, 6, _, _, 1, ..]);
    wait_for("the flows to be saved", || {
        let bytes = fs::read(border.path("run/flows")).unwrap_or_default();
        bytes.chunks(128).filter(is_established).count() == count
    })
}

#[test]
fn after_a_restart_the_server_can_send_200_kb_first() -> Result<()> {
    needs!(root);
    let mut border = border()?;
    let pairs = pairs(&border)?;
    // The windows grow far past the largest unscaled value.
    pairs[0].server_sends(4_000_000)?;
    border.daemon.process.terminate()?;
    border.start_again()?;
    assert_eq!(border.count("picket_flows", &[])?, 12);
    all_work(&border, &pairs)
}

#[test]
fn nothing_is_forwarded_before_the_policy_is_loaded() -> Result<()> {
    needs!(root);
    let mut border = border()?;
    let client = border.east.udp(at(EAST, 5000), at(WEST, 7))?;
    let server = border.west.udp(at(WEST, 7), at(EAST, 5000))?;
    client.send(b"before")?;
    server.recv(&mut [0; 16])?;
    border.daemon.process.terminate()?;

    let writer = fs::File::options()
        .append(true)
        .open(border.path("policy"))?;
    let daemon = border.command("run")?;
    wait_for("it to wait", || {
        daemon.stderr().contains("open for writing")
    })?;
    let port = &border.wire.east_port;
    let before = port.received()?;
    wait_for("the port to have taken a hundred frames", || {
        client.send(b"early").is_ok() && port.received().is_ok_and(|now| now > before + 100)
    })?;
    assert!(is_silent(&server));

    drop(writer);
    wait_for("the flow to work backwards", || {
        server.send(b"reply").is_ok() && !is_silent(&client)
    })
}

#[test]
fn flows_survive_other_core_counts_and_reordered_ports() -> Result<()> {
    needs!(root);
    let mut border = border()?;
    let pairs = pairs(&border)?;
    for (workers, is_swapped) in [(3, true), (1, false)] {
        border.daemon.process.terminate()?;
        border.set_workers(workers)?;
        border.add_config("[tcp]\npickup = false\n[flows]\nmax = 1000")?;
        if is_swapped {
            let [east, west] = ["eth1\"\ncluster = \"east", "eth2\"\ncluster = \"west"];
            border.edit_config(|text| {
                text.replace(east, "@")
                    .replace(west, east)
                    .replace('@', west)
            })?;
        }
        border.start_again()?;
        let first = &border.one("status")?["ports"][0]["interface"];
        assert_eq!(first, if is_swapped { "eth2" } else { "eth1" });
        all_work(&border, &pairs)?;
    }
    Ok(())
}

#[test]
fn flows_survive_kill_9_and_further_crashes_during_start() -> Result<()> {
    needs!(root);
    let mut border = border()?;
    let pairs = pairs(&border)?;
    await_saved(&border, pairs.len())?;
    // What was saved is now far behind the sequence numbers.
    pairs[0].server_sends(4_000_000)?;
    border.daemon.process.kill()?;
    for stage in ["loaded", "saved flows read", "ready"] {
        let mut daemon = border.command("run")?;
        wait_for(stage, || daemon.stderr().contains(stage))?;
        daemon.kill()?;
    }
    border.start_again()?;
    all_work(&border, &pairs)
}

#[test]
fn flows_survive_a_rebind() -> Result<()> {
    needs!(root, "ethtool");
    let mut border = border()?;
    border.daemon.process.terminate()?;
    border.wire.east.netns().exec("ethtool -L eth0 tx 1")?;
    border.wire.border.exec("ethtool -L eth1 rx 1")?;
    border.start_again()?;
    let pairs = pairs(&border)?;
    border.wire.border.exec("ethtool -L eth1 rx 4")?;
    wait_for("the new queues to be served", || {
        let queues = border.count("picket_port_queues", &[("port", "eth1")]);
        queues.is_ok_and(|queues| queues == 4) && border.daemon.get("/readyz").is_ok()
    })?;
    all_work(&border, &pairs)
}

#[test]
fn more_flows_than_a_ring_holds_are_saved_and_listed() -> Result<()> {
    needs!(root);
    const COUNT: u64 = 20_000;
    let testbed = Testbed::new(&allowing(&["udp"]))?;
    testbed.add_config("[timeouts]\nudp_unanswered = '1h'")?;
    let mut border = testbed.start()?;
    let socket = border.east.udp(at(EAST, 0), at(WEST, 1))?;
    wait_for("every flow to be open", || {
        (1..=COUNT as u16).for_each(|port| drop(socket.send_to(b"x", at(WEST, port))));
        border
            .count("picket_flows", &[])
            .is_ok_and(|flows| flows == COUNT)
    })?;
    border.daemon.process.terminate()?;
    border.start_again()?;
    assert_eq!(border.lines("flows")?.len() as u64, COUNT);
    Ok(())
}

#[test]
fn kept_flows_meet_the_new_policy_and_ended_ones_stay_ended() -> Result<()> {
    needs!(root);
    let mut border = border()?;
    let pairs = pairs(&border)?;
    border.one("flows --port tcp/1001 --kill")?;
    border.daemon.process.terminate()?;
    let backwards = rule("allow", "west", "east", &["tcp"]);
    border.write_policy(&(allowing(&["tcp/1001-1999"]) + &backwards))?;
    border.start_again()?;
    pairs[0].expect_cut(&border, "revoked")?;
    pairs[1].expect_cut(&border, "killed")?;
    all_work(&border, &pairs[2..])
}

#[test]
fn a_damaged_file_means_a_warning_and_an_empty_table() -> Result<()> {
    needs!(root);
    let mut border = border()?;
    let pair = Pair::open(&border, FAMILIES[0], 1000)?;
    border.daemon.process.terminate()?;
    let mut bytes = fs::read(border.path("run/flows"))?;
    bytes[700] ^= 1;
    fs::write(border.path("run/flows"), bytes)?;
    border.start_again()?;
    let log = border.daemon.process.stderr();
    assert!(
        log.contains("warning: starting with an empty table"),
        "{log}"
    );
    pair.expect_cut(&border, "no_flow")?;
    let _new = Pair::open(&border, FAMILIES[0], 1001)?;
    await_saved(&border, 1)
}

#[test]
fn a_start_with_a_broken_policy_enforces_the_last_good_one_and_says_so() -> Result<()> {
    needs!(root);
    let mut border = Border::start(&allowing(&["tcp/79"]))?;
    border.reload(&allowing(&["tcp/80"]))?;
    border.daemon.process.terminate()?;
    border.write_policy("version = 1\n[[rule]]\nacton = 'allow'\n")?;
    border.start_again()?;

    Pair::open(&border, FAMILIES[0], 80)?;
    border.expect_closed(&border.east, EAST, at(WEST, 79), "policy")?;
    assert!(border.daemon.process.stderr().contains("last good policy"));
    assert_eq!(
        border.count("picket_policy_last_reload_successful", &[])?,
        0
    );
    let status = border.command("status")?.finish()?;
    assert!(
        status.contains("REFUSED") && status.contains("acton"),
        "{status}"
    );

    border.reload(&allowing(&["tcp/81"]))?;
    assert!(border.one("status")?["policy"]["refused"].is_null());
    Ok(())
}
