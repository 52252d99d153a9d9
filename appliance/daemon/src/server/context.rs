//! What commands act on.

use std::sync::Arc;
use std::time::Duration;

use picket_control::SideNames;
use picket_control::reports::{Connection, Filter};
use picket_engine::Record;
use picket_model::text::Plain;

use super::response::{CommandError, Response};
use crate::flows::FlowTables;
use crate::shared::{EventBus, ReloadCommand};
use crate::state::DaemonState;
use crate::{Requests, metrics};

pub struct CommandContext<'a, 'u> {
    pub state: &'a DaemonState<'a, 'u>,
    pub tables: &'a FlowTables<'a>,
    pub bus: &'a Arc<EventBus>,
    pub sides: &'a SideNames,
    pub requests: &'a Requests,
    pub metrics: Option<&'a metrics::Endpoint>,
}

impl CommandContext<'_, '_> {
    /// Refuses a filter with an unknown cluster, since an empty result would mislead.
    pub(super) fn check(&self, filter: &Filter) -> Result<(), CommandError> {
        let snapshot = self.state.policy.snapshot();
        let Some(unknown) = (filter.clusters()).find(|name| snapshot.cluster_id(name).is_none())
        else {
            return Ok(());
        };
        let known = snapshot.policy().clusters().iter();
        let known: Vec<_> = known.map(|cluster| cluster.name.as_str()).collect();
        Err(CommandError::Refused(format!(
            "no cluster is named `{}`: give an address, or start with one of {}",
            Plain(unknown),
            known.join(", ")
        )))
    }

    /// Has the reload thread carry out `command`, and waits until it has.
    pub(super) fn ask_reloader(
        &self,
        command: ReloadCommand,
        response: &mut Response,
    ) -> Result<(), CommandError> {
        let reply = self.state.policy.request(command);
        self.requests.doorbell.ring();
        loop {
            match reply.try_recv() {
                Ok(outcome) => return outcome.map_err(CommandError::Refused),
                Err(_) => response.pause(Duration::from_millis(5))?,
            }
        }
    }

    pub(super) fn each_match(
        &self,
        filter: &Filter,
        mut visit: impl FnMut(&Record) -> Result<(), CommandError>,
    ) -> Result<(), CommandError> {
        self.check(filter)?;
        let (snapshot, takes_all) = (self.state.policy.snapshot(), filter.is_empty());
        self.tables.scan(|flow| {
            match takes_all || filter.matches(&Connection::of_flow(flow, &snapshot)) {
                true => visit(flow),
                false => Ok(()),
            }
        })
    }
}
