//! The tools of the user's MCP servers. Each server is a set of tools that are described on demand.

use std::collections::BTreeMap;
use std::sync::Arc;

use bogie_rail::{
    Advice, Ending, NoOptions, Rail, RailFactory, RailInfo, RailResult, Toolset, View, async_trait,
};

use crate::clients::mcp::{Server, ServerPool};

const NAME: &str = "mcp";

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Brings the tools of the user's MCP servers.").usual().factory(
        |_: NoOptions, context| {
            let configured = context.agent.setting("mcp_servers")?;
            let ca_file = context.agent.setting("ca_file")?;
            let pool = context.session_state.get_or_init(|| {
                let pool = ServerPool::new(configured, context.extensions.clone(), ca_file);
                context.session_state.on_close(pool.closer());
                pool
            });
            // What a server does with its network cannot be known, so a role without the network gets none.
            let gate = &context.agent.role.gate;
            let servers = pool
                .servers
                .iter()
                .filter(|server| gate.network && gate.reaches(server.name()))
                .cloned()
                .collect();
            Ok(Mcp { pool, servers })
        },
    )
}

/// Its memo has a hash of each server's tool names, as the model last knew them.
struct Mcp {
    pool: Arc<ServerPool>,
    /// The servers of which this agent's gate could let a tool through.
    servers: Vec<Arc<Server>>,
}

impl Mcp {
    fn warnings(&self) -> Advice {
        self.pool.take_warnings().into_iter().fold(Advice::none(), Advice::warn)
    }
}

#[async_trait]
impl Rail for Mcp {
    fn name(&self) -> &str {
        NAME
    }

    fn toolsets(&self) -> Vec<Arc<dyn Toolset>> {
        self.servers.iter().map(|server| server.clone() as _).collect()
    }

    async fn before_run(&self, _agent: &View<'_>) -> RailResult {
        for server in &self.servers {
            server.start();
        }
        Ok(Advice::none())
    }

    async fn before_model(&self, agent: &View<'_>) -> RailResult {
        let mut advice = self.warnings();
        let mut known = agent.memo::<BTreeMap<String, u32>>().unwrap_or_default();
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
