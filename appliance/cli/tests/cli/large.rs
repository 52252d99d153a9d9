//! Very large inputs, under a cap on memory and processor time.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::{Folder, Run};

/// Runs picket with at most `megabytes` of address space, and two minutes of processor time.
fn capped(folder: &Folder, megabytes: usize, arguments: &str) -> Run {
    let script = format!(
        "ulimit -v {} && ulimit -t 120 && exec \"$0\" {arguments}",
        megabytes * 1000
    );
    let mut command = Command::new("sh");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_picket")]);
    let output = command.current_dir(folder.path()).output().unwrap();
    Run {
        status: output.status.code().expect("picket stays within its caps"),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

#[test]
fn a_bad_toml_file_just_under_the_size_limit_is_refused_within_2_gb() {
    let folder = Folder::with(&[]);
    let check = "check --policy big.toml";
    for (start, repeated, arguments, cause) in [
        (
            "version = 1\n",
            "[[rule]]\naction = 'alow'\n",
            check,
            "big.toml:3: `alow`",
        ),
        (
            "rule = [",
            "{a.b=1},",
            check,
            "big.toml:1: too many keys and values",
        ),
        ("", "[", check, "big.toml:1: too many keys and values"),
        (
            "",
            "[[cluster]]\nname = 'a'\n",
            "export --config big.toml --out out",
            "too many keys and values",
        ),
    ] {
        let text = start.to_owned() + &repeated.repeat((57 << 20) / repeated.len());
        fs::write(folder.path().join("big.toml"), text).unwrap();
        capped(&folder, 2000, arguments).exits(2).warns(cause);
    }
}

#[test]
fn a_long_selector_with_many_rules_costs_in_proportion_to_the_input() {
    let pod = |name: &str, address: &str| {
        json!({"apiVersion": "v1", "kind": "Pod", "status": {"podIP": address},
               "metadata": {"name": name, "labels": {"app": name}}})
    };
    let values = Vec::from_iter((0..2500).map(|n| format!("value-{n}")));
    let rules = Vec::from_iter((1..=5000).map(|port| json!({"ports": [{"port": port}]})));
    let policy = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
        "metadata": {"name": "wide"},
        "spec": {"ingress": rules, "podSelector": {
            "matchExpressions": [{"key": "app", "operator": "In", "values": values}]}}});
    let west = format!("{}\n{policy}", pod("value-2499", "10.2.0.1"));
    let east = pod("web", "10.1.0.1").to_string();
    let folder = Folder::with(&[("east.json", &east), ("west.json", &west)]);

    // A copy of the selector in each rule would take 300 MB.
    let run = |arguments: &str| capped(&folder, 250, arguments).exits(0);
    run("export east=east.json west=west.json --out out");
    let files = fs::read_dir(folder.path().join("out")).unwrap();
    let written: u64 = files.map(|it| it.unwrap().metadata().unwrap().len()).sum();
    assert!(written < 10 * west.len() as u64, "{written} bytes");
    for (port, verdict) in [(5000, "allow"), (5001, "deny")] {
        let answer = run(&format!(
            "explain --policy out 10.1.0.1 10.2.0.1 tcp/{port} --json"
        ));
        assert_eq!(answer.json()["verdict"], verdict);
    }
    run("check --policy out");
    run("diff out out");
    run("matrix --policy out");
}

#[test]
fn the_offline_commands_close_a_cluster_that_is_over_a_limit() {
    let list = |item: fn(usize) -> String| Vec::from_iter((0..300).map(item)).join(",");
    let (names, ports) = (
        list(|n| format!("p{n} = 'tcp/80'")),
        list(|n| format!("'tcp/p{n}'")),
    );
    let policy = format!(
        "version = 1
        cluster = [{{ name = 'east', networks = '10.1.0.0/16' }}, {{ name = 'west' }}]
        endpoint = [{{ cluster = 'west', name = 'db', addresses = '10.2.0.1', ports = {{ {names} }} }}]
        rule = [
          {{ action = 'allow', to = {{ cluster = 'west' }}, ports = [{ports}] }},
          {{ action = 'allow', to = {{ cluster = 'east' }} }},
        ]"
    );
    let folder = Folder::with(&[("p.toml", &policy)]);
    let warning = "cluster west: rules use more than 256 names for tcp/80";
    for (destination, verdict) in [("10.2.0.1", "deny"), ("10.1.0.1", "allow")] {
        let run = folder.run(&format!(
            "explain --policy p.toml 192.0.2.1 {destination} tcp/80 --json"
        ));
        assert_eq!(run.exits(0).warns(warning).json()["verdict"], verdict);
    }
    folder
        .run("check --policy p.toml")
        .exits(1)
        .prints("problem[over-limit]: cluster west");
    folder.run("matrix --policy p.toml").exits(0).warns(warning);
    folder.run("diff p.toml p.toml").exits(0).warns(warning);
}
