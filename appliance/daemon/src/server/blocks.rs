//! Sets, merges and removes blocks.

use std::collections::HashSet;

use nix::unistd::User;
use picket_control::Merged;
use picket_control::reports::BlockOutcome;
use picket_engine::Record;
use picket_engine::settings::Mode;
use picket_model::Timestamp;
use picket_policy::{Block, BlockIndex, BlockRequest, BlockSet, Snapshot};

use super::context::CommandContext;
use super::response::{CommandError, Response};
use crate::flows::WorkersStopped;
use crate::shared::{EditResult, FlowEdit, ReloadCommand};

/// The most blocks that one command names in the log.
const LOGGED: usize = 10;

fn log_blocks(change: &str, blocks: &[Block]) {
    for block in blocks.iter().take(LOGGED) {
        log::info!("{change}: {block}");
    }
    if let more @ 1.. = blocks.len().saturating_sub(LOGGED) {
        log::info!("{change}: {more} more");
    }
}

fn is_open(flow: &Record) -> bool {
    flow.ended().is_none() && !flow.phase().is_finished()
}

impl CommandContext<'_, '_> {
    pub(super) fn block(
        &self,
        yes: bool,
        dry_run: bool,
        response: &mut Response,
    ) -> Result<(), CommandError> {
        let mut request: BlockRequest = response.read_body()?;
        let uid = response.client_user()?;
        // Anyone can set SUDO_USER, so only root is believed.
        request.sudo_user.take_if(|_| !uid.is_root());
        let (store, snapshot) = (&self.state.policy.blocks, self.state.policy.snapshot());
        let now = Timestamp::now();
        let blocks = (request.check_names(snapshot.policy()))
            .and_then(|()| request.blocks(client_name(response)?.into(), now))
            .map_err(CommandError::Refused)?;
        let index = snapshot.index_blocks(blocks.as_slice().into());
        let mut flows = self.open_flows_under(&snapshot, &index)?;
        if let Some(why) = request
            .too_wide(snapshot.policy().clusters())
            .filter(|_| !yes)
        {
            return Err(CommandError::Refused(format!(
                "{why}, with {} open flows: add --yes to block it",
                flows.len()
            )));
        }
        if !dry_run {
            (store.edit(|set| set.add(&blocks, now))).map_err(CommandError::Refused)?;
            log_blocks("blocked", &blocks);
            self.ask_reloader(ReloadCommand::ApplyBlocks, response)?;
            // A flow that a packet has had cut since is in the first list only.
            flows.extend(self.open_flows_under(&snapshot, &index)?);
            flows = self.cut(flows)?;
            self.ensure_saved()?;
        }
        response.item(&BlockOutcome {
            flows: flows.len(),
            services: Vec::from_iter(snapshot.services_with_blocked_backends(&index)),
            has_state_dir: store.has_state_dir,
            closes_audit: self.state.policy.mode() == Mode::Audit,
            blocks,
        })
    }

    pub(super) fn unblock(&self, response: &mut Response) -> Result<(), CommandError> {
        let names: Option<Vec<String>> = response.read_body()?;
        let user = client_name(response).map_err(CommandError::Refused)?;
        let remove = |set: &mut BlockSet| set.remove(names.as_deref(), Timestamp::now());
        let removed = (self.state.policy.blocks.edit(remove)).map_err(CommandError::Refused)?;
        log_blocks(&format!("unblocked by {user}"), &removed);
        self.ask_reloader(ReloadCommand::ApplyBlocks, response)?;
        removed.iter().try_for_each(|block| response.item(block))?;
        self.ensure_saved()
    }

    pub(super) fn merge_blocks(
        &self,
        fleet_serial: Option<u64>,
        response: &mut Response,
    ) -> Result<(), CommandError> {
        let store = &self.state.policy.blocks;
        let (merged, has_changed) = store.merge(response.read_body()?, fleet_serial);
        let merged: Merged = merged.map_err(CommandError::Refused)?;
        if has_changed {
            let source = fleet_serial.map_or("the other box", |_| "the fleet");
            log::info!(
                "blocks in force after a change from {source}: {}",
                store.list().len()
            );
            self.ask_reloader(ReloadCommand::ApplyBlocks, response)?;
            let snapshot = self.state.policy.snapshot();
            self.cut(self.open_flows_under(&snapshot, snapshot.blocks())?)?;
        }
        response.item(&merged)
    }

    /// Every worker takes part in the scan, so each has the latest snapshot for its next frames.
    fn open_flows_under(
        &self,
        snapshot: &Snapshot,
        blocks: &BlockIndex,
    ) -> Result<Vec<Record>, WorkersStopped> {
        let mut flows = Vec::new();
        self.tables.scan(|flow| {
            if is_open(flow) && flow.block(snapshot, blocks).is_some() {
                flows.push(*flow);
            }
            Ok::<_, WorkersStopped>(())
        })?;
        Ok(flows)
    }

    /// Cuts those of `flows` that the blocks in force match, and returns each of them once.
    fn cut(&self, mut flows: Vec<Record>) -> Result<Vec<Record>, WorkersStopped> {
        let mut seen = HashSet::new();
        flows.retain(|flow| seen.insert(flow.key_bytes()));
        let (mut cut, edits) = (Vec::new(), flows.into_iter());
        let edits = edits.map(|flow| (FlowEdit::ApplyBlocks, flow));
        self.tables.edit(edits, |_, flow, result| {
            cut.extend((result == EditResult::Done).then_some(*flow));
        })?;
        Ok(cut)
    }

    fn ensure_saved(&self) -> Result<(), CommandError> {
        self.state
            .policy
            .blocks
            .problem()
            .map_or(Ok(()), |problem| {
                let message =
                    format!("the change is in force, but a restart would undo it: {problem}");
                Err(CommandError::Refused(message))
            })
    }
}

fn client_name(response: &Response) -> Result<String, String> {
    let uid =
        (response.client_user()).map_err(|why| format!("cannot identify the client: {why}"))?;
    let user = User::from_uid(uid).ok().flatten();
    Ok(user.map_or_else(|| format!("uid {uid}"), |user| user.name))
}
