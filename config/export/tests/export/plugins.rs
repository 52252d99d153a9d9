//! What the network plugins' dialects share: several in one cluster, tiers, and limits.

use picket_export::{Config, Kind, Limits, Object};
use serde_json::{Value, json};

use crate::support::*;
use crate::{antrea, calico};

/// What east allows and denies, whatever west's objects are.
const EAST: &str = "web ledger tcp/1 allow\n probe ledger tcp/1 deny";

/// East has a Calico policy. West has `rig` in `lab` and `desk` in `office`.
fn both() -> Clusters {
    let from_web =
        "ingress: [{action: Allow, source: {namespaceSelector: all(), selector: app == 'web'}}]";
    town()
        .east([calico::policy("bank/p", from_web)])
        .west([pod("lab/rig", "10.2.0.1"), pod("office/desk", "10.2.0.2")])
}

#[test]
fn with_several_plugins_each_must_allow_as_if_it_were_alone() {
    town()
        .east([
            netpol("bank/k", "ingress: [{ports: [{port: 1}]}]"),
            calico::policy(
                "bank/c",
                "ingress: [{action: Allow, protocol: TCP, destination: {ports: [2, 3]}}]",
            ),
            antrea::policy(
                "bank/a",
                "ingress: [{action: Allow, ports: [{port: 3}, {port: 4}]}]",
            ),
        ])
        .expect(
            "web ledger tcp/1 allow
             web ledger tcp/2 deny
             web ledger tcp/3 allow
             web ledger tcp/4 deny",
        )
        .cites("web ledger tcp/4", "isolation of NetworkPolicy east/bank/k")
        .notes("several-plugins", "cluster east");
}

#[test]
fn encrypted_http_and_strict_act_alike_in_every_dialect() {
    let of_cilium = "endpointSelector: {},
        ingress: [{toPorts: [{ports: [{port: '1'}], rules: {http: [{method: GET}]}}]}]";
    let of_istio = "rules: [{to: [{operation: {methods: [GET]}}]}]";
    for policy in [
        object("cilium.io/v2", "CiliumNetworkPolicy", "bank/p", "").spec(of_cilium),
        calico::policy(
            "bank/p",
            "ingress: [{action: Allow, http: {methods: [GET]}}]",
        ),
        antrea::policy(
            "bank/p",
            "ingress: [{action: Allow, l7Protocols: [{http: {method: GET}}]}]",
        ),
        object("security.istio.io/v1", "AuthorizationPolicy", "bank/p", "").spec(of_istio),
    ] {
        let check = |top: &str, of_east: &str, [get, tls]: [&str; 2]| {
            let config = format!("{top}\n[[cluster]]\nname = 'east'\nistio_mesh = true\n{of_east}");
            town()
                .east([policy.clone()])
                .config(&config)
                .expect(&format!(
                    "web ledger tcp/1 --method GET {get}
                 web ledger tcp/1 --method PUT deny
                 web ledger tcp/1 --sni ledger {tls}"
                ))
        };
        check("", "", ["allow", "deny"]).notes("inspected", "east/bank/p");
        check("", "encrypted_http = 'allow'", ["allow", "allow"]).notes_nothing();
        check("strict = true", "", ["deny", "deny"]).notes("unenforceable", "east/bank/p");
    }
}

#[test]
fn a_missing_tier_stops_a_single_export_and_otherwise_closes_the_policys_subjects() {
    let allow = "tier: gone, ingress: [{action: Allow}]";
    for policy in [
        calico::policy("lab/p", allow),
        antrea::policy("lab/p", allow),
    ] {
        let clusters = both().west([policy]);
        let error = picket_export::check_tiers(&clusters.read().unwrap().1).unwrap_err();
        assert!(
            error.contains("west/lab/p: spec.tier: there is no Tier `gone`"),
            "{error}"
        );
        clusters
            .expect(&format!(
                "{EAST}\n web rig tcp/1 deny\n web desk tcp/1 allow"
            ))
            .notes("invalid-object", "no Tier `gone`");
    }
}

#[test]
fn tiers_past_the_limit_close_only_the_subjects_of_their_policies() {
    let tiers = (0..58).flat_map(|at| {
        let id = format!("{}/p{at}", if at < 57 { "office" } else { "lab" });
        let spec = format!("tier: t{at}, ingress: [{{action: Pass}}]");
        [
            calico::tier(&format!("t{at}"), &format!("order: {at}")),
            calico::policy(&id, &spec),
        ]
    });
    both()
        .west(tiers)
        .expect(&format!(
            "{EAST}\n web rig tcp/1 deny\n web desk tcp/1 allow"
        ))
        .notes("over-limit", "west/lab/p57: more than 57 Tiers");
}

/// The export after a watch has met `invalid`, which west never had in a valid form.
fn after_invalid(clusters: &Clusters, kind: Kind, invalid: &Value) -> Exported {
    let (config, mut inventories) = clusters.read().unwrap();
    let parsed = Object::parse(kind, kind.versions()[0], invalid, &config.cluster("west"));
    inventories
        .get_mut("west")
        .unwrap()
        .reject(*parsed.unwrap_err());
    Exported::of(&config, &inventories)
        .notes("invalid-object", "west/")
        .expect(EAST)
}

#[test]
fn an_invalid_policy_closes_only_what_it_could_select() {
    let of_lab = "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: lab}}";
    for (kind, policy) in [
        (Kind::CalicoPolicy, calico::policy("lab/p", "selector: '('")),
        (
            Kind::CalicoGlobalPolicy,
            calico::policy("p", "selector: app == 'rig', order: x"),
        ),
        (
            Kind::AntreaPolicy,
            antrea::policy("lab/p", "appliedTo: [{x: 1}]"),
        ),
        (
            Kind::AntreaClusterPolicy,
            antrea::policy("p", &format!("appliedTo: [{{{of_lab}}}], x: 1")),
        ),
    ] {
        after_invalid(&both(), kind, &policy)
            .expect("web rig tcp/1 deny\n rig web tcp/1 deny\n web desk tcp/1 allow");
    }
}

#[test]
fn an_invalid_set_or_group_holds_everything_for_a_deny_and_nothing_for_an_allow() {
    let set = calico::network_set("s", "bad: 'yes'", "nonsense");
    let group = antrea::group("lab/g", "podSelektor: {}");
    for (action, rest) in [("Deny", "Allow"), ("Pass", "Allow"), ("Allow", "Deny")] {
        let rules =
            |first: &str| format!("ingress: [{{action: {action}, {first}}}, {{action: {rest}}}]");
        for source in [
            "source: {selector: has(bad)}",
            "source: {notSelector: has(bad)}",
        ] {
            let policy = calico::policy("p", &rules(source));
            after_invalid(&both().west([policy]), Kind::CalicoGlobalSet, &set)
                .expect("web rig tcp/1 deny");
        }
        let policy = antrea::policy(
            "lab/p",
            &rules("from: [{group: g}]").replace("Deny", "Drop"),
        );
        after_invalid(&both().west([policy]), Kind::AntreaGroup, &group)
            .expect("web rig tcp/1 deny");
    }
}

/// The export, and the bytes that lowering allocates in all, which follows its work.
fn lowered(clusters: &Clusters, limits: Limits) -> (Exported, u64) {
    let (config, inventories) = clusters.read().unwrap();
    let config = Config { limits, ..config };
    let work = allocation_counter::measure(|| drop(picket_export::lower(&config, &inventories)));
    (Exported::of(&config, &inventories), work.bytes_total)
}

#[test]
fn a_policy_whose_parts_multiply_is_stopped_early_and_closes_only_its_subjects() {
    const SIZE: usize = 600;
    let nets: Vec<_> = (0..SIZE)
        .map(|at| format!("9.{}.{}.0/24", at / 250, at % 250))
        .collect();
    let any: Vec<_> = (0..SIZE).map(|at| format!("has(k{at})")).collect();
    let mut of_calico = calico::policy("lab/p", "");
    let source = json!({"selector": any.join(" || "), "nets": nets});
    of_calico["spec"]["ingress"] = json!([{"action": "Allow", "source": source}]);
    let (mut of_antrea, mut blocks) = (antrea::policy("lab/p", ""), antrea::group("lab/g", ""));
    blocks["spec"]["ipBlocks"] = nets.iter().map(|it| json!({"cidr": it})).collect();
    of_antrea["spec"]["ingress"] =
        json!([{"action": "Allow", "from": vec![json!({"group": "g"}); SIZE]}]);
    for policy in [of_calico, of_antrea] {
        let limits = Limits {
            object_bytes: 1 << 20,
            ..Limits::default()
        };
        let (exported, work) = lowered(&both().west([policy, blocks.clone()]), limits);
        exported
            .expect(&format!(
                "{EAST}\n web rig tcp/1 deny\n web desk tcp/1 allow"
            ))
            .notes("over-limit", "west/lab/p");
        assert!(work < 8 << 20, "{work}");
    }
}

#[test]
fn one_clusters_calico_policy_does_not_close_the_pods_of_another() {
    let mut account = object("v1", "ServiceAccount", "lab/default", "");
    account["metadata"]["labels"] = json!({"large": "x".repeat(3 << 20)});
    both()
        .west([account])
        .expect("web rig tcp/1 allow")
        .notes_nothing();
}

/// Each policy comes with a namespace, a pod and a set or group of its own. With no budget beyond
/// each object's reserve, a policy that had to test them all would be over its limit.
#[test]
fn a_policy_finds_its_sets_groups_and_namespaces_without_testing_them_all() {
    let of_calico = |at: usize| {
        let rules = format!(
            "selector: app starts with 'p{at}x', ingress: [
               {{action: Allow, source: {{selector: role == 'partner' && id == '{at}'}}}},
               {{action: Deny, source: {{namespaceSelector: team == 't{at}'}}}}]"
        );
        let set = calico::network_set(
            &format!("n{at}/s"),
            &format!("role: partner, id: '{at}'"),
            "9.0.0.0/8",
        );
        [calico::policy(&format!("p{at}"), &rules), set]
    };
    let of_antrea = |at: usize| {
        let rules = format!(
            "appliedTo: [{{namespaceSelector: {{matchLabels: {{team: t{at}}}}}}}], ingress: [
               {{action: Allow, from: [{{group: g{at}}}, {{namespaces: {{sameLabels: [team]}}}}]}}]"
        );
        let group = antrea::group(&format!("g{at}"), "ipBlocks: [{cidr: 9.0.0.0/8}]");
        [antrea::policy(&format!("p{at}"), &rules), group]
    };
    let dialects: [&dyn Fn(usize) -> [Value; 2]; 2] = [&of_calico, &of_antrea];
    for objects in dialects {
        let [few, many] = [50, 500].map(|count| {
            let all = (0..count).flat_map(|at| {
                let address = format!("10.1.{}.{}", at / 250, at % 250);
                let own = [
                    namespace(&format!("n{at}"), &format!("team: t{at}")),
                    pod(&format!("n{at}/p{at}x"), &address),
                ];
                own.into_iter().chain(objects(at))
            });
            let limits = Limits {
                cluster_bytes: 0,
                ..Limits::default()
            };
            let (exported, work) = lowered(&east(all), limits);
            assert!(exported.0.notices().all(|it| it.kind != "over-limit"));
            let compile = || drop(picket_analysis::explain::compile(&exported.0));
            [work, allocation_counter::measure(compile).bytes_total]
        });
        assert!(
            many[0] <= 15 * few[0] && many[1] <= 15 * few[1],
            "{few:?}, {many:?}"
        );
    }
}
