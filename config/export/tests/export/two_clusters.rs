use crate::support::*;

/// West has a `shop/web` of its own, and a namespace that east lacks.
fn pair(peer: &str) -> Clusters {
    town()
        .west([
            namespace("shop", "team: ops"),
            pod("shop/web", "10.2.0.1"),
            pod("bank/till", "10.2.0.2"),
            pod("lab/rig", "10.2.0.3"),
        ])
        .east([netpol("bank/p", &format!("ingress: [{{from: [{peer}]}}]"))])
}

#[test]
fn a_connection_needs_both_clusters_verdicts() {
    let open = pair("{ipBlock: {cidr: 10.2.0.0/16}}");
    open.expect("rig audit tcp/1 allow");
    open.west([netpol("lab/p", "policyTypes: [Egress]")])
        .expect("rig audit tcp/1 deny");
}

#[test]
fn selectors_see_only_their_own_cluster() {
    pair("{namespaceSelector: {}}").expect(
        "east/shop/web audit tcp/1 allow\n west/shop/web audit tcp/1 deny\n rig till tcp/1 allow",
    );
}

#[test]
fn namespace_sameness_joins_equally_named_namespaces() {
    let same = "peering = [{consumer = 'west', provider = 'east', namespace_sameness = true}]";
    pair("{podSelector: {}}")
        .config(same)
        .expect("till audit tcp/1 allow\n rig audit tcp/1 deny");
    pair("{namespaceSelector: {}}")
        .config(same)
        .expect("till audit tcp/1 allow\n rig audit tcp/1 deny");
    let labelled = |labels| {
        pair(&format!(
            "{{namespaceSelector: {{matchLabels: {{{labels}}}}}}}"
        ))
        .config(same)
    };
    labelled("tenant: 'yes'").expect("west/shop/web audit tcp/1 allow");
    // The peer's labels on its own copy of the namespace grant nothing.
    labelled("team: ops").expect("west/shop/web audit tcp/1 deny");
}

#[test]
fn the_cluster_label_looks_at_every_cluster() {
    let west = "{matchLabels: {picket.internal/cluster: west}}";
    pair(&format!("{{namespaceSelector: {west}}}"))
        .expect("rig audit tcp/1 allow\n probe audit tcp/1 deny");
    pair(&format!("{{podSelector: {west}}}"))
        .expect("till audit tcp/1 allow\n rig audit tcp/1 deny\n ledger audit tcp/1 deny");
}

#[test]
fn the_cluster_label_cannot_be_forged() {
    let forged = "metadata: {labels: {picket.internal/cluster: east}}";
    let east = "{matchLabels: {picket.internal/cluster: east}}";
    pair(&format!(
        "{{podSelector: {east}}}, {{namespaceSelector: {east}}}"
    ))
    .edit("west", "till", forged)
    .edit("west", "shop", forged)
    .expect("till audit tcp/1 deny\n west/shop/web audit tcp/1 deny\n probe audit tcp/1 allow");
}

#[test]
fn a_subject_stays_in_its_cluster_whatever_it_mentions() {
    let any_cluster =
        "podSelector: {matchExpressions: [{key: picket.internal/cluster, operator: Exists}]}";
    pair("{podSelector: {}}")
        .east([netpol("lab/p", any_cluster)])
        .expect("probe rig tcp/1 allow");
}

#[test]
fn mistakes_in_the_settings_are_named() {
    for (text, words) in [
        (
            "[[cluster]]\nname = 'east'\npod_cidr = []",
            "clusters.toml:3: unknown key `pod_cidr`: did you mean",
        ),
        (
            "cluster = [{name = 'east'}, {name = 'east'}]",
            "declared twice",
        ),
        ("cluster = [{pod_cidrs = []}]", "has no `name`"),
        (
            "peering = [{consumer = 'east', provider = 'east'}]",
            "peered with itself",
        ),
        (
            "peering = [{consumer = 'east', provider = 'west', mode = 'open'}]",
            "use one of full",
        ),
    ] {
        town().config(text).fails(words);
    }
}
