//! `picket history`, and rollbacks to a revision or of one cluster.

use std::fs;
use std::path::Path;

use anyhow::Result;
use pcap_tests::live::{Border, CLUSTERS, EAST, FAMILIES, Testbed, WEST, allowing, at, rule};
use picket_lab::needs;
use serde_json::{Value, json};

use crate::operator::{Operator, Pair};

/// West admits `port` from east. East has a rule of its own for each of `east_denies`.
fn policy(port: u16, east_denies: &[&str]) -> String {
    let named =
        |name: &&str| rule("deny", "west", "east", &["udp"]) + &format!("name = \"{name}\"\n");
    let west = rule("allow", "east", "west", &[&format!("tcp/{port}")]);
    format!(
        "{CLUSTERS}{west}{}",
        String::from_iter(east_denies.iter().map(named))
    )
}

fn only_opens(border: &Border, open: u16, closed: u16) -> Result<()> {
    Pair::open(border, FAMILIES[0], open)?;
    border.expect_closed(&border.east, EAST, at(WEST, closed), "policy")
}

fn column(lines: &[Value], key: &str) -> Value {
    lines.iter().map(|line| line[key].clone()).collect()
}

#[test]
fn a_rollback_goes_to_a_revision_or_holds_one_cluster_and_says_what_it_holds_back() -> Result<()> {
    needs!(root);
    let mut border = Border::start(&policy(80, &[]))?;
    border.reload(&policy(81, &[]))?;
    border.reload(&policy(82, &[]))?;
    let history = border.lines("history")?;
    assert_eq!(column(&history, "revision"), json!([1, 2, 3]));
    assert_eq!(
        column(&history, "clusters"),
        json!([[], ["west"], ["west"]])
    );
    let changes = history[1]["paths"]["changes"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let paths = changes.iter().map(|it| json!([it["change"], it["ports"]]));
    let in_each_family = [json!(["opened", ["tcp/81"]]), json!(["closed", ["tcp/80"]])];
    assert_eq!(
        Vec::from_iter(paths),
        [&in_each_family[..]; 2].concat(),
        "{changes:?}"
    );
    assert!(border.refusal("rollback --to 9")?.contains("not kept"));
    assert!(
        border
            .refusal("rollback --cluster wset")?
            .contains("`west`")
    );
    assert!(
        border
            .refusal("rollback --cluster east")?
            .contains("no previous rules")
    );

    let open = Pair::open(&border, FAMILIES[0], 82)?;
    let preview = border.one("rollback --to 1 --dry-run")?;
    assert_eq!(
        (&preview["hold"]["revision"], &preview["cut_count"]),
        (&json!(1), &json!(1))
    );
    open.server_sends(1000)?;
    assert_eq!(border.one("rollback --to 1")?["hold"]["revision"], 1);
    open.expect_cut(&border, "revoked")?;
    only_opens(&border, 80, 82)?;

    // What the rollback undid is no alarm, and a deny that comes later is.
    let hidden = |border: &Border, owner| {
        border.count("picket_policy_held_back_denies", &[("owner", owner)])
    };
    border.reload(&policy(82, &["no \\u001b[2J"]))?;
    assert_eq!((hidden(&border, "east")?, hidden(&border, "west")?), (1, 0));
    let status = border.command("status")?.finish()?;
    assert!(
        status.contains("PROBLEM    a rollback holds back later changes of east"),
        "{status}"
    );
    assert!(status.contains("rule no \\u{1b}[2J (new)"), "{status}");

    assert_eq!(border.one("rollback --cluster west")?["rules"], 2);
    border.reload(&policy(83, &["one", "two"]))?;
    border.daemon.process.kill()?;
    border.start_again()?;
    let held = &border.one("status")?["policy"];
    assert_eq!(
        (&held["hold"]["clusters"], &held["rules"]),
        (&json!(["west"]), &json!(3))
    );
    assert_eq!(held["hold"]["held_back"][0]["owner"], "west");
    only_opens(&border, 80, 83)?;

    assert_eq!(
        border.one("rollback --release --cluster west")?["held"],
        false
    );
    only_opens(&border, 83, 80)?;
    // East's change is the last, and stays in force when west's is undone.
    border.reload(&policy(84, &["one", "two"]))?;
    border.reload(&policy(84, &[]))?;
    assert_eq!(border.one("rollback --cluster west")?["rules"], 1);
    only_opens(&border, 83, 84)?;
    let text = border.command("history --cluster east")?.finish()?;
    assert!(
        text.contains("rule no \\u{1b}[2J") && !text.contains("revision 2 "),
        "{text}"
    );
    Ok(())
}

#[test]
fn a_busy_peer_cannot_push_out_the_revision_before_another_clusters_change() -> Result<()> {
    needs!(root);
    let mut border = Border::start(&policy(79, &[]))?;
    border.reload(&policy(80, &[]))?;
    border.reload(&policy(80, &["mistake"]))?;
    for port in 1000..1260 {
        border.reload(&policy(port, &["mistake"]))?;
    }
    border.daemon.process.terminate()?;
    assert!(fs::read_dir(border.path("run/history"))?.count() <= 200);
    border.start_again()?;
    assert_eq!(border.one("history --limit 1")?["revision"], 263);
    border.one("rollback --to 2")?;
    only_opens(&border, 80, 1259)
}

/// `released-state` has what the release before the history wrote, when port 80 had become 81.
#[test]
fn the_step_back_and_the_hold_of_an_earlier_release_still_open() -> Result<()> {
    needs!(root);
    let install = |testbed: &Testbed, name: &str| -> Result<()> {
        let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/live/released-state");
        let folder = testbed.path("run").join(name);
        fs::create_dir_all(&folder)?;
        for file in fs::read_dir(kept.join(name))? {
            let file = file?;
            fs::copy(file.path(), folder.join(file.file_name()))?;
        }
        Ok(())
    };
    let testbed = Testbed::new(&allowing(&["tcp/81"]))?;
    install(&testbed, "previous-rules")?;
    install(&testbed, "last-good-rules")?;
    let mut border = testbed.start()?;
    assert_eq!(column(&border.lines("history")?, "revision"), json!([1, 2]));
    border.one("rollback")?;
    only_opens(&border, 80, 81)?;

    border.one("rollback --release")?;
    border.daemon.process.terminate()?;
    install(&border, "held-rules")?;
    border.start_again()?;
    assert_eq!(border.one("status")?["policy"]["held"], true);
    only_opens(&border, 80, 81)
}
