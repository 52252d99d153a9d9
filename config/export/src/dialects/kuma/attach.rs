//! Gives each member its tags and port names: for the permissions that govern it, and for those that
//! mention it as a client.
//!
//! This costs members times permissions. A pod pays for its own cluster's permissions, and is closed
//! if it cannot. Another cluster's permissions are paid from an allowance that belongs to that pair
//! of clusters. If that runs out, those permissions are not applied to this cluster's pods, since
//! closing the pods would let one cluster shut another down.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use compact_str::format_compact;
use picket_model::{Document, Name, Port, Protocol};

use super::clients::{Mentions, member_tag, unknown_id_tag};
use super::identity::Issuers;
use super::policies::Policies;
use super::proxy::Proxy;
use crate::notice::NoticeKind;
use crate::objects::kuma::permission::Form;
use crate::world::World;
use crate::world::budget::{Allowance, Metered, STEP, check_count, text_size};

/// What the rules need to know of the tags that were given.
#[derive(Default)]
pub struct Attached {
    /// The policies that govern some port, each with whether all those ports are in its own cluster.
    pub governing: BTreeMap<usize, bool>,
    /// The clusters for which some member has the [`unknown_id_tag`].
    pub has_unknown_ids: BTreeSet<Name>,
}

/// How the permissions of one cluster bear on one proxy.
#[derive(Default)]
struct Matches {
    /// Positions of an inbound and of a policy that selects it.
    selections: Vec<(usize, usize)>,
    /// `None` if its id could not be compared.
    id_tags: Option<Vec<Name>>,
    /// The size of the tags and port names that these may become.
    text: usize,
}

pub struct Attacher<'a> {
    pub world: &'a World<'a>,
    pub mesh: &'a str,
    pub policies: &'a Policies<'a>,
    /// For each cluster.
    pub mentions: &'a [Mentions<'a>],
}

/// A proxy and its SPIFFE ids, which are `None` if they are not known.
type Identified<'a> = (&'a Proxy<'a>, Option<Vec<String>>);

impl<'a> Attacher<'a> {
    /// `members` has the proxies of each cluster.
    pub fn attach(&self, members: &'a [Vec<Proxy<'a>>], out: &mut Document) -> Attached {
        let mut attached = Attached::default();
        for (owner, proxies) in members.iter().enumerate() {
            let (proxies, own) = self.match_own(owner, proxies, out);
            let mut by_author = vec![(owner, own)];
            for author in
                (0..members.len()).filter(|&it| it != owner && self.policies.has_any_of(it))
            {
                by_author.push((author, self.match_foreign(author, owner, &proxies, out)));
            }
            for (at, (proxy, _)) in proxies.iter().enumerate() {
                let matches = by_author
                    .iter()
                    .map(|(author, matches)| (*author, &matches[at]));
                self.write(proxy, matches, &mut attached, out);
            }
        }
        attached
    }

    /// The proxies that are within their limits, and how their own cluster's permissions match them.
    fn match_own(
        &self,
        owner: usize,
        proxies: &'a [Proxy<'a>],
        out: &mut Document,
    ) -> (Vec<Identified<'a>>, Vec<Matches>) {
        let cluster = &self.world.clusters[owner];
        let issuers = Issuers::of(self.world, cluster, self.mesh);
        let needs_ids = self.mentions.iter().any(Mentions::has_ids);
        let (mut kept, mut all) = (Vec::new(), Vec::new());
        for proxy in proxies {
            let (key, allowance) = (
                &proxy.listed.pod.key,
                cluster.budget.allowance(proxy.namespace()),
            );
            let ids = if needs_ids {
                issuers.ids(proxy, &allowance)
            } else {
                Ok(Some(Vec::new()))
            };
            let matched = ids.and_then(|ids| {
                let identified = (proxy, ids);
                Ok((
                    self.matches(
                        owner,
                        &identified,
                        cluster.budget.limits.own_permissions,
                        &allowance,
                    )?,
                    identified,
                ))
            });
            match matched {
                Ok((matches, identified)) => {
                    if identified.1.is_none() {
                        let message = "its SPIFFE id cannot be rendered, or is in another cluster's \
                                       trust domain, so every `deny` by SPIFFE id matches it and \
                                       no `allow` does";
                        NoticeKind::Unresolved.report(out, &cluster.origin(key), message);
                    }
                    kept.push(identified);
                    all.push(matches);
                }
                Err(over) => {
                    let tag = cluster.close(out, key, over);
                    proxy.listed.add_tags(out, [tag]);
                }
            }
        }
        (kept, all)
    }

    fn match_foreign(
        &self,
        author: usize,
        owner: usize,
        proxies: &[Identified<'_>],
        out: &mut Document,
    ) -> Vec<Matches> {
        let [author_cluster, owner] = [author, owner].map(|at| &self.world.clusters[at]);
        let (limits, allowance) = (
            owner.budget.limits,
            owner.budget.joint_allowance(proxies.len()),
        );
        let clusters = self.world.clusters.iter();
        let members =
            clusters.filter(|it| it.config.kuma_meshes.iter().any(|mesh| mesh == self.mesh));
        let share = |limit: usize| limit.div_ceil(members.clone().count().saturating_sub(1).max(1));
        let per_port = share(limits.foreign_permissions);
        let match_all = || {
            let all = proxies
                .iter()
                .map(|it| self.matches(author, it, per_port, &allowance));
            let all = all.collect::<Metered<Vec<_>>>()?;
            // The tags count towards the owner's share of the export, so they must stay well below it.
            let texts = || all.iter().map(|it| it.text);
            check_count(
                texts().max().unwrap_or(0),
                limits.entry_bytes / 4,
                "bytes of tags on one pod",
            )?;
            check_count(texts().sum(), limits.object_bytes, "bytes of tags")?;
            let used: BTreeSet<usize> = all
                .iter()
                .flat_map(|it| &it.selections)
                .map(|it| it.1)
                .collect();
            let rules = used
                .iter()
                .map(|&at| self.policies.all[at].rule_count())
                .sum();
            check_count(
                rules,
                share(limits.foreign_rules),
                "rules for another cluster's pods",
            )?;
            Metered::Ok(all)
        };
        match_all().unwrap_or_else(|over| {
            let (author, owner) = (author_cluster.name(), owner.name());
            let origin = format_compact!("Permissions {author}/{} in {owner}", self.mesh);
            let message = format!(
                "{over}, so the Kuma permissions of `{author}` govern no pod of `{owner}`, and deny \
                 those pods wherever they deny a SPIFFE id"
            );
            NoticeKind::OverLimit.report(out, &origin, message);
            proxies.iter().map(|_| Matches::default()).collect()
        })
    }

    fn matches(
        &self,
        author: usize,
        (proxy, ids): &Identified<'_>,
        per_port: usize,
        allowance: &Allowance<'_>,
    ) -> Metered<Matches> {
        let (mut selections, mut text) = (Vec::new(), 0);
        for (at, inbound) in proxy.inbounds.iter().enumerate() {
            for policy in self.policies.selecting(author, proxy, inbound, allowance)? {
                // Each may become a tag and a port name.
                let size = STEP + 2 * self.policies.all[policy].id.len();
                text += size;
                allowance.check_entry(text)?;
                allowance.spend(size)?;
                selections.push((at, policy));
            }
        }
        // A port obeys only one TrafficPermission, so those do not count.
        let pooled = selections
            .iter()
            .filter(|it| !matches!(self.policies.all[it.1].form, Form::Legacy { .. }));
        let pooled: BTreeSet<_> = pooled
            .map(|&(inbound, policy)| (proxy.inbounds[inbound].port, policy))
            .collect();
        for of_port in Vec::from_iter(pooled).chunk_by(|a, b| a.0 == b.0) {
            check_count(of_port.len(), per_port, "permissions for one port")?;
        }
        let id_tags = ids
            .as_ref()
            .map(|ids| self.mentions[author].id_tags(ids, allowance));
        let id_tags = id_tags.transpose()?;
        text += text_size(id_tags.iter().flatten().map(Name::as_str));
        Ok(Matches {
            selections,
            id_tags,
            text,
        })
    }

    fn write<'m>(
        &self,
        proxy: &Proxy<'_>,
        matches: impl Iterator<Item = (usize, &'m Matches)>,
        attached: &mut Attached,
        out: &mut Document,
    ) {
        let mut tags = vec![member_tag(self.mesh)];
        let mut by_port = BTreeMap::<u16, Vec<(usize, usize)>>::new();
        for (author, matches) in matches {
            let (mentions, author) = (&self.mentions[author], self.world.clusters[author].name());
            tags.extend(mentions.pair_tags(proxy));
            match &matches.id_tags {
                Some(id_tags) => tags.extend_from_slice(id_tags),
                None if mentions.has_ids() => {
                    tags.push(unknown_id_tag(author));
                    attached.has_unknown_ids.insert(author.clone());
                }
                None => {}
            }
            for &(inbound, policy) in &matches.selections {
                by_port
                    .entry(proxy.inbounds[inbound].port)
                    .or_default()
                    .push((inbound, policy));
            }
        }
        let mut ports = Vec::new();
        for (port, selections) in by_port {
            for at in self.governing(proxy, selections) {
                let policy = &self.policies.all[at];
                *attached.governing.entry(at).or_insert(true) &=
                    policy.cluster.name() == proxy.cluster.name();
                tags.push(policy.id.clone());
                ports.push((policy.id.clone(), Port::new(Protocol::TCP, port)));
            }
        }
        proxy.listed.add_tags(out, tags);
        proxy.listed.add_ports(out, ports);
    }

    /// The policies that decide for one port, out of those that select any of its inbounds. Kuma
    /// keeps one set of permissions for each port, so inbounds that share a port pool theirs.
    fn governing(&self, proxy: &Proxy<'_>, mut selections: Vec<(usize, usize)>) -> Vec<usize> {
        const LEGACY: u8 = 0;
        let all = &self.policies.all;
        let level = |&(_, at): &(usize, usize)| match all[at].form {
            Form::Legacy { .. } => LEGACY,
            Form::From(..) => 1,
            Form::Rules(..) => 2,
            Form::Closed => 3,
        };
        let highest = selections.iter().map(level).max();
        selections.retain(|it| Some(level(it)) == highest);
        if highest != Some(LEGACY) {
            return selections.into_iter().map(|(_, at)| at).collect();
        }
        // A port obeys one TrafficPermission: the best fit for the last inbound that has any.
        let rank = |&(inbound, at): &(usize, usize)| {
            let (entry, fit) = (all[at].entry, all[at].best_fit(&proxy.inbounds[inbound]));
            (
                inbound,
                fit,
                entry.meta.created,
                Reverse(&entry.key.name),
                Reverse(at),
            )
        };
        Vec::from_iter(selections.into_iter().max_by_key(rank).map(|(_, at)| at))
    }
}
