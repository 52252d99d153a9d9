//! The connectivity modes. A restricted peering has a stage of its own; a full one needs none.
//!
//! Segregation separates pods by the cluster where they run. Protected borders separates them by
//! the cluster that owns them.

use compact_str::format_compact;
use picket_model::{Action, Document, End, Kind, Name, Selector};

use super::reflection;
use crate::config::{Mode, Peering};
use crate::dialects::over_limit::try_lower;
use crate::dialects::writer::{self, RuleWriter, Traffic, declare};
use crate::notice::NoticeKind;
use crate::objects::Direction;
use crate::world::{ClusterState, World};

const TIER: &str = "mode";

pub fn lower(world: &World<'_>, out: &mut Document) {
    let mut peerings: Vec<_> = world.config.peerings.iter().collect();
    peerings.sort_by_key(|peering| (&peering.consumer, &peering.provider));
    for peering in peerings
        .into_iter()
        .filter(|peering| peering.mode != Mode::Full)
    {
        let Peering {
            consumer,
            provider,
            mode,
            ..
        } = peering;
        let (Some(consumer), Some(provider)) = (world.cluster(consumer), world.cluster(provider))
        else {
            continue;
        };
        let pair = format_compact!("{}/{}", consumer.name(), provider.name());
        let (stage, origin) = (
            &format_compact!("{pair}/mode"),
            &format_compact!("Peering {pair} ({mode})"),
        );
        declare(out, stage, End::Destination, Some(provider.name()), &[TIER]);
        let border = Border {
            world,
            peering,
            consumer,
            provider,
            writer: RuleWriter {
                stage,
                tier: TIER,
                origin,
            },
        };
        border.write_shared_rules(out);
        match mode {
            Mode::Segregation => border.segregate(out),
            _ => border.protect(out),
        }
    }
}

struct Border<'a> {
    world: &'a World<'a>,
    peering: &'a Peering,
    consumer: &'a ClusterState<'a>,
    provider: &'a ClusterState<'a>,
    writer: RuleWriter<'a>,
}

fn located(cluster: &ClusterState<'_>) -> Selector {
    writer::located(cluster.name())
}

fn owned(cluster: &ClusterState<'_>) -> Selector {
    writer::owned(cluster.name())
}

fn of_kind(kind: Kind, selector: Selector) -> Selector {
    let kind = Some(kind);
    Selector { kind, ..selector }
}

impl<'a> Border<'a> {
    fn both_ways(&self) -> [(&'a ClusterState<'a>, &'a ClusterState<'a>); 2] {
        [
            (self.consumer, self.provider),
            (self.provider, self.consumer),
        ]
    }

    fn rule(
        &self,
        out: &mut Document,
        name: &str,
        action: Action,
        from: &[Selector],
        to: &[Selector],
    ) {
        self.writer.rule(
            out,
            name,
            action,
            Traffic::all_ports(from.to_vec(), to.to_vec()),
        );
    }

    fn deny_between(&self, out: &mut Document, name: &str, one: &[Selector], other: &[Selector]) {
        self.rule(out, name, Action::Deny, one, other);
        self.rule(out, name, Action::Deny, other, one);
    }

    /// `cluster`, and the clusters whose traffic with it has a declared mode.
    fn peered_with(
        &self,
        cluster: &'a ClusterState<'a>,
    ) -> impl Iterator<Item = &'a ClusterState<'a>> {
        let (world, name) = (self.world, cluster.name());
        let is_peered = move |other: &Name| world.config.between(name, other).next().is_some();
        world
            .clusters
            .iter()
            .filter(move |other| other.name() == name || is_peered(other.name()))
    }

    /// Writes the rules that both restricted modes share. Each end of a connection that passes them
    /// is a known pod or node, or an address that Liqo masquerades to.
    fn write_shared_rules(&self, out: &mut Document) {
        let clusters = [located(self.consumer), located(self.provider)];
        let nodes = clusters.clone().map(|cluster| of_kind(Kind::Node, cluster));
        self.rule(out, "between nodes", Action::Allow, &nodes, &nodes);

        let outside = Selector {
            except: self.world.clusters.iter().map(located).collect(),
            ..Selector::default()
        };
        self.deny_between(out, "an address of neither cluster", &[outside], &clusters);
        for (near, far) in self.both_ways() {
            // The addresses from which Liqo sends a cluster's nodes count as that cluster's pods.
            let masqueraded = near.masquerade_addresses.iter();
            let masqueraded =
                masqueraded.map(|&it| self.world.seen(self.provider, near, it).into());
            let endpoints = [Kind::Pod, Kind::Node].map(|k| of_kind(k, Selector::default()));
            let unknown = Selector {
                except: endpoints.into_iter().chain(masqueraded).collect(),
                ..located(near)
            };
            let name = format!("an address in {} that is no known pod or node", near.name());
            self.deny_between(out, &name, &[unknown], &[located(far)]);
        }
    }

    fn segregate(&self, out: &mut Document) {
        // Pods that a cluster offloaded to a third reach the peer through their owner.
        let side = |near: &'a ClusterState<'a>, far: &'a ClusterState<'a>| {
            let offloaded = Selector {
                except: self.peered_with(far).map(located).collect(),
                ..owned(near)
            };
            match self.world.clusters.len() {
                2 => vec![located(near)],
                _ => vec![located(near), offloaded],
            }
        };
        for (client, server) in self.both_ways() {
            let (from, to) = (side(client, server), side(server, client));
            let (name, peer) = (server.name(), client.name());
            let hosted = Selector {
                owner: Some(peer.clone()),
                ..of_kind(Kind::Pod, located(server))
            };
            let rule = format!("a pod that {peer} offloaded to {name}");
            self.rule(out, &rule, Action::Allow, &from, &[hosted]);
            let rule = format!("an endpoint of a Service that {name} reflects into {peer}");
            for (to, ports) in reflection::open(server, client, self.peering, out) {
                let (from, to, ports) = (from.clone(), vec![to], vec![ports]);
                self.writer.rule(
                    out,
                    rule.as_str(),
                    Action::Allow,
                    Traffic { from, to, ports },
                );
            }
            self.rule(
                out,
                &format!("anything else from {peer} to {name}"),
                Action::Deny,
                &from,
                &to,
            );
        }
    }

    fn protect(&self, out: &mut Document) {
        let (consumer, provider) = (self.consumer, self.provider);
        let (ours, theirs) = ([owned(consumer)], [owned(provider)]);
        self.holes(out);
        let name = format!(
            "from {}'s pods to {}'s, with no hole",
            consumer.name(),
            provider.name()
        );
        self.rule(out, &name, Action::Deny, &ours, &theirs);

        // If the clusters consume from each other, the opposite peering's stage judges that
        // direction.
        let mut peerings = self.world.config.between(consumer.name(), provider.name());
        if !peerings.any(|p| p.consumer == provider.name() && p.mode == Mode::ProtectedBorders) {
            let name = format!("from {}'s pods to {}'s", provider.name(), consumer.name());
            self.rule(out, &name, Action::Deny, &theirs, &ours);
        }
        for (near, far) in self
            .both_ways()
            .into_iter()
            .filter(|_| self.world.clusters.len() > 2)
        {
            let hosted = Selector {
                except: self.peered_with(near).map(owned).collect(),
                ..located(far)
            };
            let name = format!("a third cluster's pod hosted in {}", far.name());
            self.deny_between(out, &name, &[owned(near)], &[hosted]);
        }
        let message = format!(
            "traffic between {0}'s own pods and those it hosts for {1} never crosses the border: \
             write NetworkPolicies for {0}'s network plugin with `picket export --companions`",
            provider.name(),
            consumer.name()
        );
        NoticeKind::OffBorder.report(out, self.writer.origin, message);
    }

    /// A hole is an ingress rule of the provider that names its sources.
    fn holes(&self, out: &mut Document) {
        let (cluster, ingress) = (self.provider, Direction::Ingress);
        let policies = cluster.inventory.network_policies.iter();
        for policy in policies.filter(|policy| policy.spec.isolates(ingress)) {
            let origin = &cluster.origin(&policy.key);
            let rules = policy.spec.rules(ingress);
            let writer = RuleWriter {
                origin,
                ..self.writer
            };
            try_lower(
                cluster,
                &policy.key,
                "it opens no hole",
                out,
                |allowance, out| {
                    let mut holes = rules.enumerate().filter(|(_, rule)| !rule.peers.is_empty());
                    holes.try_for_each(|(at, rule)| {
                        let mut traffic = policy.traffic(cluster, ingress, &rule);
                        for (selectors, owner) in [
                            (&mut traffic.from, self.consumer),
                            (&mut traffic.to, cluster),
                        ] {
                            for selector in selectors {
                                selector.owner = Some(owner.name().clone());
                            }
                        }
                        let name = format_compact!("ingress[{at}] as a hole");
                        writer.metered_rule(allowance, out, name, Action::Allow, traffic)
                    })
                },
            );
        }
    }
}
