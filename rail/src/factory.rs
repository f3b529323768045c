//! How a rail is declared and built.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{AgentInfo, AgentKind, OptionsType, Rail, RailContext, RailResult};

/// Builds a rail for each agent that gets it. [`RailInfo::factory`] makes one from a closure.
pub trait RailFactory: Send + Sync {
    /// What is known of the rail without building it.
    fn info(&self) -> RailInfo;

    /// Builds the rail for one agent. An error refuses the agent before anything is spent.
    fn build(&self, context: &RailContext) -> RailResult<Arc<dyn Rail>>;
}

/// What is known of a rail without building it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RailInfo {
    /// The name in roles, `--with`, `--without` and `[rails.NAME]`.
    pub name: String,
    /// One line for people.
    pub description: String,
    /// The rails that must come before this one.
    pub needs: Vec<String>,
    /// Each tool that the rail may bring, with its default description. Roles, policies and `[tools.NAME]` can name
    /// only these.
    pub tools: Vec<(String, String)>,
    /// The type of the rail's `[rails.NAME]` table.
    pub options: OptionsType,
    /// Which agents get the rail.
    pub stacking: Stacking,
    /// True if a repository needs trust to leave the rail out. That always holds for an automatic rail.
    pub guards: bool,
    /// True if each child of an agent with this rail gets it too, whatever the child's role.
    pub inherited: bool,
    /// True if a role's list of `tools` does not apply to this rail's tools. They must give no power over files.
    pub ignores_tool_list: bool,
    /// The job that the harness and its front ends count on this rail for.
    pub provides: Option<Capability>,
    /// The error for a user who asks for the rail by name, if that is not allowed.
    pub refuse_with: Option<&'static str>,
    /// The error for a user who leaves the rail out, if that is not allowed.
    pub refuse_without: Option<&'static str>,
}

/// Which agents get a rail.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Stacking {
    /// Each agent for which the function is true, whatever its role.
    Automatic(fn(&AgentInfo) -> bool),
    /// Each agent whose role names the rail or names no rails at all.
    Usual,
    /// Each agent whose role names the rail, or for which the user asks with `--with`.
    OnRequest,
}

/// A job that code outside the rails depends on, so that it need not know which rail does the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capability {
    /// It holds answers against `--check` and `--goal`.
    Goal,
    /// It records checkpoints. A flow then records them around its steps too.
    Checkpoints,
    /// It commits the agent's changes. A flow then commits after its steps too.
    Commits,
    /// It offers `bash`. A flow's commands go through it.
    Shell,
    /// It lets the model wait for a job, so a command that outlasts its wait can go on as one.
    Jobs,
    /// It asks a person about each change.
    Approval,
    /// Its notes report errors in the code.
    Diagnostics,
    /// It carries lessons from one run to the next.
    Lessons,
}

impl RailInfo {
    /// A rail with no tools or options, which every agent gets except a judge.
    pub fn new(name: &str, description: &str) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            needs: Vec::new(),
            tools: Vec::new(),
            options: OptionsType::of::<crate::NoOptions>(),
            stacking: Stacking::Automatic(|agent| agent.kind != AgentKind::Judge),
            guards: false,
            inherited: false,
            ignores_tool_list: false,
            provides: None,
            refuse_with: None,
            refuse_without: None,
        }
    }

    /// What can be told of a rail that is already built.
    pub fn of(rail: &dyn Rail) -> Self {
        let mut info = Self::new(rail.name(), "");
        info.needs = rail.needs().iter().map(|&name| name.into()).collect();
        info.tools =
            rail.tools().iter().map(|tool| tool.spec()).map(|spec| (spec.name, spec.description)).collect();
        info
    }

    /// Gives the rail to each agent for which `applies` is true.
    pub fn when(self, applies: fn(&AgentInfo) -> bool) -> Self {
        Self { stacking: Stacking::Automatic(applies), ..self }
    }

    /// Gives the rail to every agent.
    pub fn always(self) -> Self {
        self.when(|_| true)
    }

    /// Sets [`Stacking::Usual`].
    pub fn usual(self) -> Self {
        Self { stacking: Stacking::Usual, ..self }
    }

    /// Sets [`Stacking::OnRequest`].
    pub fn on_request(self) -> Self {
        Self { stacking: Stacking::OnRequest, ..self }
    }

    /// Adds a rail that must come before this one.
    pub fn needs(mut self, rail: &str) -> Self {
        self.needs.push(rail.into());
        self
    }

    /// Declares a tool that the rail may bring.
    pub fn tool(mut self, name: &str, description: &str) -> Self {
        self.tools.push((name.into(), description.trim().into()));
        self
    }

    /// Says which job the rail does for the harness.
    pub fn provides(self, capability: Capability) -> Self {
        Self { provides: Some(capability), ..self }
    }

    /// True if agents get the rail whatever their roles say.
    pub fn is_automatic(&self) -> bool {
        matches!(self.stacking, Stacking::Automatic(_))
    }

    /// A factory that reads the rail's options as an `O`, over `O::default()`, and passes them to `build`.
    ///
    /// Each field of `O` is a key of `[rails.NAME]`. Its doc comment is its help, and `#[schemars(range(..))]` on
    /// it is enforced. For a rail without options, `O` is [`NoOptions`](crate::NoOptions).
    pub fn factory<O, R>(
        mut self,
        build: impl Fn(O, &RailContext) -> RailResult<R> + Send + Sync + 'static,
    ) -> Arc<dyn RailFactory>
    where
        O: Default + Serialize + DeserializeOwned + JsonSchema + 'static,
        R: Rail + 'static,
    {
        self.options = OptionsType::of::<O>();
        let build = move |context: &RailContext| {
            let rail = build(crate::options::parse(&context.options)?, context)?;
            Ok(Arc::new(rail) as Arc<dyn Rail>)
        };
        Arc::new(ClosureFactory { info: self, build: Box::new(build) })
    }

    /// A factory that gives the same `rail` to every agent.
    pub fn shared(self, rail: Arc<dyn Rail>) -> Arc<dyn RailFactory> {
        Arc::new(ClosureFactory { info: self, build: Box::new(move |_| Ok(rail.clone())) })
    }
}

type Build = dyn Fn(&RailContext) -> RailResult<Arc<dyn Rail>> + Send + Sync;

struct ClosureFactory {
    info: RailInfo,
    build: Box<Build>,
}

impl RailFactory for ClosureFactory {
    fn info(&self) -> RailInfo {
        self.info.clone()
    }

    fn build(&self, context: &RailContext) -> RailResult<Arc<dyn Rail>> {
        (self.build)(context)
    }
}
