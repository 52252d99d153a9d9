//! A cluster that exceeds the compiler's limits.

use anyhow::Result;
use pcap_tests::live::{Border, EAST, FAMILIES, WEST, at};
use picket_lab::needs;
use serde_json::json;

use crate::operator::{Operator, Pair};

/// East may send to `from_east`. West admits ports 80 and 81, and also its pod's port 99 under
/// `names` different names. The compiler's limit is 256.
fn policy(from_east: &str, names: usize) -> String {
    let list = |item: fn(usize) -> String| (0..names).map(item).collect::<Vec<_>>().join(", ");
    let declared = list(|number| format!("p{number} = 'tcp/99'"));
    let used = list(|number| format!("'tcp/p{number}'"));
    format!(
        "version = 1
        cluster = [{{ name = 'east' }}, {{ name = 'west' }}]
        stage = [{{ name = 'east', subject = 'source' }}, {{ name = 'west' }}]
        endpoint = [
          {{ cluster = 'east', name = 'web', addresses = '{EAST}' }},
          {{ cluster = 'west', name = 'db', addresses = '{WEST}', ports = {{ {declared} }} }},
        ]
        [[rule]]
        stage = 'east'
        action = 'allow'
        from = {{ listed_in = 'east' }}
        ports = '{from_east}'
        [[rule]]
        stage = 'west'
        action = 'allow'
        to = {{ listed_in = 'west' }}
        ports = ['tcp/80-81', {used}]"
    )
}

#[test]
fn it_is_named_and_keeps_its_rules_across_a_restart_while_the_others_deny_applies() -> Result<()> {
    needs!(root);
    let mut border = Border::start(&policy("tcp/80-81", 1))?;
    let is_over =
        |border: &Border, name| border.count("picket_cluster_over_budget", &[("cluster", name)]);
    assert_eq!(is_over(&border, "west")?, 0);
    Pair::open(&border, FAMILIES[0], 81)?;

    border.reload(&policy("tcp/80", 300))?;
    border.one("block 192.0.2.1")?;
    for _ in 0..2 {
        assert_eq!(border.count("picket_blocks", &[])?, 1);
        assert_eq!(
            [is_over(&border, "east")?, is_over(&border, "west")?],
            [0, 1]
        );
        let status = border.one("status")?;
        assert_eq!(status["policy"]["over_budget"], json!(["west"]));
        let problems = status["problems"].to_string();
        assert!(
            problems.contains("west") && problems.contains("last good rules"),
            "{problems}"
        );
        Pair::open(&border, FAMILIES[0], 80)?;
        border.expect_closed(&border.east, EAST, at(WEST, 81), "policy")?;
        border.daemon.process.terminate()?;
        border.start_again()?;
    }

    border.reload(&policy("tcp/80", 2))?;
    assert_eq!(is_over(&border, "west")?, 0);
    Ok(())
}
