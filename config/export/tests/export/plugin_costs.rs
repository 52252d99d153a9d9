//! What the policies of Cilium, Calico, Antrea and Istio cost, and whom that cost can affect.

use picket_analysis::explain;
use picket_export::{Config, Inventories, Limits};
use picket_model::{Policy, Rule};
use serde_json::{Value, json};

use crate::limits::{EAST, allocated, both, many, small, within_small_limits};
use crate::support::*;

/// A dialect's policy for the workload `app` in a namespace, with the objects that it refers to.
type Policies = fn(namespace: &str, app: &str, range: &str) -> Vec<Value>;

const DIALECTS: [(&str, Policies); 4] = [
    ("Cilium", cilium),
    ("Calico", calico),
    ("Antrea", antrea),
    ("Istio", istio),
];

const MESHED: &str = "[[cluster]]\nname = 'west'\nistio_mesh = true";

fn labelled(api_version: &str, kind: &str, id: &str, app: &str, spec: Value) -> Value {
    let mut object = object(api_version, kind, id, "");
    (object["metadata"]["labels"], object["spec"]) = (json!({ "for": app }), spec);
    object
}

fn cilium(namespace: &str, app: &str, range: &str) -> Vec<Value> {
    let mine = json!({ "matchLabels": { "for": app } });
    let http = json!({ "http": [{ "method": "GET", "path": format!("/{app}/.*") }] });
    let policy = json!({
        "endpointSelector": { "matchLabels": { "app": app } },
        "ingress": [
            { "fromCIDRSet": [{ "cidrGroupSelector": mine }] },
            { "fromEndpoints": [{}], "toPorts": [{ "ports": [{ "port": "80" }], "rules": http }] },
        ],
        "ingressDeny": [{ "fromEntities": ["world"], "toPorts": [{ "ports": [{ "port": "22" }] }] }],
        "egress": [{ "toServices": [{ "k8sServiceSelector": { "selector": mine } }] }],
    });
    let (id, version) = (&format!("{namespace}/{app}"), "cilium.io/v2");
    vec![
        labelled(version, "CiliumNetworkPolicy", id, app, policy),
        labelled(
            version,
            "CiliumCIDRGroup",
            app,
            app,
            json!({ "externalCIDRs": [range] }),
        ),
        labelled(
            "v1",
            "Service",
            id,
            app,
            json!({ "selector": { "app": app } }),
        ),
    ]
}

fn calico(namespace: &str, app: &str, range: &str) -> Vec<Value> {
    let accounts = json!({ "selector": format!("for == '{app}'") });
    let policy = json!({
        "order": 10,
        "selector": format!("app == '{app}' && !has(retired)"),
        "namespaceSelector": format!("projectcalico.org/name == '{namespace}'"),
        "ingress": [
            { "action": "Deny", "protocol": "TCP", "destination": { "ports": [22] } },
            { "action": "Allow", "source": { "selector": format!("for == '{app}' || app in {{'{app}'}}") } },
            { "action": "Allow", "source": { "serviceAccounts": accounts } },
        ],
    });
    let version = "projectcalico.org/v3";
    let account = object("v1", "ServiceAccount", &format!("{namespace}/{app}"), "");
    vec![
        labelled(version, "GlobalNetworkPolicy", app, app, policy),
        labelled(
            version,
            "GlobalNetworkSet",
            app,
            app,
            json!({ "nets": [range] }),
        ),
        account.labels(&format!("for: {app}")),
    ]
}

fn antrea(namespace: &str, app: &str, range: &str) -> Vec<Value> {
    let home = json!({ "matchLabels": { "kubernetes.io/metadata.name": namespace } });
    let policy = json!({
        "priority": 1 + app[1..].parse::<u32>().unwrap(),
        "appliedTo": [{ "namespaceSelector": home, "podSelector": { "matchLabels": { "app": app } } }],
        "ingress": [
            { "action": "Allow", "from": [{ "group": app }], "ports": [{ "port": 80 }] },
            { "action": "Pass", "from": [{ "namespaces": { "match": "Self" } }] },
            { "action": "Drop" },
        ],
    });
    let version = "crd.antrea.io/v1beta1";
    vec![
        labelled(version, "ClusterNetworkPolicy", app, app, policy),
        labelled(
            version,
            "ClusterGroup",
            app,
            app,
            json!({ "ipBlocks": [{ "cidr": range }] }),
        ),
    ]
}

fn istio(namespace: &str, app: &str, range: &str) -> Vec<Value> {
    let principal = format!("cluster.local/ns/{namespace}/sa/{app}");
    let policy = json!({
        "selector": { "matchLabels": { "app": app } },
        "rules": [
            { "from": [{ "source": { "ipBlocks": [range] } }], "to": [{ "operation": { "ports": ["80"] } }] },
            {
                "from": [{ "source": { "principals": [principal] } }],
                "to": [{ "operation": { "methods": ["GET"], "paths": [format!("/{app}/*")] } }],
            },
        ],
    });
    let id = &format!("{namespace}/{app}");
    vec![labelled(
        "security.istio.io/v1",
        "AuthorizationPolicy",
        id,
        app,
        policy,
    )]
}

/// West with `count` workloads, five to a namespace. Each has one pod and one policy.
fn workloads(policies: Policies, count: usize) -> Clusters {
    let workload = |at: usize| {
        let (namespace, app) = (format!("n{}", at / 5), format!("w{at}"));
        let (high, low) = (at / 250, 1 + at % 250);
        let pod = pod(&format!("{namespace}/{app}"), &format!("10.2.{high}.{low}"));
        let mut objects = policies(&namespace, &app, &format!("11.{high}.{low}.0/24"));
        objects.push(pod.spec(&format!("serviceAccountName: {app}")));
        objects
    };
    (Clusters::default().west((0..count).flat_map(workload))).config(MESHED)
}

/// Whether the export's own count of its work, with no reserve for each object, stays within `budget`.
fn fits((config, inventories): &(Config, Inventories), budget: usize) -> bool {
    let limits = Limits {
        reserved_bytes: 0,
        cluster_bytes: budget,
        ..Limits::default()
    };
    let config = Config {
        limits,
        ..config.clone()
    };
    let notices = picket_export::lower(&config, inventories).notices;
    notices.iter().all(|notice| notice.kind != "over-limit")
}

#[test]
fn ten_times_the_policies_take_at_most_fifteen_times_the_work() {
    for (dialect, policies) in DIALECTS {
        let sizes = [100, 1000].map(|count| workloads(policies, count));
        (sizes[0].expect("11.0.8.1 w7 tcp/80 allow\n 11.0.9.1 w7 tcp/80 deny"))
            .notes_no("over-limit");

        // The bytes that reading, lowering and compiling allocate.
        let mut read = Vec::new();
        let [few, many] = sizes.each_ref().map(|clusters| {
            let run = || {
                let (config, inventories) = clusters.read().unwrap();
                let policy = Policy::from_document(picket_export::lower(&config, &inventories));
                drop(explain::compile(&policy.unwrap()));
                read.push((config, inventories));
            };
            allocation_counter::measure(run).bytes_total
        });
        assert!(many <= 15 * few, "{dialect} allocates {few}, then {many}");

        // The steps that the export counts, which include searches that allocate nothing.
        let (mut too_little, mut enough) = (0, 16 << 20);
        while enough - too_little > enough / 50 {
            match (too_little + enough) / 2 {
                budget if fits(&read[0], budget) => enough = budget,
                budget => too_little = budget,
            }
        }
        assert!(fits(&read[1], 15 * too_little), "{dialect}");
        assert!(!fits(&read[1], 5 * too_little), "{dialect} is not counted");
    }
}

/// For each dialect, objects of west that try to deny everything everywhere. Their rules multiply
/// with each other, or with the objects that they refer to, to the square of `size`.
fn floods(size: usize) -> [Vec<Value>; 4] {
    let ranges = many(size, |at| {
        json!(format!("10.1.{}.{}/32", at / 250, at % 250))
    });
    let repeated = |item: Value| many(size, |_| item.clone());
    let named = |version, kind, id, spec| labelled(version, kind, id, "all", spec);
    let cluster = json!([{ "key": "io.cilium.k8s.policy.cluster", "operator": "Exists" }]);
    let blocks = many(size, |at| json!({ "cidr": ranges[at] }));
    let sources = many(
        size,
        |at| json!({ "source": { "namespaces": [format!("n{at}")], "ipBlocks": [ranges[at]] } }),
    );
    let operations = many(
        size,
        |at| json!({ "operation": { "ports": [(at + 1).to_string()], "paths": [format!("/{at}")] } }),
    );
    [
        vec![
            named(
                "cilium.io/v2",
                "CiliumCIDRGroup",
                "all",
                json!({ "externalCIDRs": ranges }),
            ),
            named(
                "cilium.io/v2",
                "CiliumClusterwideNetworkPolicy",
                "flood",
                json!({
                    "endpointSelector": { "matchExpressions": cluster },
                    "ingressDeny": repeated(json!({ "fromCIDRSet": [{ "cidrGroupRef": "all" }] })),
                    "egressDeny": [{ "toEntities": ["cluster-mesh"] }],
                }),
            ),
        ],
        vec![
            named(
                "projectcalico.org/v3",
                "GlobalNetworkSet",
                "all",
                json!({ "nets": ranges }),
            ),
            named(
                "projectcalico.org/v3",
                "GlobalNetworkPolicy",
                "flood",
                json!({
                    "selector": "has(picket.internal/cluster)",
                    "ingress": repeated(json!({ "action": "Deny", "source": { "selector": "has(for)" } })),
                    "egress": [{ "action": "Deny" }],
                }),
            ),
        ],
        vec![
            named(
                "crd.antrea.io/v1beta1",
                "ClusterGroup",
                "all",
                json!({ "ipBlocks": blocks }),
            ),
            named(
                "crd.antrea.io/v1beta1",
                "ClusterNetworkPolicy",
                "flood",
                json!({
                    "priority": 1,
                    "appliedTo": [{ "podSelector": {} }],
                    "ingress": repeated(json!({ "action": "Drop", "from": [{ "group": "all" }] })),
                    "egress": [{ "action": "Drop", "to": [{ "podSelector": {}, "scope": "ClusterSet" }] }],
                }),
            ),
        ],
        vec![named(
            "security.istio.io/v1",
            "AuthorizationPolicy",
            "istio-system/flood",
            json!({
                "action": "DENY", "rules": [{ "from": sources, "to": operations }],
            }),
        )],
    ]
}

#[test]
fn one_cluster_s_plugin_policies_cannot_harm_another() {
    let of_east = |exported: &Exported| -> Vec<Rule> {
        let rules = exported
            .0
            .rules()
            .filter(|it| it.stage.starts_with("east/"));
        rules.cloned().collect()
    };
    let clusters = both().config(MESHED);
    let alone = of_east(&within_small_limits(&clusters));
    assert!(!alone.is_empty());
    let sizes = floods(1).into_iter().zip(floods(400)).zip(floods(4000));
    for ((tiny, large), huge) in sizes {
        let exported = within_small_limits(&clusters.west(tiny)).expect(EAST);
        assert_eq!(of_east(&exported.notes_no("over-limit")), alone);

        let (large, huge) = (clusters.west(large), clusters.west(huge));
        let exported = within_small_limits(&large)
            .expect(EAST)
            .expect("8.8.8.8 rig tcp/1 deny")
            .notes("over-limit", "west/");
        assert_eq!(of_east(&exported), alone);
        // The exporter is shared, so west's work must stop at its limits too.
        let [large, huge] = [large, huge].map(|it| allocated(&it, small()));
        assert!(huge <= 15 * large, "{large}, then {huge}");
    }
    let all = clusters.west(floods(400).into_iter().flatten());
    assert_eq!(of_east(&within_small_limits(&all).expect(EAST)), alone);
}
