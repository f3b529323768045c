//! Runs a provider's `key_command`, and keeps its key until the provider refuses it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::clip;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::error::{Error, Result};
use crate::secrets;
use crate::unconfined::path_outside;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const OUTPUT_BYTES: u64 = 64 << 10;

/// Where a `key_command` runs. It has the user's rights, so it must run nothing that an agent could have written.
#[derive(Clone, Default)]
pub(crate) struct CommandPlace {
    /// The folder that the command starts in.
    pub folder: PathBuf,
    /// The agents' workspace, whose folders are taken off the `PATH`.
    pub workspace: PathBuf,
}

pub(super) struct KeyCommand {
    provider: String,
    command: String,
    place: CommandPlace,
    key: tokio::sync::Mutex<Option<String>>,
}

impl KeyCommand {
    /// All models of a provider, and all messages of a chat, share one key.
    pub fn shared(provider: &str, command: &str, place: &CommandPlace) -> Arc<Self> {
        type Known = BTreeMap<(String, String, PathBuf), Arc<KeyCommand>>;
        static KNOWN: parking_lot::Mutex<Known> = parking_lot::Mutex::new(BTreeMap::new());
        let new = || Self {
            provider: provider.into(),
            command: command.into(),
            place: place.clone(),
            key: None.into(),
        };
        let id = (provider.into(), command.into(), place.workspace.clone());
        KNOWN.lock().entry(id).or_insert_with(|| Arc::new(new())).clone()
    }

    /// The key. The command runs if there is none yet, or if the one in hand is the `refused` one.
    pub async fn key(&self, refused: Option<&str>) -> Result<String> {
        let mut kept = self.key.lock().await;
        if let Some(key) = kept.as_deref().filter(|&key| Some(key) != refused) {
            return Ok(key.into());
        }
        let timed_out = |_| Err(format!("did not end within {} s", TIME_LIMIT.as_secs()));
        let key = tokio::time::timeout(TIME_LIMIT, self.run()).await.unwrap_or_else(timed_out);
        let key = key.map_err(|cause| {
            Error::refused(format!("[providers.{}]: `key_command` {cause}", self.provider))
        })?;
        secrets::add_key(&key);
        Ok(kept.insert(key).clone())
    }

    async fn run(&self) -> Result<String, String> {
        let CommandPlace { folder, workspace } = &self.place;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &self.command]).env("PATH", path_outside(workspace));
        command.current_dir(if folder.is_dir() { folder.as_path() } else { "/".as_ref() });
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().map_err(|error| format!("cannot be run: {error}"))?;
        let (printed, complaint) = tokio::join!(read(child.stdout.take()), read(child.stderr.take()));
        let status = child.wait().await.map_err(|error| format!("cannot be run: {error}"))?;
        let key = printed.trim_start_matches('\u{feff}').trim();
        if !status.success() {
            let complaint = secrets::Secrets::default().redact_text(complaint.trim());
            Err(format!("failed ({status}). {}", clip(&complaint, 600)).trim_end().into())
        } else if key.is_empty() {
            Err("printed no key".into())
        } else if printed.len() as u64 >= OUTPUT_BYTES || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            Err("must print the key alone, on one line".into())
        } else {
            Ok(key.into())
        }
    }
}

async fn read(pipe: Option<impl AsyncReadExt + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        // A failure to read shows as a missing key.
        pipe.take(OUTPUT_BYTES).read_to_end(&mut bytes).await.ok();
    }
    String::from_utf8_lossy(&bytes).into()
}
