//! Opens the user's store of lessons, for `bogie reflections`.

use std::time::Duration;

use bogie_reflections::{Access, Store};

use crate::config::folders::{check_lessons_file, lessons_file};
use crate::error::{Error, Result};
use crate::home::{Home, make_private};
use crate::repository;
use crate::runtime::{AgentConfig, Launch};

/// How long another process's lock on the store is waited for.
const TO_OPEN: Duration = Duration::from_secs(30);

/// Opens the store of lessons that `launch` names, and gives the scope of its workspace there.
pub fn lessons(home: &Home, launch: &Launch, access: Access) -> Result<(Store, String)> {
    let AgentConfig { config, workspace, .. } = AgentConfig::new(home, launch, None)?;
    check_lessons_file(&config.settings, &workspace)?;
    let file = lessons_file(config.settings.reflections.store.as_deref(), &home.data);
    if let Some(folder) = file.parent().filter(|_| access == Access::Write) {
        make_private(folder)?;
    }
    let mut store = Store::open(&file, access, TO_OPEN).map_err(Error::failed)?;
    let scope = store.scope(repository::names(workspace)).map_err(Error::failed)?;
    Ok((store, scope))
}
