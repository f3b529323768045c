//! Masks a stored run's changes, for a page or an export.

use std::sync::Arc;

use super::History;
use crate::error::Result;
use crate::providers;
use crate::secrets::{Secrets, WorkspaceSecrets};

impl History {
    /// `patch` without the providers' keys and the secrets of the run's workspace. It may no longer apply.
    pub fn mask_patch(&self, patch: &[u8]) -> Result<Vec<u8>> {
        let (summary, state) = self.read()?;
        let workspace = WorkspaceSecrets::load(&self.home, &summary.origin, summary.started);
        providers::mask_presets();
        let secrets = Secrets::of(Arc::new(workspace));
        secrets.recall(&state);
        Ok(secrets.redact_patch(patch))
    }
}
