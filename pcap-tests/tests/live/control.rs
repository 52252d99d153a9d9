//! The commands that inspect a running box.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use pcap_tests::live::{Border, EAST, FAMILIES, Testbed, WEST, at};
use picket_lab::{needs, wait_for};
use serde_json::{Value, json};

use crate::operator::{Operator, Pair, json_lines, with_pods};

fn border() -> Result<Border> {
    Border::start(&with_pods("web-0", &["tcp/80-89", "udp/7"]))
}

fn send_denied(border: &Border, count: u64) -> Result<()> {
    let (socket, before) = (
        border.east.udp(at(EAST, 0), at(WEST, 8))?,
        border.drops("policy")?,
    );
    (0..count).try_for_each(|_| socket.send(b"denied").map(drop))?;
    border.await_count("picket_drops_total", &[("reason", "policy")], |now| {
        now >= before + count
    })
}

#[test]
fn status_says_what_is_in_force_and_what_was_dropped() -> Result<()> {
    needs!(root);
    let mut border = border()?;
    send_denied(&border, 3)?;
    let status = border.one("status")?;
    assert_eq!(
        (&status["ready"], &status["mode"]),
        (&json!(true), &json!("enforce"))
    );
    assert_eq!(status["policy"]["endpoints"], 2);
    assert_eq!(status["dropped"]["policy"], 3);
    for socket in ["run", "run/control.sock"] {
        let text = border
            .spawn_picket(&format!("status --socket {socket}"))?
            .finish()?;
        assert!(text.contains("3 policy: policy denies"), "{text}");
    }
    let mode = fs::metadata(border.path("run/control.sock"))?
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o660);
    border.daemon.process.terminate()?;
    assert!(border.refusal("status")?.contains("start `picket run`"));
    Ok(())
}

#[test]
fn flows_are_listed_by_pod_and_one_can_be_ended() -> Result<()> {
    needs!(root);
    let border = border()?;
    let open = |family: usize, port| Pair::open(&border, FAMILIES[family], port);
    let (doomed, spared, _six) = (open(0, 80)?, open(0, 81)?, open(1, 80)?);
    for (filter, count) in [
        ("", 3),
        ("east/shop/web-0", 2),
        ("--to west/bank --port tcp/81", 1),
        ("--from west", 0),
        ("fd00:2::/32", 1),
        ("--protocol udp", 0),
    ] {
        assert_eq!(
            border.lines(&format!("flows {filter}"))?.len(),
            count,
            "{filter}"
        );
    }
    let flow = border.one("flows --port tcp/81")?;
    let db =
        json!({"address": WEST, "port": 81, "cluster": "west", "namespace": "bank", "pod": "db-0"});
    assert_eq!(
        (&flow["destination"], &flow["state"]),
        (&db, &json!("established"))
    );
    assert_eq!(flow["rule"]["action"], "allow");

    assert!(border.refusal("flows eats/shop")?.contains("`east/shop`"));
    assert!(border.refusal("flows --kill")?.contains("which flow"));
    assert!(
        border
            .refusal("flows east/shop --kill")?
            .contains("2 flows match")
    );
    border.one(&format!(
        "flows --from {} --kill",
        doomed.client.local_addr()?
    ))?;
    doomed.expect_cut(&border, "killed")?;
    spared.server_sends(1000)?;
    assert_eq!(border.lines("flows east --kill --all")?.len(), 2);
    Ok(())
}

#[test]
fn flows_and_monitor_match_a_workload_and_a_service_as_its_backends_change() -> Result<()> {
    needs!(root);
    let policy = |target: u16| {
        let pods = with_pods("web-0", &["tcp/80-82"]);
        pods.replace(
            "name = \"web-0\"",
            "name = 'web-0'\nworkload = 'Deployment/web'",
        ) + &format!(
            "[[service]]\ncluster = 'west'\nnamespace = 'bank'\nname = 'db'\n\
                 ports = {{ port = 'tcp/5432', backends = '{WEST}:{target}' }}\n"
        )
    };
    let border = Border::start(&policy(80))?;
    let open = |port| Pair::open(&border, FAMILIES[0], port);
    let _pairs = (open(80)?, open(81)?);
    assert_eq!(border.lines("flows --from east/shop/web")?.len(), 2);
    let flow = border.one("flows west/bank/db")?;
    assert_eq!(flow["source"]["workload"], "Deployment/web");
    assert_eq!(flow["destination"]["port"], 80);
    assert!(
        border
            .refusal("monitor east/shop/webb")?
            .contains("`east/shop/web`")
    );
    assert!(
        border
            .refusal("flows --from west/bank/db")?
            .contains("is a Service")
    );

    let monitor = border.listen("monitor west/bank/db --event opened --count 1")?;
    border.reload(&policy(82))?;
    wait_for("the new backend to be matched", || {
        open(81).and_then(|_| open(82)).is_ok() && !monitor.stdout().is_empty()
    })?;
    assert!(monitor.finish()?.contains(":82 (west/bank/db-0)"));
    Ok(())
}

#[test]
fn top_ranks_the_busy_path_first() -> Result<()> {
    needs!(root);
    let border = border()?;
    let [_idle, slow, busy] = [80, 81, 82].map(|port| Pair::open(&border, FAMILIES[0], port));
    let (slow, busy, is_done) = (slow?, busy?, AtomicBool::new(false));
    let top = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed)
                && busy.server_sends(100_000).and(slow.server_sends(1)).is_ok()
            {
                std::hint::spin_loop();
            }
        });
        let top = border.one("top --seconds 2");
        is_done.store(true, Relaxed);
        top
    })?;
    let paths = top["paths"].as_array().context("no paths")?;
    let ports: Vec<_> = paths
        .iter()
        .map(|path| &path["destination"]["port"])
        .collect();
    assert_eq!(ports, [82, 81]);
    assert_eq!(top["rules"][0]["hits"], 3);
    Ok(())
}

#[test]
fn monitor_shows_verdicts_and_names_stay_text() -> Result<()> {
    needs!(root);
    let border = Border::start(&with_pods(r#"web\u001b[2J\n\"0"#, &["tcp/80"]))?;
    let json = border.listen("monitor east/shop --json --count 3")?;
    let text = border.listen("monitor --event dropped --port udp/8 --count 1")?;
    let pair = Pair::open(&border, FAMILIES[0], 80)?;
    send_denied(&border, 1)?;
    let text = text.finish()?;
    border.reload(&with_pods("web-1", &["tcp/80"]))?;
    pair.expect_cut(&border, "owner_changed")?;

    let events = json_lines(&json.finish()?);
    let of = |kind: &str| events.iter().find(|event| event["event"] == kind).cloned();
    let (opened, dropped) = (
        of("opened").context("opened")?,
        of("dropped").context("dropped")?,
    );
    assert_eq!(opened["source"]["pod"], "web\x1b[2J\n\"0");
    assert_eq!(opened["rule"]["kind"], "rule");
    assert_eq!(
        (&dropped["reason"], &dropped["rule"]["kind"]),
        (&json!("policy"), &json!("default"))
    );
    assert!(
        text.contains(r"east/shop/web\u{1b}[2J\n") && text.lines().count() == 1,
        "{text}"
    );
    Ok(())
}

#[test]
fn a_capture_holds_each_dropped_packet_with_its_reason() -> Result<()> {
    needs!(root, "tcpdump");
    let border = border()?;
    let capture = border.listen("capture --port udp/8 --count 2 --out drops.pcapng")?;
    let _allowed = Pair::open(&border, FAMILIES[0], 80)?;
    send_denied(&border, 2)?;
    capture.finish()?;
    let path = border.path("drops.pcapng");
    let mut tcpdump = Command::new("tcpdump");
    tcpdump.args(["-nr", "-"]).stdin(fs::File::open(&path)?);
    let listing = border.wire.border.spawn(&mut tcpdump)?.finish()?;
    assert_eq!(
        listing.matches("> 10.2.0.20.8: UDP, length 6").count(),
        2,
        "{listing}"
    );
    let text = String::from_utf8_lossy(&fs::read(&path)?).into_owned();
    assert_eq!(
        text.matches("dropped policy: by the default of stage filter")
            .count(),
        2
    );
    Ok(())
}

#[test]
fn bad_and_stuck_clients_harm_nobody() -> Result<()> {
    needs!(root);
    let mut border = border()?;
    let long = vec![b' '; (16 << 10) + 1];
    for (request, words) in [
        (&b"\xff\xfe\n"[..], "not a request"),
        (b"{\"version\":2,\"command\":\"status\"}\n", "version 1"),
        (b"{\"version\":1,\"command\":\"dance\"}\n", "dance"),
        (
            b"{\"version\":1,\"command\":\"kill\",\"filter\":{\"form\":\"east\"}}\n",
            "form",
        ),
        (&long, "at most"),
    ] {
        let answer = json_lines(&io::read_to_string(border.send(request)?)?);
        let error = answer[0]["error"].as_str().unwrap_or_default();
        assert!(error.contains(words), "{answer:?}");
    }

    let monitor = b"{\"version\":1,\"command\":\"monitor\"}\n";
    let mut stuck = (0..16)
        .map(|_| border.send(monitor))
        .collect::<Result<Vec<_>>>()?;
    for stream in &mut stuck {
        io::Read::read_exact(stream, &mut [0; 1])?;
    }
    let _silent = (0..100)
        .map(|_| border.send(b"{"))
        .collect::<Result<Vec<_>>>()?;
    for _ in 0..20 {
        send_denied(&border, 100)?;
    }
    assert!(border.refusal("monitor")?.contains("the limit"));
    Pair::open(&border, FAMILIES[0], 80)?.server_sends(200_000)?;
    assert_eq!(border.lines("flows --port tcp/80")?.len(), 1);
    assert!(border.daemon.process.terminate()?.success());
    Ok(())
}

#[test]
fn the_flow_log_names_pods_counts_its_losses_and_is_reopened() -> Result<()> {
    needs!(root);
    let testbed = Testbed::new(&with_pods("web-0", &["tcp/80-81"]))?;
    testbed.add_config("[flow_log]\npath = 'flows.log'\nlines_per_second = 5")?;
    let mut border = testbed.start()?;
    let path = border.path("flows.log");
    let read = || json_lines(&fs::read_to_string(&path).unwrap_or_default());
    let await_event = |kind: &str| -> Result<Value> {
        let find = || read().into_iter().find(|line| line["event"] == kind);
        wait_for(kind, || find().is_some())?;
        find().context("it was there")
    };

    send_denied(&border, 100)?;
    let pair = Pair::open(&border, FAMILIES[0], 80)?;
    let opened = await_event("opened")?;
    assert_eq!(
        (&opened["source"]["namespace"], &opened["source"]["pod"]),
        (&json!("shop"), &json!("web-0"))
    );
    assert!(
        opened["rule"]["origin"]
            .as_str()
            .is_some_and(|origin| origin.starts_with("policy:"))
    );
    await_event("lost")?;
    wait_for("every drop to be written or told of", || {
        let drops = border.count("picket_drops_total", &[]).unwrap_or_default();
        let lines = read().into_iter().filter(|line| line["event"] != "opened");
        lines
            .map(|line| line["count"].as_u64().unwrap_or(1))
            .sum::<u64>()
            == drops
    })?;
    assert!(border.count("picket_flow_log_lost_total", &[("reason", "rate_limit")])? > 0);

    fs::rename(&path, border.path("flows.log.1"))?;
    border.daemon.process.signal(Signal::SIGHUP)?;
    wait_for("a new log", || path.exists())?;
    pair.server_sends(5000)?;
    border.one("flows --port tcp/80 --kill")?;
    let closed = await_event("closed")?;
    assert_eq!(closed["reason"], "killed");
    assert!(closed["destination_bytes"].as_u64() > Some(5000));
    Ok(())
}

#[test]
fn a_flow_log_that_cannot_be_written_stops_no_traffic() -> Result<()> {
    needs!(root);
    let testbed = Testbed::new(&with_pods("web-0", &["tcp/80"]))?;
    testbed.add_config("[flow_log]\npath = '/dev/full'")?;
    let border = testbed.start()?;
    let lost = [("reason", "write_error")];
    let open = || Pair::open(&border, FAMILIES[0], 80);
    let mut pair = border.counting("picket_flow_log_lost_total", &lost, open)?;
    pair.client.write_all(b"still here")?;
    pair.server_sends(200_000)
}
