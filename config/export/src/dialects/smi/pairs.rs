//! The draft `Policy`: pairs of service accounts that are allowed or denied, on every port.

use picket_model::{Action, Document};

use super::identity::{self, ACCOUNT};
use super::mesh::{DENIALS, GRANTS, Mesh};
use crate::dialects::over_limit::try_lower;
use crate::dialects::writer::{Traffic, anyone};
use crate::notice::NoticeKind;
use crate::objects::smi::{ANY, Pair, Pairs};
use crate::objects::{Entry, PodQuery};
use crate::world::budget::{Allowance, Metered};

pub fn lower(mesh: &Mesh<'_>, out: &mut Document) {
    let cluster = mesh.cluster;
    for policy in cluster.inventory.pairs.iter() {
        let effect = "it grants nothing, and denies what no other object grants in its namespace";
        let lower = |allowance: &Allowance<'_>, out: &mut Document| {
            lower_pairs(mesh, policy, allowance, out)
        };
        if !try_lower(cluster, &policy.key, effect, out, lower) {
            let pods = cluster.subject(&PodQuery::default().within(&policy.key.namespace));
            mesh.writer(DENIALS, &cluster.origin(&policy.key))
                .isolate(out, pods);
        }
    }
}

fn lower_pairs(
    mesh: &Mesh<'_>,
    policy: &Entry<Pairs>,
    allowance: &Allowance<'_>,
    out: &mut Document,
) -> Metered {
    let cluster = mesh.cluster;
    let (origin, own) = (&cluster.origin(&policy.key), &policy.key.namespace);
    let lists = [
        (&policy.spec.allow, GRANTS, Action::Allow),
        (&policy.spec.deny, DENIALS, Action::Deny),
    ];
    for (pairs, tier, action) in lists {
        for (at, pair) in pairs.iter().enumerate() {
            let (
                Pair {
                    source,
                    destination,
                },
                name,
            ) = (pair, format!("{action}[{at}]"));
            if destination.namespace.as_ref().is_some_and(|it| it != own) {
                let message = format!("{name}: its destination is in another namespace");
                allowance.spend(origin.len() + message.len())?;
                NoticeKind::NoEffect.report(out, origin, message);
                continue;
            }
            let from = match (&source.namespace, source.name.as_str()) {
                (None, ANY) => anyone(),
                (namespace, name) => {
                    let (pods, namespace) = (
                        identity::pods(ACCOUNT, name),
                        namespace.as_ref().unwrap_or(own),
                    );
                    cluster.peers(&identity::from_namespace(pods, namespace))
                }
            };
            let to = cluster.subject(&identity::pods(ACCOUNT, &destination.name).within(own));
            let traffic = Traffic::all_ports(from, vec![to]);
            mesh.writer(tier, origin)
                .metered_rule(allowance, out, name, action, traffic)?;
        }
    }
    Ok(())
}
