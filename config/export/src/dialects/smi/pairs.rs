//! The draft `Policy`: pairs of service accounts that are allowed or denied, on every port.

use picket_model::{Action, Document};

use super::identity::{self, ACCOUNT};
use super::mesh::{DENIALS, GRANTS, Mesh};
use crate::dialects::writer::{Traffic, anyone};
use crate::notice::NoticeKind;
use crate::objects::smi::{ANY, Pair};

pub fn lower(mesh: &Mesh<'_>, out: &mut Document) {
    let cluster = mesh.cluster;
    for policy in cluster.inventory.pairs.iter() {
        let (origin, own) = (&cluster.origin(&policy.key), &policy.key.namespace);
        let lists = [
            (&policy.spec.allow, GRANTS, Action::Allow),
            (&policy.spec.deny, DENIALS, Action::Deny),
        ];
        for (pairs, tier, action) in lists {
            for (
                at,
                Pair {
                    source,
                    destination,
                },
            ) in pairs.iter().enumerate()
            {
                let name = format!("{action}[{at}]");
                if destination
                    .namespace
                    .as_ref()
                    .is_some_and(|namespace| namespace != own)
                {
                    let message = format!("{name}: its destination is in another namespace");
                    NoticeKind::NoEffect.report(out, origin, message);
                    continue;
                }
                let from = match (&source.namespace, source.name.as_str()) {
                    (None, ANY) => anyone(),
                    (namespace, name) => {
                        let namespace = namespace.as_ref().unwrap_or(own);
                        cluster.peers(&identity::from_namespace(
                            identity::pods(ACCOUNT, name),
                            namespace,
                        ))
                    }
                };
                let to = cluster.subject(&identity::pods(ACCOUNT, &destination.name).within(own));
                mesh.writer(tier, origin).rule(
                    out,
                    name,
                    action,
                    Traffic::all_ports(from, vec![to]),
                );
            }
        }
    }
}
