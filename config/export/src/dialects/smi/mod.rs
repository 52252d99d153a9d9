//! The Service Mesh Interface: TrafficTarget, and the 2019 drafts' `Policy` and roles.
//!
//! All of them pool their grants in one tier of the destination's cluster. Denials come in the
//! next, so an allow always beats a deny. A grant never reaches beyond its own namespace, unless
//! a cluster-scoped binding makes it.

mod identity;
mod pairs;
mod roles;
mod routes;
mod target;

use compact_str::format_compact;
use picket_model::{Document, End, Name, Ports, Protocol};

pub use identity::Identities;
pub use pairs::Pairs;
pub use roles::{Binding, Role};
pub use routes::Route;
pub use target::Target;

use super::{Slot, declare};
use crate::NoticeKind;
use crate::world::{PodQuery, Site, World};

const GRANTS: &str = "grants";
const DENIALS: &str = "denials";
const ANY: &str = "*";

pub fn lower(world: &World<'_>, out: &mut Document) {
    let has_rules = |site: &Site<'_>| {
        let inventory = site.inventory;
        !(inventory.targets.is_empty()
            && inventory.pairs.is_empty()
            && inventory.bindings.is_empty())
    };
    if world.sites.iter().any(has_rules) {
        identity::tag_pods(world, out);
    }
    for site in &world.sites {
        let stage = &format_compact!("{}/smi", site.name());
        declare(
            out,
            stage,
            End::Destination,
            Some(site.name()),
            &[GRANTS, DENIALS],
        );
        let mesh = Mesh { world, site, stage };
        target::lower(&mesh, out);
        pairs::lower(&mesh, out);
        roles::lower(&mesh, out);
        for namespace in &site.config.smi_namespaces {
            let origin = &format_compact!("SMI {}/{namespace}", site.name());
            let pods = site.subject(&PodQuery::default().within(namespace));
            mesh.slot(DENIALS, origin).isolate(out, pods);
        }
    }
}

/// SMI in one cluster.
struct Mesh<'a> {
    world: &'a World<'a>,
    site: &'a Site<'a>,
    stage: &'a Name,
}

impl Mesh<'_> {
    fn slot<'a>(&'a self, tier: &'a str, origin: &'a Name) -> Slot<'a> {
        let stage = self.stage;
        Slot {
            stage,
            tier,
            origin,
        }
    }

    /// Reports a grant that is limited to certain HTTP requests. Returns whether it stands.
    fn allows_unseen(&self, out: &mut Document, origin: &Name, rule: &str) -> bool {
        let strict = self.world.config.strict;
        let effect = match strict {
            true => "its TCP grant is withheld",
            false => "its ports are open and the rest is left to the mesh",
        };
        let message =
            format!("{rule}: picket cannot see HTTP paths, methods or headers, so {effect}");
        NoticeKind::Unenforceable.report(out, origin, message);
        !strict
    }

    /// Reports grants where nothing is denied to begin with.
    fn note_if_off(&self, out: &mut Document, origin: &Name, namespace: &Name) {
        if !self.site.config.smi_namespaces.contains(namespace) {
            let message =
                format!("`smi_namespaces` lacks `{namespace}`, so SMI closes nothing there");
            NoticeKind::NoEffect.report(out, origin, message);
        }
    }
}

fn every_port(protocol: Protocol) -> Ports {
    Ports::Range {
        protocol,
        first: 1,
        last: u16::MAX,
    }
}
