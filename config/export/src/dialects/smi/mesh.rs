//! What SMI's kinds share within one cluster.

use picket_model::{Document, Name, Ports, Protocol};

use crate::dialects::writer::RuleWriter;
use crate::notice::NoticeKind;
use crate::world::{ClusterState, World};

/// The cost of resolving one reference, which may end in a notice.
pub const REFERENCE_BYTES: usize = 256;

pub const GRANTS: &str = "grants";
pub const DENIALS: &str = "denials";

/// SMI in one cluster.
pub struct Mesh<'a> {
    pub world: &'a World<'a>,
    pub cluster: &'a ClusterState<'a>,
    pub stage: &'a Name,
}

impl Mesh<'_> {
    pub fn writer<'a>(&'a self, tier: &'a str, origin: &'a Name) -> RuleWriter<'a> {
        let stage = self.stage;
        RuleWriter {
            stage,
            tier,
            origin,
        }
    }

    /// Reports a grant in a namespace where SMI is not enforced.
    pub fn report_if_not_enforced(&self, out: &mut Document, origin: &Name, namespace: &Name) {
        if !self.cluster.config.smi_namespaces.contains(namespace) {
            let message =
                format!("`smi_namespaces` lacks `{namespace}`, so SMI closes nothing there");
            NoticeKind::NoEffect.report(out, origin, message);
        }
    }
}

pub fn every_port(protocol: Protocol) -> Ports {
    Ports::Range {
        protocol,
        first: 0,
        last: u16::MAX,
    }
}
