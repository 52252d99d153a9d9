//! Changing the policy under traffic.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result};
use pcap_tests::live::{Border, EAST, Testbed, WEST, allowing, at, is_silent, rule};
use picket_lab::{WAIT_LIMIT, connect, needs, wait_for};

#[test]
fn reloads_lose_no_packet() -> Result<()> {
    needs!(root);
    const WINDOW: u64 = 16;
    let border = Border::start(&allowing(&["udp/7"]))?;
    let _server = border.west.serve(at(WEST, 7))?;
    let client = border.east.udp(at(EAST, 0), at(WEST, 7))?;
    let done = AtomicBool::new(false);

    // UDP retries nothing, so a lost datagram shows as a gap or as an answer that never comes.
    let exchange = || -> Result<u64> {
        let mut next = 0_u64;
        while !done.load(Ordering::Relaxed) {
            let numbers = next..next + WINDOW;
            for number in numbers.clone() {
                client.send(&number.to_be_bytes())?;
            }
            for number in numbers {
                let mut answer = [0; 8];
                client
                    .recv(&mut answer)
                    .with_context(|| format!("datagram {number} was lost"))?;
                assert_eq!(u64::from_be_bytes(answer), number);
            }
            next += WINDOW;
        }
        Ok(next)
    };
    let reload = |port| {
        border.counting("picket_packets_total", &[("verdict", "forward")], || {
            border.reload(&allowing(&["udp/7", &format!("tcp/{port}")]))
        })
    };
    let exchanged = thread::scope(|scope| {
        let traffic = scope.spawn(exchange);
        let reloaded = (1..=20).try_for_each(reload);
        done.store(true, Ordering::Relaxed);
        let exchanged = traffic.join().expect("the datagrams came in order")?;
        reloaded.map(|()| exchanged)
    })?;
    assert!(exchanged >= WINDOW);
    assert_eq!(border.count("picket_drops_total", &[])?, 0);
    Ok(())
}

#[test]
fn a_revoked_connection_stops_and_its_neighbour_lives() -> Result<()> {
    needs!(root);
    let back = rule("allow", "west", "east", &["any"]);
    let border = Border::start(&(allowing(&["tcp/80", "tcp/81"]) + &back))?;
    let open = |port| -> Result<_> {
        let listener = border
            .west
            .netns()
            .run(|| TcpListener::bind(at(WEST, port)))?;
        let client = connect(border.east.netns(), EAST, at(WEST, port), WAIT_LIMIT)?;
        Ok((client, listener.accept()?.0))
    };
    let (mut kept, mut revoked) = (open(80)?, open(81)?);

    border.reload(&(allowing(&["tcp/80"]) + &back))?;

    // The server speaks first, and may open connections to the client: that must not revive it.
    border.dropping("revoked", || Ok(revoked.1.write_all(b"x")?))?;
    border.dropping("revoked", || Ok(revoked.0.write_all(b"x")?))?;
    kept.1.write_all(b"x")?;
    kept.0.read_exact(&mut [0])?;
    assert!(is_silent(&revoked.0) && is_silent(&revoked.1));
    Ok(())
}

#[test]
fn a_new_rule_lets_a_waiting_client_in() -> Result<()> {
    needs!(root);
    let border = Border::start(&allowing(&["tcp/80"]))?;
    let _server = border.west.serve(at(WEST, 81))?;
    let attempt = border.dropping("policy", || {
        border.east.begin_connecting(EAST, at(WEST, 81))
    })?;
    border.reload(&allowing(&["tcp/81"]))?;
    wait_for("the client's next SYN to be answered", || {
        attempt.peer_addr().is_ok()
    })
}

/// Checks that port 80 is open and 81 closed, as under the policy that each test starts with.
fn expect_first_policy(border: &Border) -> Result<()> {
    let _servers = (
        border.west.serve(at(WEST, 80))?,
        border.west.serve(at(WEST, 81))?,
    );
    border.east.connect(EAST, at(WEST, 80))?;
    border.expect_closed(&border.east, EAST, at(WEST, 81), "policy")
}

fn expect_refused(border: &Border, damage: impl FnOnce() -> Result<()>) -> Result<()> {
    border.reloading("failure", damage)?;
    border.await_count("picket_policy_last_reload_successful", &[], |flag| {
        flag == 0
    })?;
    border.daemon.get("/readyz")?;
    expect_first_policy(border)
}

#[test]
fn a_broken_empty_or_missing_file_keeps_the_last_good_policy() -> Result<()> {
    needs!(root);
    let (first, second) = (allowing(&["tcp/80"]), allowing(&["tcp/81"]));
    let border = Border::start(&first)?;

    for text in [
        &second.replace("action", "acton"),
        "",
        &second[..second.len() - 5],
    ] {
        expect_refused(&border, || border.write_policy(text))?;
    }
    expect_refused(&border, || Ok(fs::remove_file(border.path("policy"))?))?;
    assert!(border.daemon.process.stderr().contains("acton"));

    border.reload(&second)?;
    border.await_count("picket_policy_last_reload_successful", &[], |flag| {
        flag == 1
    })?;
    let _server = border.west.serve(at(WEST, 81))?;
    border.east.connect(EAST, at(WEST, 81))?;
    Ok(())
}

#[test]
fn a_file_that_is_still_being_written_is_not_applied() -> Result<()> {
    needs!(root);
    let border = Border::start(&allowing(&["tcp/80"]))?;
    let reloads = || border.count("picket_policy_reloads_total", &[("result", "success")]);
    let before = reloads()?;

    // The first half is a valid policy by itself, which would cut every connection.
    let mut file = File::create(border.path("policy"))?;
    file.write_all(allowing(&["tcp/81"]).as_bytes())?;
    wait_for("picket to notice the writer", || {
        border.daemon.process.stderr().contains("open for writing")
    })?;
    expect_first_policy(&border)?;
    assert_eq!(reloads()?, before);

    file.write_all(rule("allow", "east", "west", &["tcp/80"]).as_bytes())?;
    border.reloading("success", || {
        drop(file);
        Ok(())
    })
}

/// Exports a western pod whose NetworkPolicy opens `port`.
fn export(testbed: &Testbed, port: u16, out: &str) -> Result<()> {
    let manifests = format!(
        "apiVersion: v1
kind: Pod
metadata: {{name: web, labels: {{port: p{port}}}}}
status: {{phase: Running, podIP: {WEST}}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{name: web}}
spec: {{podSelector: {{}}, ingress: [{{ports: [{{port: {port}}}]}}]}}
"
    );
    fs::write(testbed.path("west.yaml"), manifests)?;
    fs::write(
        testbed.path("east.yaml"),
        "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}",
    )?;
    testbed
        .spawn_picket(&format!("export east=east.yaml west=west.yaml --out {out}"))?
        .finish()?;
    Ok(())
}

fn file_with(folder: &Path, table: &str) -> Result<PathBuf> {
    let mut paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    let found = paths.find(|path| fs::read_to_string(path).is_ok_and(|text| text.contains(table)));
    found.with_context(|| format!("no exported file has {table}"))
}

#[test]
fn an_export_that_is_cut_short_or_mixed_keeps_the_last_good_policy() -> Result<()> {
    needs!(root);
    let testbed = Testbed::without_policy()?;
    export(&testbed, 80, "policy")?;
    export(&testbed, 81, "other")?;
    let border = testbed.start()?;
    let (policy, other) = (border.path("policy"), border.path("other"));
    let (rules, other_rules) = (
        file_with(&policy, "[[rule]]")?,
        file_with(&other, "[[rule]]")?,
    );

    // Another revision's rules, beside this revision's pods.
    expect_refused(&border, || Ok(fs::copy(&other_rules, &rules).map(drop)?))?;
    // Another revision's index, before its files have come.
    expect_refused(&border, || {
        Ok(fs::copy(other.join("index.toml"), policy.join("index.toml")).map(drop)?)
    })?;
    // All of the other revision, with its rules cut where the rest still parses.
    let text = fs::read_to_string(&other_rules)?;
    fs::write(
        &other_rules,
        &text[..text.find("[[rule]]").context("it has rules")?],
    )?;
    expect_refused(&border, || {
        fs::rename(&policy, border.path("old"))?;
        Ok(fs::rename(&other, &policy)?)
    })?;

    border.reloading("success", || export(&border, 81, "policy"))?;
    let _server = border.west.serve(at(WEST, 81))?;
    border.east.connect(EAST, at(WEST, 81))?;
    Ok(())
}
