//! The daemon's end of the connections that copy flows between the boxes of a pair.

use std::io::{self, Read, Write};

use picket_control::{Batch, NEXT_BATCH, REPLICATION_TIMEOUT, SideNames};

use super::context::CommandContext;
use super::response::{CommandError, Response};
use crate::flows::SideMap;
use crate::pair::{FlowReceiver, FlowSender};
use crate::shared::Pair;

impl CommandContext<'_, '_> {
    pub(super) fn pair(&self) -> Result<&Pair, CommandError> {
        let remedy = "this picket is not one of a pair: set `paired = true` in picket.toml";
        (self.state.pair).ok_or_else(|| CommandError::Refused(remedy.into()))
    }

    pub(super) fn send_flows(&self, response: &mut Response) -> Result<(), CommandError> {
        let (pair, workers) = (self.pair()?, self.state.workers);
        let mut sender = FlowSender::begin(pair, self.state.tap, workers.handles.len());
        response.item(self.sides)?;
        let mut stream = response.binary_stream(REPLICATION_TIMEOUT)?;
        loop {
            stream.read_exact(&mut [0])?;
            let batch = sender.next_batch().map_err(io::Error::other);
            let batch = batch.inspect_err(|why| log::warn!("the standby must copy again: {why}"));
            batch?.write(stream)?;
        }
    }

    pub(super) fn receive_flows(
        &self,
        sides: &SideNames,
        is_mirror: bool,
        response: &mut Response,
    ) -> Result<(), CommandError> {
        let side_map = SideMap::new(sides, self.sides);
        let mut receiver = FlowReceiver::begin(self.pair()?, self.tables, side_map, is_mirror);
        response.item(&())?;
        let mut stream = response.binary_stream(REPLICATION_TIMEOUT)?;
        loop {
            let batch = Batch::read(stream)?;
            let applied = receiver.apply(&batch, &self.state.policy.snapshot());
            applied
                .map_err(|why| io::Error::other(why.to_string()))
                .inspect_err(|why| {
                    log::warn!("the other box's flows must be copied again: {why}")
                })?;
            stream.write_all(&NEXT_BATCH)?;
        }
    }
}
