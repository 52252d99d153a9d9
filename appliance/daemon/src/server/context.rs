//! What commands act on.

use std::sync::Arc;
use std::time::Duration;

use picket_control::SideNames;
use picket_control::reports::{Connection, Filter};
use picket_engine::Record;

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
    /// Refuses a filter with an unknown name, since an empty result would mislead.
    pub(super) fn check(&self, filter: &Filter) -> Result<(), CommandError> {
        (filter.check(&self.state.policy.snapshot())).map_err(CommandError::Refused)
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
        let matcher = filter.resolve(&snapshot);
        self.tables.scan(|flow| {
            match takes_all || matcher.matches(&Connection::of_flow(flow, &snapshot)) {
                true => visit(flow),
                false => Ok(()),
            }
        })
    }
}
