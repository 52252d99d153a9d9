//! Border rules: what they match, and that no cluster can change that.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use picket_model::store::Writer;
use picket_model::{BorderFile, Document, Policy, Ruleset, Timestamp};
use picket_policy::reference::{self, Step};
use picket_policy::testing::{Generator, add_border};
use picket_policy::{Citation, Compiler, Decider, Limits, RuleId, Side, Sides, Snapshot};

use crate::support::{ask, assert_batch_agrees, judge_both_ways, locate, parse};

const CLUSTERS: &str = r#"
cluster = [
    { name = "east", pod_cidrs = "10.1.0.0/24", networks = "10.1.1.0/24" },
    { name = "west", pod_cidrs = "10.2.0.0/24", networks = "10.2.1.0/24" },
]
stage = [{ name = "clusters", default = "allow" }]
endpoint = [
    { cluster = "east", namespace = "shop", name = "api-0", addresses = "10.1.0.1" },
    { cluster = "east", namespace = "shop", name = "api-1", addresses = "10.1.0.2" },
    { cluster = "east", namespace = "shop", name = "web-0", workload = "Deployment/web", addresses = "10.1.0.3" },
    { cluster = "east", namespace = "shop", name = "guest", workload = "Deployment/web", owner = "west", addresses = "10.1.0.4" },
    { cluster = "east", kind = "node", name = "e1", addresses = "10.1.1.1" },
    { cluster = "west", namespace = "lab", name = "job", addresses = "10.2.0.1" },
    { cluster = "west", namespace = "far", name = "api-2", owner = "east", addresses = "10.2.0.2" },
]

[[service]]
cluster = "east"
namespace = "shop"
name = "api"
addresses = "10.96.0.1"
ports = [
    { port = "tcp/443", node_port = 30443, backends = "10.1.0.1:8443" },
    { port = "tcp/2222", node_port = 30022, backends = "10.1.0.1:22" },
]
unready = { port = "tcp/443", backends = ["10.1.0.2:8443", "10.2.0.2:8443"] }

[[service]]
cluster = "west"
namespace = "lab"
name = "trap"
addresses = "10.97.0.1"
external_addresses = "10.2.0.1"
ports = { port = "tcp/80", backends = "10.1.0.3:8080" }
"#;

fn document(more: &str, border: &str) -> Document {
    let mut document = parse(&format!("{CLUSTERS}{more}")).parts()[0]
        .document
        .clone();
    let file = BorderFile::parse(Path::new("border.toml"), border);
    file.unwrap().add_to(&mut document);
    document
}

fn policy(more: &str, border: &str) -> Policy {
    Policy::from_document(document(more, border)).unwrap()
}

fn compile(policy: &Policy) -> Arc<Snapshot> {
    Compiler::new(Sides::single()).compile(policy).unwrap()
}

/// Each line is a question, then its answer.
#[track_caller]
fn assert_answers(snapshot: &Snapshot, lines: &str) {
    for line in lines.trim().lines() {
        let (question, answer) = line.trim().split_once(" = ").unwrap();
        assert_eq!(ask(snapshot, question), answer, "{question}");
    }
}

const ONLY_API: &str = r#"default = "deny"
rule = [{ name = "api", action = "allow", to = { service = "east/shop/api" }, ports = "tcp/443" }]"#;

#[test]
fn a_service_is_its_addresses_its_node_ports_and_its_backends() {
    assert_answers(
        &compile(&policy("", ONLY_API)),
        "10.2.0.1 10.96.0.1 tcp/443 = Allow: api
         10.2.0.1 10.1.1.1 tcp/30443 = Allow: api
         10.2.0.1 10.1.0.1 tcp/8443 = Allow: api
         10.2.0.1 10.1.0.2 tcp/8443 = Allow: api
         10.1.0.3 10.2.0.2 tcp/8443 = Allow: api
         10.2.0.1 10.96.0.1 tcp/2222 = Deny: border default
         10.2.0.1 10.1.1.1 tcp/30022 = Deny: border default
         10.2.0.1 10.1.1.1 tcp/443 = Deny: border default
         10.2.0.1 10.1.0.1 tcp/443 = Deny: border default
         10.2.0.1 10.1.0.3 tcp/8443 = Deny: border default
         10.1.0.3 10.1.0.1 tcp/22 = Allow: inside east",
    );
}

#[test]
fn a_port_matches_as_dialled_and_as_delivered() {
    let border = r#"default = "deny"
        rule = [
            { name = "no ssh", action = "deny", ports = "tcp/22" },
            { name = "some", action = "allow", ports = ["tcp/443", "tcp/2222", "tcp/30000-32767"] },
        ]"#;
    assert_answers(
        &compile(&policy("", border)),
        "10.2.0.1 10.96.0.1 tcp/443 = Allow: some
         10.2.0.1 10.96.0.1 tcp/2222 = Deny: no ssh
         10.2.0.1 10.1.1.1 tcp/30022 = Deny: no ssh",
    );
}

#[test]
fn a_peers_objects_do_not_widen_a_rule() {
    let allow = |to: &str| {
        let rule = format!("rule = [{{ name = 'it', action = 'allow', to = {to} }}]");
        compile(&policy("", &format!("default = 'deny'\n{rule}")))
    };
    assert_answers(
        &allow("{ workload = 'east/shop/deployment/web' }"),
        "10.2.0.1 10.1.0.3 tcp/8080 = Allow: it
         10.2.0.1 10.1.0.4 tcp/8080 = Deny: border default
         10.1.0.1 10.97.0.1 tcp/80 = Deny: border default",
    );
    assert_answers(
        &allow("{ service = 'west/lab/trap' }"),
        "10.1.0.1 10.97.0.1 tcp/80 = Allow: it
         10.2.0.1 10.1.0.3 tcp/8080 = Deny: border default
         10.1.0.1 10.2.0.1 tcp/80 = Deny: border default",
    );
}

#[test]
fn neither_the_border_nor_a_cluster_overrides_the_others_deny() {
    let rules = r#"
        [[rule]]
        name = "east says no"
        action = "deny"
        ports = "tcp/8443"
        [[rule]]
        name = "east says yes"
        action = "allow""#;
    assert_answers(
        &compile(&policy(rules, ONLY_API)),
        "10.2.0.1 10.96.0.1 tcp/443 = Deny: east says no
         10.2.0.1 10.1.0.1 tcp/22 = Deny: border default",
    );
}

#[test]
fn a_cluster_over_its_limit_does_not_take_border_rules_with_it() {
    let ports = Vec::from_iter((1..100).map(|port| format!("tcp/{port}")));
    let rules =
        format!("[[rule]]\naction = 'allow'\nto = {{ cluster = 'west' }}\nports = {ports:?}");
    let border = "default = 'allow'\n[[rule]]\naction = 'deny'\nfrom = { cluster = 'west' }";
    let limits = Limits {
        pairs: 50,
        ..Limits::default()
    };
    let mut compiler = Compiler::with_limits(Sides::single(), limits);
    let snapshot = compiler.compile(&policy(&rules, border)).unwrap();
    assert_eq!(snapshot.overruns()[0].cluster, "west");
    assert!(
        snapshot
            .rules()
            .any(|(_, rule)| rule.origin == "border.toml:2")
    );
}

#[test]
fn a_service_with_too_many_targets_fails_closed() {
    let backends = Vec::from_iter((1..300).map(|port| format!("10.2.0.1:{port}")));
    let huge = format!(
        "[[service]]\ncluster = 'west'\nnamespace = 'lab'\nname = 'huge'\n\
         ports = {{ port = 'tcp/80', backends = {backends:?} }}"
    );
    for (default, action, answer) in [
        ("deny", "allow", "Deny: border default"),
        ("allow", "deny", "Deny: it"),
    ] {
        let rule =
            format!("name = 'it'\naction = '{action}'\nto = {{ service = 'west/lab/huge' }}");
        let snapshot = compile(&policy(
            &huge,
            &format!("default = '{default}'\n[[rule]]\n{rule}"),
        ));
        assert_eq!(ask(&snapshot, "10.1.0.1 10.2.0.1 tcp/299"), answer);
        assert!(
            snapshot
                .policy()
                .notices()
                .any(|it| it.kind == "over-limit")
        );
    }
}

#[test]
fn a_rule_is_gone_from_the_second_that_it_expires() {
    let border = "default = 'deny'
        rule = [{ name = 'week', action = 'allow', expires = 2027-01-05T01:00:00+01:00 }]";
    let expiry: Timestamp = "2027-01-05T00:00:00Z".parse().unwrap();
    let (policy, mut compiler) = (policy("", border), Compiler::new(Sides::single()));
    let mut at = |time| compiler.compile(&policy.clone().as_of(time)).unwrap();
    let (before, after) = (at(Timestamp(expiry.0 - 1)), at(expiry));
    assert_eq!(
        (before.next_expiry(), after.next_expiry()),
        (Some(expiry), None)
    );
    assert_answers(&before, "10.2.0.1 10.1.0.1 tcp/80 = Allow: week");
    assert_answers(&after, "10.2.0.1 10.1.0.1 tcp/80 = Deny: border default");
    let [one, other] = ["10.2.0.1", "10.1.0.1"].map(|it| it.parse().unwrap());
    assert!(!after.unchanged_since(before.generation(), one, other));
}

#[test]
fn held_rules_follow_a_service_to_its_new_backends() {
    let held = Ruleset::of(compile(&policy("", ONLY_API)).unresolved_policy());
    let moved = parse(&CLUSTERS.replace("10.1.0.1:8443", "10.1.0.3:8443"));
    assert_answers(
        &compile(&held.with_inventory(&moved).unwrap()),
        "10.2.0.1 10.1.0.3 tcp/8443 = Allow: api
         10.2.0.1 10.1.0.1 tcp/8443 = Deny: border default",
    );
}

#[test]
fn only_the_files_that_hold_the_border_need_version_2() {
    let folder = tempfile::tempdir().unwrap();
    let mut document = document("", &ONLY_API.replace("ports", "limit.flows = 5, ports"));
    document.services.clear();
    let written = Writer::new(folder.path()).write(document).unwrap();
    let read = Policy::load(folder.path()).unwrap();
    assert!(read.rules().eq(written.rules()) && read.stages() == written.stages());
    for part in read.parts() {
        let has_border = !part.document.rules.is_empty() || !part.document.stages.is_empty();
        let text = std::fs::read_to_string(&part.path).unwrap();
        assert_eq!(text.contains("version = 2"), has_border, "{text}");
    }
}

#[test]
fn a_mistake_in_the_file_is_named_with_its_line() {
    for (rule, message) in [
        ("action = 'pass'", "must be allow, deny or reject"),
        ("action = 'allow'\naudit = true", "`audit` reports"),
        ("action = 'deny'\nlimit = { flows = 1 }", "`limit` applies"),
        ("action = 'allow'\nlimit = { flows = 0 }", "ambiguous"),
        (
            "action = 'allow'\nlimit = { flow = 1 }",
            "did you mean `flows`",
        ),
        ("action = 'allow'\nexpires = 2027-01-05", "time zone"),
        ("action = 'allow'\nto = []", "ambiguous"),
        (
            "action = 'allow'\nto = { service = 'shop/api' }",
            "CLUSTER/NAMESPACE/NAME",
        ),
        (
            "action = 'allow'\nto = { workload = 'a/b/c' }",
            "CLUSTER/NAMESPACE/KIND/NAME",
        ),
        (
            "action = 'allow'\nto = { namespce = 'a' }",
            "did you mean `namespace`",
        ),
        (
            "action = 'allow'\nfrom = { service = 'a/b/c' }",
            "name its `workload`",
        ),
        (
            "action = 'deny'\nname = 'a'\n[[rule]]\naction = 'deny'\nname = 'a'",
            "two rules",
        ),
    ] {
        let text = format!("default = 'deny'\n[[rule]]\n{rule}");
        let error = BorderFile::parse(Path::new("b.toml"), &text)
            .unwrap_err()
            .to_string();
        let has_line = (2..6).any(|line| error.starts_with(&format!("b.toml:{line}:")));
        assert!(has_line && error.contains(message), "{error}");
    }
    let error = BorderFile::parse(Path::new("b.toml"), "").unwrap_err();
    assert!(error.to_string().contains("default = "), "{error}");
}

/// The labels of the audited rules among `ids`, then those of the limited ones.
fn watched(snapshot: &Snapshot, ids: impl Iterator<Item = RuleId>) -> [BTreeSet<String>; 2] {
    let mut labels = [BTreeSet::new(), BTreeSet::new()];
    for id in ids {
        if let Some(Decider::Rule(rule)) = snapshot.decider(id)
            && (rule.is_audited() || rule.limit().is_some())
        {
            labels[usize::from(!rule.is_audited())].insert(rule.label().to_string());
        }
    }
    labels
}

#[test]
fn the_compiled_lookup_agrees_with_the_reference_on_generated_border_rules() {
    let (mut by_border_rule, mut audited, mut limited) = (0, 0, 0);
    for seed in 0..100 {
        let mut generator = Generator::new(seed);
        generator.rules = 4;
        let mut document = generator.document();
        add_border(seed, &mut document);
        let policy = Policy::from_document(document).unwrap();
        let snapshot = compile(&policy);
        let questions = Vec::from_iter((0..300).map(|_| generator.question(&policy)));
        assert_batch_agrees(&snapshot, &questions, Side(0));
        for question in questions {
            let decision = judge_both_ways(&snapshot, question, Side(0), seed);
            let origin = decision
                .rule()
                .and_then(|id| Citation::of(&snapshot, id).origin);
            by_border_rule += usize::from(origin.is_some_and(|it| it.starts_with("border.toml")));
            if !decision.is_allowed() {
                continue;
            }
            let it = locate(&snapshot, question, Side(0));
            let trace = reference::trace(&snapshot, &it.source, &it.destination, it.port);
            let tiers = trace.paths.iter().flat_map(|path| &path.stages[0].tiers);
            let [audits, limits] = watched(
                &snapshot,
                tiers.filter_map(|tier| match tier.step {
                    Step::Passed(id) | Step::Decided(id, _) => Some(id),
                    _ => None,
                }),
            );
            let mut matches = picket_policy::BorderMatches::default();
            let allocations =
                allocation_counter::measure(|| matches = snapshot.border_matches(&it));
            assert_eq!(allocations.count_total, 0);
            let found = watched(
                &snapshot,
                matches.audits.iter().copied().chain(matches.limit),
            );
            assert_eq!(
                (&found[0], matches.audits.len()),
                (&audits, audits.len()),
                "seed {seed}"
            );
            assert!(found[1].is_subset(&limits) && found[1].len() == limits.len().min(1));
            let listed = |id| snapshot.border_limits().any(|(it, ..)| it == id);
            assert!(matches.limit.is_none_or(listed));
            audited += audits.len();
            limited += limits.len();
        }
    }
    assert!(
        by_border_rule > 500 && audited > 50 && limited > 50,
        "{by_border_rule}, {audited}, {limited}"
    );
}
