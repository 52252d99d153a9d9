//! Writes a mesh's stage.

use compact_str::format_compact;
use picket_model::{Action, Document, End, Field, Name, Ports, Protocol, RequestMatch, Selector};

use super::attach::{Attached, Attacher};
use super::clients::{ClientRule, Mentions, members, tagged, unknown_id_tag};
use super::policies::Policies;
use super::proxy::Proxy;
use super::zones;
use crate::dialects::writer::{RuleWriter, Traffic, anyone, declare};
use crate::notice::NoticeKind;
use crate::objects::kuma::permission::{Form, ProxyType};
use crate::world::World;

const TIER: &str = "permissions";

/// `proxies` has the members of each cluster.
pub fn lower<'a>(
    world: &'a World<'a>,
    mesh: &'a Name,
    proxies: &'a [Vec<Proxy<'a>>],
    policies: &'a Policies<'a>,
    out: &mut Document,
) {
    let stage = &format_compact!("kuma/{mesh}/permissions");
    declare(out, stage, End::Destination, None, &[TIER]);
    let mentions = world.clusters.iter().map(|_| Mentions::new(mesh));
    let (mut mentions, mut client_rules): (Vec<_>, _) = (mentions.collect(), Vec::new());
    for policy in &policies.all {
        client_rules.push(mentions[world.position(policy.cluster)].add(policy, out));
    }
    let attacher = Attacher {
        world,
        mesh,
        policies,
        mentions: &mentions,
    };
    let attached = attacher.attach(proxies, out);

    let origin = &format_compact!("Kuma mesh {mesh}");
    let writer = RuleWriter {
        stage,
        tier: TIER,
        origin,
    };
    admit_to_gateways(mesh, proxies, &writer, out);
    zones::admit_to_listeners(mesh, proxies, &writer, out);
    write_permissions(mesh, policies, client_rules, &attached, &writer, out);
    for cluster in world
        .clusters
        .iter()
        .filter(|it| it.config.kuma_allow_non_tcp)
    {
        let listed_in = Some(cluster.name().clone());
        let others = [
            Protocol::UDP,
            Protocol::SCTP,
            Protocol::ICMP,
            Protocol::ICMPV6,
        ];
        let traffic = Traffic {
            from: vec![members(mesh, [])],
            to: vec![Selector {
                listed_in,
                ..members(mesh, [])
            }],
            ports: others.map(Ports::all).into(),
        };
        writer.rule(out, "kuma_allow_non_tcp", Action::Allow, traffic);
    }
    writer.isolate(out, members(mesh, []));
}

/// Kuma does not intercept what arrives at a gateway: it serves clients from outside the mesh.
fn admit_to_gateways(
    mesh: &str,
    proxies: &[Vec<Proxy<'_>>],
    writer: &RuleWriter<'_>,
    out: &mut Document,
) {
    let (tag, mut has_any) = (format_compact!("gateway:{mesh}"), false);
    for proxy in proxies
        .iter()
        .flatten()
        .filter(|it| it.proxy_type == ProxyType::Gateway)
    {
        proxy.listed.add_tags(out, [tag.clone()]);
        has_any = true;
    }
    if has_any {
        let traffic = Traffic::all_ports(anyone(), vec![tagged(vec![tag])]);
        writer.rule(
            out,
            "to a gateway, which permissions do not guard",
            Action::Allow,
            traffic,
        );
    }
}

/// `client_rules` has the entries of each policy.
fn write_permissions(
    mesh: &str,
    policies: &Policies<'_>,
    client_rules: Vec<Vec<ClientRule>>,
    attached: &Attached,
    writer: &RuleWriter<'_>,
    out: &mut Document,
) {
    let mut in_order = Vec::new();
    for (at, (policy, rules)) in policies.all.iter().zip(client_rules).enumerate() {
        match attached.governing.get(&at) {
            Some(&is_local) => {
                in_order.extend(rules.into_iter().map(|rule| (policy, is_local, rule)))
            }
            None => {
                let message =
                    "it governs no inbound: it selects none, or another permission hides it";
                NoticeKind::NoEffect.report(out, &policy.origin, message);
            }
        }
    }
    // In the `rules` form any deny wins. The sort is stable, so the other forms keep their ranking.
    in_order.sort_by_key(|(policy, _, rule)| {
        !(matches!(policy.form, Form::Rules(..)) && rule.action == Action::Deny)
    });
    for (policy, is_local, rule) in in_order {
        let (author, mut from) = (policy.cluster.name(), vec![rule.clients]);
        if rule.is_by_id && rule.action == Action::Deny && attached.has_unknown_ids.contains(author)
        {
            from.push(members(mesh, [unknown_id_tag(author)]));
        }
        // Naming the cluster charges the rule to that cluster's budget in the compiler.
        let to = Selector {
            listed_in: is_local.then(|| author.clone()),
            ..tagged(vec![policy.id.clone()])
        };
        let ports = vec![Ports::Named {
            protocol: Some(Protocol::TCP),
            name: policy.id.clone(),
        }];
        let traffic = Traffic {
            from,
            to: vec![to],
            ports,
        };
        let requests = RequestMatch::default().with(Field::ServerName, rule.server_name);
        RuleWriter {
            origin: &policy.origin,
            ..*writer
        }
        .request_rule(out, rule.name, rule.action, traffic, vec![requests]);
    }
}
