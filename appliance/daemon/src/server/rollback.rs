//! Rolls the rules back, and previews that.

use std::sync::mpsc;

use picket_control::reports::{HoldPreview, HoldRequest};

use super::context::CommandContext;
use super::response::{CommandError, Response};
use crate::shared::ReloadCommand;

impl CommandContext<'_, '_> {
    pub(super) fn hold(
        &self,
        request: HoldRequest,
        response: &mut Response,
    ) -> Result<(), CommandError> {
        self.ask_reloader(ReloadCommand::Hold(request), response)?;
        response.item(&self.policy_status())
    }

    pub(super) fn preview_hold(
        &self,
        request: HoldRequest,
        response: &mut Response,
    ) -> Result<(), CommandError> {
        let (sender, receiver) = mpsc::channel();
        self.ask_reloader(ReloadCommand::PreviewHold(request, sender), response)?;
        let refused =
            |why: String| CommandError::Refused(format!("cannot write the preview: {why}"));
        let (policy, hold) = receiver.recv().map_err(|why| refused(why.to_string()))?;
        let written = self.state.archive.write_preview(&policy);
        let (folder, export) = written.map_err(|why| refused(why.to_string()))?;
        response.item(&HoldPreview {
            hold,
            folder,
            export,
        })
    }
}
