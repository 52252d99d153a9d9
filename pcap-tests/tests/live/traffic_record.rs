//! The traffic record through restarts, damage and a full disk, and captures of forwarded packets.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;

use anyhow::Result;
use pcap_tests::live::{Border, EAST, FAMILIES, Testbed, WEST, at, transfer};
use picket_lab::{WAIT_LIMIT, connect, needs, round_trip, wait_for};
use serde_json::Value;

use crate::enforcement::{AUDIT, enforce};
use crate::operator::{Operator, Pair, json_lines, with_pods};
use crate::requests;
use crate::state_dir::with_small_disk;

/// The flows and bytes of one port, with the report that they are from.
fn sums(border: &Border, port: &str) -> Result<([u64; 2], Value)> {
    let report = border.one(&format!("traffic --port {port}"))?;
    let rows = report["rows"].as_array().unwrap();
    let sum = |key| rows.iter().map(|row| row[key].as_u64().unwrap()).sum();
    Ok((["flows", "bytes"].map(sum), report))
}

#[test]
fn the_record_is_exact_across_a_restart_and_survives_damage() -> Result<()> {
    needs!(root);
    let mut border = Border::start(&with_pods("web-\\u001b[2J", &["udp/80", "tcp/80"]))?;
    let _server = border.west.serve(at(WEST, 80))?;
    let socket = border.east.udp(at(EAST, 40_000), at(WEST, 80))?;
    // With its headers, each datagram is a frame of 100 bytes.
    let exchange = || {
        socket
            .send(&[0; 58])
            .and_then(|_| socket.recv(&mut [0; 58]))
    };
    exchange()?;
    border.dropping("policy", || Ok(socket.send_to(b"", at(WEST, 81))?))?;
    assert_eq!(sums(&border, "udp/80")?.0, [1, 200]);
    exchange()?;
    border.daemon.process.terminate()?;
    border.start_again()?;
    exchange()?;
    assert_eq!(sums(&border, "udp/80")?.0, [1, 600]);
    assert_eq!(sums(&border, "udp/81")?.0, [1, 0]);
    for command in ["traffic", "monitor --since 1h", "suggest"] {
        let text = border.command(command)?.finish()?;
        assert!(text.contains("[2J") && !text.contains('\u{1b}'), "{text}");
    }

    let kinds = |events: Vec<Value>| Vec::from_iter(events.iter().map(|it| it["event"].clone()));
    assert_eq!(
        kinds(border.lines("monitor --since 1h --protocol udp")?),
        ["opened", "dropped"]
    );
    assert!(border.lines("monitor --since 2h --until 1h")?.is_empty());
    let follower = border.listen("monitor --since 1h --follow --port udp/81 --count 2 --json")?;
    socket.send_to(b"", at(WEST, 81))?;
    let events = json_lines(&follower.finish()?);
    assert!(events[0]["time"].as_str() < events[1]["time"].as_str());

    // The file changes under the running store, and then while there is none.
    let (path, stream) = (
        border.path("run/traffic.redb"),
        border.east.connect(EAST, at(WEST, 80))?,
    );
    let file = fs::File::options().write(true).open(&path)?;
    file.write_all_at(&vec![1; file.metadata()?.len() as usize - 4096], 4096)?;
    sums(&border, "udp/80")?;
    round_trip(&stream, WAIT_LIMIT)?;
    border.daemon.process.terminate()?;
    fs::write(&path, [&b"redb\x1a\n\xa9\r\n"[..], &[0xff; 9000]].concat())?;
    border.start_again()?;
    exchange()?;
    assert_eq!(sums(&border, "udp/80")?.0[1], 200);
    assert!(border.daemon.process.stderr().contains("traffic.damaged"));
    assert_eq!(border.count("picket_traffic_saved", &[])?, 1);
    transfer(&stream, 10_000)?;

    let capture = border.listen("capture --all --port udp/80 --count 2 --out all.pcapng --json")?;
    transfer(&stream, 100_000)?;
    exchange()?;
    let packets = json_lines(&capture.finish()?);
    let ports = packets
        .iter()
        .map(|it| (it["event"].as_str(), it["source"]["port"].as_u64()));
    let expected = [40_000, 80].map(|port| (Some("forwarded"), Some(port)));
    assert_eq!(Vec::from_iter(ports), expected);
    assert!(fs::metadata(border.path("all.pcapng"))?.len() > 200);
    Ok(())
}

/// The port, verdict, reason and flows of each row.
fn verdicts(border: &Border) -> Result<Vec<String>> {
    let report = border.one("traffic")?;
    let cells =
        |row: &Value| ["port", "verdict", "reason", "flows"].map(|key| row[key].to_string());
    let rows = report["rows"].as_array().unwrap().iter();
    Ok(rows
        .map(|row| cells(row).join(" ").replace('"', ""))
        .collect())
}

#[test]
fn denied_requests_are_counted_once_each_and_kept_as_events() -> Result<()> {
    needs!(root);
    const SECRET: &str = "GET /secret?token=1 HTTP/1.1\r\nHost: api\r\n\r\n";
    let testbed = Testbed::new(&requests::policy())?;
    testbed.add_config(AUDIT)?;
    let mut border = testbed.start()?;
    let _server = border.west.serve(at(WEST, 80))?;
    let is_echoed = |border: &Border, text: &str| -> Result<bool> {
        let mut stream = connect(border.east.netns(), EAST, at(WEST, 80), WAIT_LIMIT)?;
        stream.write_all(text.as_bytes())?;
        Ok(stream.read_exact(&mut vec![0; text.len()]).is_ok())
    };
    let texts = [&SECRET.repeat(2), "\0\0\0\0 is no request\r\n"];
    for text in texts {
        assert!(is_echoed(&border, text)?);
    }
    enforce(&mut border)?;
    for text in texts {
        assert!(!is_echoed(&border, text)?);
    }
    let expected = [
        "tcp/80 allowed null 4",
        "tcp/80 audited request_denied 2",
        "tcp/80 audited unknown_protocol 1",
        "tcp/80 denied request_denied 1",
        "tcp/80 denied unknown_protocol 1",
    ];
    assert_eq!(verdicts(&border)?, expected);

    border.daemon.process.terminate()?;
    border.start_again()?;
    let events = border.lines("monitor --since 1h --event audited,dropped")?;
    let events = events
        .iter()
        .filter(|it| it["request"]["path"] == "/secret");
    let kinds = Vec::from_iter(events.map(|it| &it["event"]));
    assert_eq!(kinds, ["audited", "audited", "dropped"]);
    let text = border.command("monitor --since 1h")?.finish()?;
    assert!(
        text.contains("/secret") && !text.contains("token"),
        "{text}"
    );
    Ok(())
}

#[test]
fn the_packets_of_a_flow_that_a_block_cut_are_no_new_connections() -> Result<()> {
    needs!(root);
    let border = Border::start(&with_pods("web-0", &["tcp/80"]))?;
    let pair = Pair::open(&border, FAMILIES[0], 80)?;
    border.command("block east/shop/web-0")?.finish()?;
    pair.expect_cut(&border, "blocked")?;
    assert_eq!(verdicts(&border)?, ["tcp/80 allowed null 1"]);
    border.east.begin_connecting(EAST, at(WEST, 80))?;
    wait_for("the denial", || {
        verdicts(&border).is_ok_and(|rows| rows.len() == 2 && rows[1].contains("denied blocked"))
    })
}

#[test]
fn a_full_disk_stops_no_traffic_and_loses_no_record() -> Result<()> {
    needs!(root);
    with_small_disk("8m", |border, filler| {
        let _server = border.west.serve(at(WEST, 80))?;
        let _first = border.east.connect(EAST, at(WEST, 80))?;
        assert_eq!(sums(&border, "tcp/80")?.0[0], 1);
        assert!(fs::write(filler, vec![0; 9 << 20]).is_err());
        let _second = border.east.connect(EAST, at(WEST, 80))?;
        let ([flows, _], report) = sums(&border, "tcp/80")?;
        assert!(flows == 2 && report["unsaved"].is_string(), "{report}");
        assert_eq!(border.lines("monitor --since 1h --event opened")?.len(), 2);
        assert_eq!(border.count("picket_traffic_saved", &[])?, 0);
        assert!(
            border.one("status")?["problems"]
                .to_string()
                .contains("traffic record")
        );

        fs::remove_file(filler)?;
        wait_for("the record to be saved", || {
            sums(&border, "tcp/80")
                .is_ok_and(|(sums, report)| sums[0] == 2 && report["unsaved"].is_null())
        })
    })
}
