//! Masks a stored run's changes and queued messages, for a page or an export.

use std::sync::Arc;

use bogie_rail::State;

use super::{History, Summary};
use crate::error::Result;
use crate::providers;
use crate::secrets::{Secrets, WorkspaceSecrets};

impl History {
    /// `patch` without the providers' keys and the secrets of the run's workspace. It may no longer apply.
    pub fn mask_patch(&self, patch: &[u8]) -> Result<Vec<u8>> {
        let (summary, state) = self.read()?;
        Ok(self.secrets(&summary, &state).redact_patch(patch))
    }

    /// The secrets that the run's own process masks.
    pub(super) fn secrets(&self, summary: &Summary, state: &State) -> Secrets {
        let workspace = WorkspaceSecrets::load(&self.home, &summary.origin, summary.started);
        providers::mask_presets();
        let secrets = Secrets::of(Arc::new(workspace));
        secrets.recall(state);
        secrets
    }
}
