//! The steps of `docs/least-privilege.md`: audit, traffic, suggest, plan and enforce.

use std::fs;
use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener};

use anyhow::Result;
use pcap_tests::live::{Border, EAST, Testbed, WEST, at, transfer};
use picket_lab::{WAIT_LIMIT, accept_one, connect, needs, round_trip};
use serde_json::{Value, json};

use crate::enforcement::{AUDIT, enforce};
use crate::operator::Operator;

const LAB: &str = "10.1.0.11";
const SERVICE: &str = "10.96.0.1";
const EXPORT: &str = "export --config clusters.toml east=east.yaml west=west.yaml";

fn pod(name: &str, address: impl std::fmt::Display) -> String {
    format!(
        "---\napiVersion: v1\nkind: Pod\nstatus: {{podIP: {address}}}\nmetadata: {{name: {name}-0, \
         labels: {{app: {name}}}, ownerReferences: [{{apiVersion: apps/v1, kind: StatefulSet, \
         name: {name}, controller: true}}]}}\n"
    )
}

/// The rows of `picket traffic`, without their times and bytes.
fn rows(border: &Border, arguments: &str) -> Result<Vec<String>> {
    let report = border.one(&format!("traffic {arguments}"))?;
    assert_eq!(report["missed"], json!({ "crossed": null, "denied": null }));
    let describe = |row: &Value| {
        let ends = [&row["source"]["name"], &row["destination"]["name"]];
        let cells = ends
            .into_iter()
            .chain(["port", "verdict", "flows", "open"].map(|key| &row[key]));
        Vec::from_iter(cells.map(Value::to_string))
            .join(" ")
            .replace('"', "")
    };
    Ok(report["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(describe)
        .collect())
}

#[test]
fn what_crossed_in_audit_mode_still_crosses_and_nothing_else_does() -> Result<()> {
    needs!(root);
    let (lab, service): (IpAddr, IpAddr) = (LAB.parse()?, SERVICE.parse()?);
    let testbed = Testbed::without_policy()?;
    testbed.east.add_address(lab)?;
    testbed.west.add_address(service)?;
    let west = pod("db", WEST)
        + &format!(
            "---\napiVersion: v1\nkind: Service\nmetadata: {{name: api}}\nspec: {{clusterIP: \
             {SERVICE}, selector: {{app: db}}, ports: [{{port: 443, targetPort: 8443}}]}}\n"
        );
    fs::write(testbed.path("west.yaml"), west)?;
    fs::write(
        testbed.path("east.yaml"),
        pod("web", EAST) + &pod("lab", LAB),
    )?;
    fs::write(testbed.path("clusters.toml"), "border = 'border.toml'")?;
    let no_telnet =
        "default = 'allow'\n[[rule]]\nname = 'no telnet'\naction = 'deny'\nports = 'tcp/23'";
    fs::write(testbed.path("border.toml"), no_telnet)?;
    testbed
        .spawn_picket(&format!("{EXPORT} --out policy"))?
        .finish()?;
    let ports = [22, 23, 53, 5432, 8080].map(|port| at(WEST, port));
    let addresses = ports.into_iter().chain([at(service, 443)]);
    let _servers = Vec::from_iter(addresses.map(|it| testbed.west.serve(it).unwrap()));

    // One connection is older than the box's table, and its server speaks first.
    testbed.add_config(AUDIT)?;
    let mut border = testbed.start()?;
    let listener = (border.west.netns()).run(|| TcpListener::bind(at(WEST, 6379)))?;
    let mut old_client = connect(border.east.netns(), EAST, at(WEST, 6379), WAIT_LIMIT)?;
    let mut old_server = accept_one(listener)?;
    border.daemon.process.terminate()?;
    for file in ["run/flows", "run/traffic.redb"] {
        fs::remove_file(border.path(file))?;
    }
    border.start_again()?;
    let mut old_connection_works = || -> Result<()> {
        old_server.write_all(b"a")?;
        old_client.read_exact(&mut [0])?;
        old_client.write_all(b"b")?;
        Ok(old_server.read_exact(&mut [0])?)
    };
    old_connection_works()?;

    let database = border.east.connect(EAST, at(WEST, 5432))?;
    transfer(&database, 100_000)?;
    let api = [(); 3].map(|()| border.east.connect(EAST, at(service, 443)).unwrap());
    border.east.exchange_datagram(EAST, at(WEST, 53), 100)?;
    let telnet = border.east.connect(EAST, at(WEST, 23))?;
    for port in 10..=22 {
        let probe = connect(border.east.netns(), lab, at(WEST, port), WAIT_LIMIT);
        assert_eq!(probe.is_ok(), port == 22);
    }

    let expected = [
        "StatefulSet/web StatefulSet/db tcp/23 audited 1 1",
        "StatefulSet/web StatefulSet/db tcp/5432 allowed 1 1",
        "StatefulSet/web StatefulSet/db tcp/6379 allowed 1 1",
        "StatefulSet/web StatefulSet/db udp/53 allowed 1 0",
        "StatefulSet/web api tcp/443 allowed 3 3",
    ];
    assert_eq!(rows(&border, "east/default/web")?, expected);
    assert_eq!(
        rows(&border, &format!("--from {EAST} --since 1h"))?,
        expected
    );
    let table = border.command("traffic")?.finish()?;
    assert!(table.contains("border.toml, rule no telnet"), "{table}");
    assert!(table.contains("12 of tcp/10-21"), "{table}");
    let page = border.command("traffic --html")?.finish()?;
    assert!(page.contains("west/default/Service/api"));
    assert!((border.refusal("traffic east/default/wbe")?).contains("east/default/web"));

    let policies = border
        .command("suggest --as network-policy --cluster west")?
        .finish()?;
    assert!(
        policies.contains("port: 8443") && !policies.contains("port: 22"),
        "{policies}"
    );
    let suggested = border.command("suggest --as border")?.finish()?;
    assert!(
        !suggested.contains("10.") && suggested.contains("a scan"),
        "{suggested}"
    );
    fs::write(border.path("border.toml"), suggested)?;
    border
        .spawn_picket(&format!("{EXPORT} --out next"))?
        .finish()?;
    let mut plan = border.command("plan next --json")?;
    assert_eq!(plan.wait()?.code(), Some(1));
    let plan: Value = serde_json::from_str(&plan.stdout())?;
    let cut = plan["cut"].as_array().unwrap().iter();
    let cut = Vec::from_iter(cut.filter(|flow| flow["source"]["address"] != LAB));
    assert!(
        matches!(cut[..], [flow] if flow["destination"]["port"] == 23),
        "{cut:?}"
    );

    let export = || {
        border
            .spawn_picket(&format!("{EXPORT} --out policy"))?
            .finish()
            .map(drop)
    };
    border.reloading("success", export)?;
    enforce(&mut border)?;
    old_connection_works()?;
    (api.iter().chain([&database])).try_for_each(|it| round_trip(it, WAIT_LIMIT))?;
    border.east.connect(EAST, at(WEST, 5432))?;
    border.east.connect(EAST, at(service, 443))?;
    border.east.exchange_datagram(EAST, at(WEST, 53), 100)?;
    border.dropping("revoked", || Ok((&telnet).write_all(b"root")?))?;
    for (from, port) in [(EAST, 8080), (lab, 22), (lab, 5432)] {
        border.expect_closed(&border.east, from, at(WEST, port), "policy")?;
    }
    let denials = border.lines("monitor --since 10m --event dropped --port tcp/8080")?;
    assert_eq!(denials[0]["rule"]["stage"], "border");
    Ok(())
}
