use crate::support::*;

fn in_bank(spec: &str) -> Clusters {
    town().east([netpol("bank/p", spec)])
}

#[test]
fn without_policy_everything_is_allowed() {
    town()
        .expect("web ledger tcp/1 allow\n web 8.8.8.8 icmp allow\n 8.8.8.8 web gre allow")
        .notes_nothing();
}

#[test]
fn a_selected_pod_accepts_the_union_of_its_policies() {
    let on = |port| {
        format!(
            "podSelector: {{matchLabels: {{app: ledger}}}}, ingress: [{{ports: [{{port: {port}}}]}}]"
        )
    };
    town()
        .east([netpol("bank/a", &on(1)), netpol("bank/b", &on(2))])
        .expect(
            "web ledger tcp/1 allow
         8.8.8.8 ledger tcp/2 allow
         web ledger tcp/3 deny
         web audit tcp/3 allow
         ledger web tcp/3 allow",
        );
}

#[test]
fn policy_types_default_to_ingress_and_written_egress() {
    in_bank("").expect("web audit tcp/1 deny\n audit web tcp/1 allow");
    in_bank("policyTypes: [], egress: []").expect("web audit tcp/1 deny\n audit web tcp/1 allow");
    in_bank("egress: [{ports: [{port: 1}]}]")
        .expect("web audit tcp/1 deny\n audit web tcp/1 allow\n audit web tcp/2 deny");
}

#[test]
fn rules_of_an_unlisted_direction_are_ignored() {
    in_bank("policyTypes: [Egress], ingress: [{ports: [{port: 1}]}]")
        .expect("web audit tcp/2 allow\n audit web tcp/1 deny")
        .notes("no-effect", "NetworkPolicy east/bank/p");
}

#[test]
fn empty_lists_in_a_rule_match_everything() {
    for rule in ["{}", "{from: [], ports: []}", "{from: null}"] {
        in_bank(&format!("ingress: [{rule}]"))
            .expect("8.8.8.8 audit icmp allow\n web audit esp allow");
    }
    in_bank("ingress: []").expect("web audit tcp/1 deny");
}

#[test]
fn peers_select_by_pod_namespace_or_both() {
    let from = |peers: &str| in_bank(&format!("ingress: [{{from: [{peers}]}}]"));
    from("{podSelector: {}}").expect("ledger audit tcp/1 allow\n web audit tcp/1 deny");
    from("{namespaceSelector: {}}").expect("web audit tcp/1 allow\n 8.8.8.8 audit tcp/1 deny");
    from("{namespaceSelector: null, podSelector: {}}").expect("web audit tcp/1 deny");
    let (shop, web) = (
        "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}",
        "podSelector: {matchLabels: {app: web}}",
    );
    from(&format!("{{{shop}, {web}}}")).expect("web audit tcp/1 allow\n cart audit tcp/1 deny");
    from(&format!("{{{shop}}}, {{{web}}}"))
        .expect("cart audit tcp/1 allow\n probe audit tcp/1 deny");
}

#[test]
fn selector_requirements_are_all_needed() {
    let cases = [
        (
            "{key: team, operator: In, values: [ops, dev]}",
            "deny",
            "allow",
        ),
        (
            "{key: team, operator: NotIn, values: [ops]}",
            "allow",
            "deny",
        ),
        ("{key: team, operator: Exists}", "deny", "allow"),
        ("{key: team, operator: DoesNotExist}", "allow", "deny"),
        (
            "{key: team, operator: Exists}, {key: team, operator: NotIn, values: [ops]}",
            "deny",
            "deny",
        ),
        (
            "{key: team, operator: In, values: [ops]}, {key: team, operator: In, values: [dev]}",
            "deny",
            "deny",
        ),
    ];
    for (all, web, probe) in cases {
        in_bank(&format!(
            "ingress: [{{from: [{{namespaceSelector: {{matchExpressions: [{all}]}}}}]}}]"
        ))
        .expect(&format!(
            "web audit tcp/1 {web}\n probe audit tcp/1 {probe}"
        ));
    }
}

#[test]
fn an_ip_block_covers_pods_and_one_family() {
    in_bank("ingress: [{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.1.2.0/24]}}]}]")
        .east([pod("bank/six", "fd01::1")])
        .expect("web audit tcp/1 allow\n probe audit tcp/1 deny\n fd02::1 six tcp/1 deny");
}

#[test]
fn an_exception_narrows_only_its_own_entry() {
    let wide = "ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.9.0.0/16]}}]}]";
    let narrow = "ingress: [{from: [{ipBlock: {cidr: 10.9.1.0/24}}]}]";
    for [a, b] in [[wide, narrow], [narrow, wide]] {
        town()
            .east([netpol("bank/a", a), netpol("bank/b", b)])
            .expect("10.9.1.1 audit tcp/1 allow\n 10.9.2.1 audit tcp/1 deny");
    }
}

#[test]
fn ranges_are_read_as_the_api_server_accepts_them() {
    in_bank("ingress: [{from: [{ipBlock: {cidr: 10.2.3.4/16}}, {ipBlock: {cidr: 010.3.0.0/16}}]}]")
        .expect(
            "10.2.0.1 audit tcp/1 allow\n 10.3.0.1 audit tcp/1 allow\n 8.3.0.1 audit tcp/1 deny",
        );
}

#[test]
fn ports_default_to_tcp_and_cover_only_what_they_list() {
    in_bank("ingress: [{ports: [{}]}]")
        .expect("web audit tcp/9 allow\n web audit udp/9 deny\n web audit icmp deny");
    in_bank("ingress: [{ports: [{protocol: SCTP, port: 5, endPort: 7}, {port: '80'}]}]").expect(
        "web audit sctp/4 deny\n web audit sctp/5 allow\n web audit sctp/7 allow
         web audit sctp/8 deny\n web audit tcp/5 deny\n web audit tcp/80 allow",
    );
}

#[test]
fn a_port_name_resolves_on_each_destination() {
    town()
        .east([netpol(
            "shop/p",
            "policyTypes: [Egress], egress: [{ports: [{port: api}]}]",
        )])
        .expect(
            "web ledger tcp/7000 allow\n web ledger tcp/7001 deny\n web audit tcp/7001 allow
         web probe tcp/7000 deny\n web 8.8.8.8 tcp/7000 deny",
        );
    in_bank("ingress: [{ports: [{port: api, protocol: UDP}]}]")
        .expect("web ledger udp/7000 deny\n web ledger tcp/7000 deny");
}

#[test]
fn an_allow_in_one_direction_does_not_override_the_other() {
    town()
        .east([
            netpol("shop/p", "policyTypes: [Egress]"),
            netpol("bank/p", "ingress: [{}]"),
        ])
        .expect("web audit tcp/1 deny");
}

#[test]
fn a_pod_is_reached_by_itself_and_its_own_node() {
    in_bank("")
        .east([node("n1", "192.168.1.1"), node("n2", "192.168.1.2")])
        .edit("east", "audit", "spec: {nodeName: n1}")
        .expect("audit audit tcp/1 allow\n n1 audit tcp/1 allow\n n2 audit tcp/1 deny");
}

#[test]
fn a_host_network_pod_is_a_plain_node_address() {
    in_bank("ingress: [{from: [{podSelector: {}}]}]")
        .east([
            node("n1", "192.168.1.1"),
            pod("bank/agent", "192.168.1.1").spec("hostNetwork: true"),
        ])
        .expect("agent audit tcp/1 deny\n web agent tcp/1 allow");
}

#[test]
fn an_ignored_policy_is_left_out() {
    let marked =
        |value| format!("metadata: {{annotations: {{picket.internal/ignore: '{value}'}}}}");
    for spec in ["", "fromTheFuture: {}"] {
        in_bank(spec)
            .edit("east", "p", &marked("true"))
            .expect("web audit tcp/1 allow");
    }
    in_bank("")
        .edit("east", "p", &marked("false"))
        .expect("web audit tcp/1 deny");
}

#[test]
fn an_invalid_policy_is_named_with_its_file_and_field() {
    in_bank("podSelecter: {}").fails(
        "all.json: NetworkPolicy bank/p: spec: unknown field `podSelecter`: did you mean `podSelector`?",
    );
    for (rule, words) in [
        ("{from: [{}]}", "spec.ingress[0].from[0]: set `podSelector`"),
        ("{from: [{podSelector: null}]}", "set `podSelector`"),
        (
            "{from: [{podSelector: []}]}",
            "expected a mapping, found a list",
        ),
        ("null", "ingress[0]: expected a mapping"),
        ("{to: []}", "unknown field `to`"),
        ("{from: [{podSelector: {app: web}}]}", "unknown field `app`"),
        (
            "{from: [{ipBlock: {cidr: 10.0.0.0/8}, podSelector: {}}]}",
            "cannot share an entry",
        ),
        ("{from: [{ipBlock: {cidr: 10.0.0.1}}]}", "is not a range"),
        (
            "{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.0.0.0/8]}}]}",
            "strictly inside",
        ),
        (
            "{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [11.0.0.0/9]}}]}",
            "strictly inside",
        ),
        (
            "{from: [{podSelector: {matchExpressions: [{key: a, operator: In}]}}]}",
            "at least one value",
        ),
        (
            "{from: [{podSelector: {matchExpressions: [{key: a, operator: Exists, values: [b]}]}}]}",
            "no values",
        ),
        ("{ports: [{port: 9, endPort: 8}]}", "`endPort` needs"),
        ("{ports: [{port: api, endPort: 8}]}", "`endPort` needs"),
        ("{ports: [{endPort: 8}]}", "`endPort` needs"),
        ("{ports: [{port: 65536}]}", "not a port"),
        ("{ports: [{port: 80-90}]}", "neither a port nor"),
        ("{ports: [{protocol: ICMP}]}", "one of TCP, UDP, SCTP"),
    ] {
        in_bank(&format!("ingress: [{rule}]")).fails(words);
    }
    in_bank("")
        .edit("east", "p", "ingress: []")
        .fails("unknown field `ingress`");
    in_bank("")
        .edit("east", "p", "metadata: {namspace: shop}")
        .fails("did you mean `namespace`?");
}

#[test]
fn a_sidecar_s_ports_have_names_and_other_init_containers_do_not() {
    let init = "spec: {initContainers: [
        {restartPolicy: Always, ports: [{name: metrics, containerPort: 9102}]},
        {ports: [{name: setup, containerPort: 9103}]}]}";
    town()
        .edit("east", "ledger", init)
        .east([netpol(
            "bank/p",
            "ingress: [{ports: [{port: metrics}, {port: setup}]}]",
        )])
        .expect("web ledger tcp/9102 allow\n web ledger tcp/9103 deny");
}
