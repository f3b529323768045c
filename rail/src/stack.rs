//! A role's rails in order, and the tools that its gate lets through.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::on_demand::{self, MoreTools};
use crate::tool::named_paths;
use crate::{Call, Effect, Prefix, Rail, RailResult, Role, Tool, ToolSpec, Toolset, clip, covers};

/// The most that one rail adds to the system prompt.
const SECTION_BYTES: usize = 64 * 1024;

/// Why rails cannot be stacked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StackError {
    /// A name that no rail has, and a suggestion.
    #[error("unknown rail `{0}`; {1}")]
    UnknownRail(String, String),
    /// A rail, and one that it needs but that was left out.
    #[error("the rail `{0}` needs `{1}`; leave out both or neither")]
    Needs(String, String),
    /// A rail that needs itself.
    #[error("the rail `{0}` depends on itself")]
    Cycle(String),
    /// A tool that cannot be offered.
    #[error("the tool name `{0}` is taken, or is not 1 to 64 letters, digits, `_` and `-`")]
    ToolName(String),
}

/// The rails and tools of one agent.
pub struct Stack {
    role: Role,
    rails: Vec<Arc<dyn Rail>>,
    tools: Vec<OfferedTool>,
    /// Each set of tools, with the name of its rail.
    sets: Vec<(String, Arc<dyn Toolset>)>,
}

struct OfferedTool {
    rail: String,
    spec: ToolSpec,
    tool: Arc<dyn Tool>,
    on_demand: bool,
}

/// What one rail adds to every request.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[doc(hidden)]
pub struct PromptShare {
    /// The rail.
    pub rail: String,
    /// Its part of the system prompt.
    pub section: String,
    /// The tools that are described up front.
    pub tools: Vec<ToolSpec>,
    /// The names of the tools that are described on demand.
    pub on_demand: Vec<String>,
}

impl Stack {
    /// Stacks `rails` in the order given. `descriptions` replace those of the tools that they name.
    pub fn new(
        role: Role,
        rails: Vec<Arc<dyn Rail>>,
        descriptions: &BTreeMap<String, String>,
    ) -> Result<Self, StackError> {
        let mut stack = Self { role, rails, tools: Vec::new(), sets: Vec::new() };
        for rail in stack.rails.clone() {
            let sets = rail.toolsets().into_iter().filter(|set| stack.role.gate.reaches(set.name()));
            stack.sets.extend(sets.map(|set| (rail.name().into(), set)));
            for tool in rail.tools() {
                let spec = on_demand::described(tool.spec(), descriptions);
                if stack.role.gate.admits(&spec.name, tool.effect()) {
                    let on_demand = tool.on_demand() || stack.role.on_demand.contains(&spec.name);
                    stack.offer(OfferedTool { rail: rail.name().into(), spec, tool, on_demand })?;
                }
            }
        }
        let deferred: Vec<_> = stack.tools.iter().filter(|o| o.on_demand).map(|o| o.spec.clone()).collect();
        if !deferred.is_empty() || !stack.sets.is_empty() {
            let tool = Arc::new(MoreTools {
                specs: deferred,
                sets: stack.sets.iter().map(|(_, set)| set.clone()).collect(),
                gate: stack.role.gate.clone(),
                descriptions: descriptions.clone(),
            });
            stack.offer(OfferedTool { rail: String::new(), spec: tool.spec(), tool, on_demand: false })?;
        }
        Ok(stack)
    }

    fn offer(&mut self, offer: OfferedTool) -> Result<(), StackError> {
        if !offer.spec.has_legal_name() || self.tools.iter().any(|other| other.spec.name == offer.spec.name) {
            return Err(StackError::ToolName(offer.spec.name));
        }
        self.tools.push(offer);
        Ok(())
    }

    /// The role.
    pub fn role(&self) -> &Role {
        &self.role
    }

    /// The rails, in the order of their `before_*` hooks.
    pub fn rails(&self) -> &[Arc<dyn Rail>] {
        &self.rails
    }

    /// The names of the tools that may be called, except those in sets.
    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().map(|offer| offer.spec.name.as_str())
    }

    /// The names of the sets of tools that the gate reaches.
    pub fn toolset_names(&self) -> impl Iterator<Item = &str> {
        self.sets.iter().map(|(_, set)| set.name())
    }

    fn set_of(&self, call: &Call) -> Option<&dyn Toolset> {
        let inner = on_demand::unwrap(call);
        let name = &inner.as_ref().unwrap_or(call).name;
        self.sets.iter().find(|(_, set)| covers(set.name(), name)).map(|(_, set)| set.as_ref())
    }

    /// Waits until `call` can be [resolved](Self::resolve), or else gives the refusal for the model.
    pub async fn prepare(&self, call: &Call) -> Result<(), String> {
        let Some(set) = self.set_of(call) else { return Ok(()) };
        set.ready().await.map(drop).map_err(|error| error.to_string())
    }

    /// The gate at dispatch: the tool that `call` reaches and the call as that tool gets it, or else the
    /// refusal for the model.
    pub fn resolve(&self, call: &Call) -> Result<(Arc<dyn Tool>, Call), String> {
        let call = on_demand::unwrap(call).unwrap_or_else(|| call.clone());
        let is_it = |tool: &Arc<dyn Tool>| {
            tool.spec().name == call.name && self.role.gate.admits(&call.name, tool.effect())
        };
        let fixed =
            self.tools.iter().find(|offer| offer.spec.name == call.name).map(|offer| offer.tool.clone());
        match fixed.or_else(|| self.set_of(&call)?.tools().into_iter().find(is_it)) {
            Some(tool) => Ok((tool, call)),
            None => Err(format!(
                "the tool `{}` is not available to the {} role. Its tools are: {}.",
                clip(&call.name, 100),
                self.role.name,
                self.tool_names().collect::<Vec<_>>().join(", ")
            )),
        }
    }

    /// Whether `call` reaches a tool that can change something, or may yet reach one.
    pub fn acts(&self, call: &Call) -> bool {
        self.resolve(call).map_or_else(
            |_| self.set_of(call).is_some(),
            |(tool, call)| tool.effect_of(&call.parsed().unwrap_or_default().into()) != Effect::Read,
        )
    }

    /// True if a rail wants the result of `call` to stay in the context.
    pub fn pins(&self, call: &Call) -> bool {
        self.rails.iter().any(|rail| rail.pins(call))
    }

    /// The files that `call` names.
    pub fn paths(&self, call: &Call) -> Vec<String> {
        match self.resolve(call) {
            Ok((tool, call)) => tool.paths(&call.parsed().unwrap_or_default().into()),
            Err(_) => named_paths(&call.parsed().unwrap_or_default().into()),
        }
    }

    /// What the role itself, under an empty name, and then each rail adds to every request.
    #[doc(hidden)]
    pub async fn shares(&self) -> RailResult<Vec<PromptShare>> {
        let mut sections = vec![("", self.role.prompt.clone())];
        for rail in &self.rails {
            let section = rail.prompt().await.map_err(|error| format!("{}: {error}", rail.name()))?;
            sections.push((rail.name(), section.unwrap_or_default()));
        }
        let share = |(rail, section): (&str, String)| {
            let offers = || self.tools.iter().filter(|offer| offer.rail == rail);
            let sets = self.sets.iter().filter(|(owner, _)| owner == rail).map(|(_, set)| set.name().into());
            PromptShare {
                rail: rail.into(),
                section: clip(section.trim(), SECTION_BYTES).into(),
                tools: offers().filter(|o| !o.on_demand).map(|o| o.spec.clone()).collect(),
                on_demand: offers()
                    .filter(|o| o.on_demand)
                    .map(|o| o.spec.name.clone())
                    .chain(sets)
                    .collect(),
            }
        };
        Ok(sections.into_iter().map(share).collect())
    }

    /// Renders the start of every request, under the name `key`.
    pub async fn prefix(&self, key: String) -> RailResult<Prefix> {
        let shares = self.shares().await?;
        let sections: Vec<_> = shares.iter().map(|s| s.section.as_str()).filter(|s| !s.is_empty()).collect();
        let tools = self.tools.iter().filter(|o| !o.on_demand).map(|o| o.spec.clone()).collect();
        Ok(Prefix { key, system: sections.join("\n\n"), tools })
    }
}
