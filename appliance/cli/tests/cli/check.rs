use crate::support::{Folder, Run, SHOP};

const SIDES: &str = r#"
version = 1
cluster = [{ name = "east", networks = "10.1.0.0/16" }, { name = "west", networks = "10.2.0.0/16" }]
"#;

fn check(policy: &str, options: &str) -> Run {
    Folder::with(&[("p.toml", policy)]).run(&format!("check --policy p.toml{options}"))
}

/// Address rules, each an action, a source, a destination and ports.
fn rules(rules: &[[&str; 4]]) -> String {
    let rule = |[action, from, to, ports]: &[&str; 4]| {
        format!("[[rule]]\naction = '{action}'\nfrom = '{from}'\nto = '{to}'\nports = '{ports}'\n")
    };
    SIDES.to_owned() + &rules.iter().map(rule).collect::<String>()
}

/// The shop, with one more rule in west's ingress stage.
fn shop_with(tier: &str, action: &str, rest: &str) -> String {
    format!("{SHOP}[[rule]]\nstage = 'west ingress'\ntier = '{tier}'\naction = '{action}'\n{rest}")
}

#[test]
fn an_ordinary_policy_is_clean() {
    check(SHOP, " --strict")
        .exits(0)
        .prints("0 problems, 0 notes");
}

#[test]
fn an_invalid_policy_is_bad_input() {
    check(&SHOP.replace("action", "acton"), "")
        .exits(2)
        .warns("did you mean `action`?");
}

#[test]
fn several_rules_can_shadow_one_together() {
    let mut list = [
        ["deny", "10.1.0.0/17", "any", "tcp"],
        ["deny", "10.1.128.0/17", "any", "tcp/0-443"],
        ["deny", "any", "10.2.0.0/16", "tcp/444-500"],
        ["allow", "10.1.0.0/16", "10.2.0.20", "tcp/400-500"],
    ];
    let report = check(&rules(&list), " --json").exits(1).json();
    assert_eq!(report["problems"], 1);
    assert_eq!(report["findings"][0]["kind"], "shadowed");
    assert_eq!(report["findings"][0]["origin"], "p.toml:19");
    assert_eq!(
        report["findings"][0]["covered_by"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    list[3][3] = "tcp/400-501";
    check(&rules(&list), "").exits(0);
}

#[test]
fn rules_that_can_never_match_are_problems() {
    for (policy, why) in [
        (
            rules(&[["allow", "10.1.0.0/16", "fd00::/64", "any"]]),
            "IPv4 and the other IPv6",
        ),
        (
            rules(&[["allow", "10.1.0.1", "10.1.0.2", "any"]]),
            "never crosses the border",
        ),
        (
            shop_with(
                "admin",
                "deny",
                "from = { labels = { a = { in = 'x', not_in = 'x' } } }",
            ),
            "contradicts itself",
        ),
    ] {
        check(&policy, "")
            .exits(1)
            .prints("problem[never-matches]")
            .prints(why);
    }
}

#[test]
fn what_healthy_clusters_are_full_of_is_only_a_note() {
    let to_bank = |rest| format!("to = {{ namespace = 'bank' }}\n{rest}");
    for (tier, action, rest, kind) in [
        ("network", "allow", "from = { namespace = 'bank' }", "local"),
        (
            "network",
            "allow",
            "from = { labels = { app = 'idle' } }",
            "unused",
        ),
        (
            "network",
            "allow",
            "from = { name = 'web-0' }\nports = 'tcp/8443'",
            "redundant",
        ),
        ("baseline", "deny", "", "overridden"),
    ] {
        let policy = shop_with(tier, action, &to_bank(rest));
        check(&policy, "").exits(0).prints(&format!("note[{kind}]"));
        check(&policy, " --strict").exits(1);
    }
}

#[test]
fn a_range_with_room_for_more_pods_is_not_shadowed_by_those_it_has() {
    let policy = rules(&[
        ["deny", "10.1.0.0/24", "any", "any"],
        ["allow", "10.1.0.0/16", "any", "any"],
    ]);
    let pod = "[[endpoint]]\ncluster = 'east'\nname = 'web'\naddresses = '10.1.0.5'";
    let policy = policy.replacen("networks", "pod_cidrs", 1) + pod;
    check(&policy, "")
        .exits(0)
        .prints("no pod that exists now reaches it");
}

#[test]
fn the_exporters_notices_are_reported() {
    let notice =
        |kind| format!("{SHOP}[[notice]]\nkind = '{kind}'\norigin = 'A'\nmessage = \"\\u001b\"\n");
    check(&notice("priority-tie"), "")
        .exits(1)
        .prints("problem[priority-tie]: A: \\u{1b}");
    check(&notice("unenforced"), "")
        .exits(0)
        .prints("note[unenforced]");
}

#[test]
fn pods_of_two_clusters_may_share_an_address_only_if_it_is_remapped() {
    let shared = SHOP.replace("10.2.0.30", "10.1.0.6");
    check(&shared, "")
        .exits(1)
        .prints("problem[ambiguous-address]: east/shop/batch");
    let remap = "[[remap]]\ncluster = 'west'\nreal = '10.1.0.0/16'\nseen_by = 'east'\nseen = '10.71.0.0/16'";
    check(&(shared + remap), "").exits(0);
}

#[test]
fn a_long_list_of_notes_is_cut_unless_all_are_asked_for() {
    let policy = rules(&[["allow", "any", "any", "tcp"]; 9]);
    check(&policy, "").prints("and 3 more");
    assert_eq!(check(&policy, " --all").out.matches("note[").count(), 8);
}

#[test]
fn a_rule_that_decides_only_through_a_service_is_not_shadowed() {
    let rule = |rest| format!("[[rule]]\nstage = 'east egress'\ntier = 'admin'\n{rest}\n");
    let policy = crate::support::SHOP.replace("version = 1", "version = 2");
    let policy = policy.replace(
        r#"subject = "source","#,
        r#"subject = "source", sees_dialled = true,"#,
    ) + &rule("action = 'deny'\nports = 'tcp/8443'")
        + &rule("action = 'allow'\nto = { namespace = 'bank' }\nports = 'tcp/8443'");
    let check = |policy: &str| Folder::with(&[("p.toml", policy)]).run("check --policy p.toml");
    check(&policy).exits(0);
    check(&policy.replace("tcp/443", "tcp/8443"))
        .exits(1)
        .prints("shadowed");
}
