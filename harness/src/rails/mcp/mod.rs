//! The tools of the user's MCP servers. Each server is a set of tools that are described on demand.

mod link;
mod server;
mod settings;
mod tool;

use std::collections::BTreeMap;
use std::sync::Arc;

use bogie_rail::{Advice, Ending, Gate, Rail, RailResult, Toolset, View, async_trait};

use crate::annex::Annex;
pub(crate) use server::Server;
pub(crate) use settings::{Servers, parse};

/// What Bogie calls the server or tool that is written `mcp__SERVER` or `mcp__SERVER__TOOL`, if that is the form.
pub(super) fn mended(written: &str) -> Option<String> {
    let rest =
        written.get(5..).filter(|_| written[..5].eq_ignore_ascii_case("mcp__") && !written.contains('*'))?;
    let set = |server| format!("mcp__{}", settings::short_name(server));
    Some(
        rest.split_once("__")
            .map_or_else(|| set(rest), |(server, name)| tool::legal_name(&set(server), name)),
    )
}

pub(crate) struct Mcp {
    annex: Arc<Annex>,
    /// Those that this agent's gate could let a tool of through.
    servers: Vec<Arc<Server>>,
}

impl Mcp {
    pub fn new(annex: Arc<Annex>, configured: &Servers, gate: &Gate) -> Self {
        let prepare = |(name, entry): (&String, &settings::Entry)| {
            let ((server, keeper), entry, annex) = (Server::new(name), entry.clone(), annex.clone());
            let wanted = server.wanted.clone();
            tokio::spawn(async move {
                if annex.life.run_until_cancelled(wanted.cancelled()).await.is_some() {
                    keeper.keep(entry, annex).await;
                }
            });
            Arc::new(server)
        };
        let all = annex
            .servers
            .get_or_init(|| configured.iter().filter(|(_, entry)| !entry.disabled).map(prepare).collect());
        // What a server does with its network cannot be known.
        let servers =
            all.iter().filter(|server| gate.network && gate.reaches(server.name())).cloned().collect();
        Self { annex, servers }
    }

    /// Starts the servers, unless another agent has.
    pub fn start(&self) {
        self.servers.iter().for_each(|server| server.wanted.cancel());
    }

    fn warnings(&self) -> Advice {
        self.annex.take_warnings().into_iter().fold(Advice::none(), Advice::warn)
    }
}

#[async_trait]
impl Rail for Mcp {
    fn name(&self) -> &str {
        "mcp"
    }

    fn toolsets(&self) -> Vec<Arc<dyn Toolset>> {
        self.servers.iter().map(|server| server.clone() as _).collect()
    }

    async fn before_run(&self, _agent: &View<'_>) -> RailResult {
        self.start();
        Ok(Advice::none())
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let (mut advice, mut known) =
            (self.warnings(), agent.memo::<BTreeMap<String, u32>>().unwrap_or_default());
        for (name, now) in
            self.servers.iter().filter_map(|server| Some((server.name(), server.fingerprint()?)))
        {
            advice = match known.insert(name.into(), now) {
                Some(before) if before == now => continue,
                Some(_) => advice.note(format!("The tools in the set {name} have changed.")),
                None => advice,
            }
            .remember(serde_json::to_value(&known)?);
        }
        Ok(advice)
    }

    async fn after_run(&self, _agent: &View<'_>, _ending: &Ending) -> RailResult {
        Ok(self.warnings())
    }
}
