//! Joins the rail of `bogie-reflections` to the user's store of lessons and to the run's repository.

use std::sync::Arc;

use bogie_rail::RailFactory;
use bogie_reflections::{Access, LessonSource, Reflections};

use crate::config::ReflectionSettings;
use crate::config::folders::lessons_file;
use crate::repository;

pub(super) fn factory() -> Arc<dyn RailFactory> {
    Reflections::info().factory(|options, context| {
        let ReflectionSettings { store, frozen } = context.agent.setting("reflections")?;
        let source = context.run_state.get_or_init(|| {
            let file = lessons_file(store.as_deref(), &context.agent.data_folder);
            let access = if frozen == Some(true) { Access::Read } else { Access::Write };
            let workspace = context.agent.run_workspace.clone();
            LessonSource::new(file, access, move || repository::names(workspace.clone()))
        });
        Reflections::new(options, source, context)
    })
}
