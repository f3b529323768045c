//! The rails that there are, and the choice of those that one agent gets.

use std::sync::Arc;

use crate::{Capability, RailFactory, RailInfo, StackError, suggest};

/// Factories of rails, in the order in which their rails are stacked.
#[derive(Clone, Default)]
pub struct Registry(Vec<(Arc<RailInfo>, Arc<dyn RailFactory>)>);

impl Registry {
    /// Adds a factory last, or in the place of the one with the same name. One that replaces a guard is a guard too,
    /// and reaches every agent that the old one did.
    pub fn add(&mut self, factory: Arc<dyn RailFactory>) {
        let mut info = factory.info();
        let Some(entry) = self.0.iter_mut().find(|(other, _)| other.name == info.name) else {
            return self.0.push((Arc::new(info), factory));
        };
        let old = &entry.0;
        if old.guards {
            info.guards = true;
            info.inherited |= old.inherited;
            if old.is_automatic() {
                info.stacking = old.stacking;
            }
        }
        *entry = (Arc::new(info), factory);
    }

    /// What is known of each rail.
    pub fn infos(&self) -> impl Iterator<Item = &RailInfo> + Clone {
        self.0.iter().map(|(info, _)| &**info)
    }

    /// What is known of the rail `name`.
    pub fn info(&self, name: &str) -> Result<&RailInfo, StackError> {
        self.position(name).map(|index| &*self.0[index].0)
    }

    /// The names of the rails that do this job.
    pub fn providers(&self, capability: Capability) -> impl Iterator<Item = &str> {
        self.infos().filter(move |info| info.provides == Some(capability)).map(|info| info.name.as_str())
    }

    /// Chooses the rails in `wanted` and those that they need, but none in `without`. They keep the registry's
    /// order, except that a rail comes after those that it needs.
    pub fn select(
        &self,
        wanted: &[String],
        without: &[String],
    ) -> Result<Vec<(&RailInfo, &dyn RailFactory)>, StackError> {
        for name in wanted.iter().chain(without) {
            self.position(name)?;
        }
        let mut chosen = Vec::new();
        for (index, info) in self.infos().enumerate() {
            if wanted.contains(&info.name) && !without.contains(&info.name) {
                self.place(index, without, &mut chosen, 0)?;
            }
        }
        Ok(chosen.into_iter().map(|index| (&*self.0[index].0, &*self.0[index].1)).collect())
    }

    fn position(&self, name: &str) -> Result<usize, StackError> {
        self.infos().position(|info| info.name == name).ok_or_else(|| {
            StackError::UnknownRail(name.into(), suggest(name, self.infos().map(|info| info.name.as_str())))
        })
    }

    /// Appends a rail to `chosen`, after the rails that it needs.
    fn place(
        &self,
        index: usize,
        without: &[String],
        chosen: &mut Vec<usize>,
        depth: usize,
    ) -> Result<(), StackError> {
        let (info, _) = &self.0[index];
        if chosen.contains(&index) {
            return Ok(());
        }
        if depth > self.0.len() {
            return Err(StackError::Cycle(info.name.clone()));
        }
        for need in &info.needs {
            if without.contains(need) {
                return Err(StackError::Needs(info.name.clone(), need.clone()));
            }
            self.place(self.position(need)?, without, chosen, depth + 1)?;
        }
        chosen.push(index);
        Ok(())
    }
}

impl Extend<Arc<dyn RailFactory>> for Registry {
    fn extend<I: IntoIterator<Item = Arc<dyn RailFactory>>>(&mut self, factories: I) {
        for factory in factories {
            self.add(factory);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Toolbox;

    fn factory(name: &str, needs: &[&str]) -> Arc<dyn RailFactory> {
        let info = needs.iter().fold(RailInfo::new(name, ""), |info, need| info.needs(need));
        info.shared(Arc::new(Toolbox::new(name, Vec::new())))
    }

    fn registry() -> Registry {
        let mut registry = Registry::default();
        registry.extend([
            factory("a", &["c"]),
            factory("b", &[]),
            factory("c", &[]),
            factory("x", &["y"]),
            factory("y", &["x"]),
        ]);
        registry
    }

    fn order_in(registry: &Registry, asked: &[&str]) -> String {
        match registry.select(&Vec::from_iter(asked.iter().map(|&name| name.into())), &[]) {
            Ok(chosen) => chosen.iter().map(|(info, _)| info.name.as_str()).collect(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_rail_brings_what_it_needs_and_comes_after_it() {
        let order = |asked| order_in(&registry(), asked);
        assert_eq!(order(&["b", "a"]), "cab");
        assert_eq!(order(&["c", "b"]), "bc");
        assert_eq!(order(&["x"]), "the rail `x` depends on itself");
    }

    #[test]
    fn a_factory_with_a_known_name_takes_the_place_of_the_old_one() {
        let mut registry = registry();
        registry.add(factory("a", &[]));
        assert_eq!(order_in(&registry, &["b", "a"]), "ab");
    }

    #[test]
    fn the_replacement_of_a_guard_reaches_the_agents_that_the_guard_did() {
        let mut guard = RailInfo::new("guard", "").always();
        guard.guards = true;
        guard.inherited = true;
        let mut registry = Registry::default();
        for info in [guard, RailInfo::new("guard", "").on_request()] {
            registry.add(info.shared(Arc::new(Toolbox::new("guard", Vec::new()))));
        }
        let info = registry.info("guard").unwrap();
        assert!(info.guards && info.inherited && info.is_automatic());
    }
}
