//! `web_fetch`. The page is fetched and converted by a copy of Bogie inside the sandbox, so it is held to the same
//! hosts as any command, and a hostile page can cost no more than a command can.

use std::path::PathBuf;
use std::sync::Arc;

use bogie_rail::{
    Command, CommandOutput, Effect, Environment, Output, RailFactory, RailInfo, Timeout, Tool, ToolError,
    ToolSpec, Toolbox, async_trait,
};
use bogie_sandbox::Policy;
use reqwest::Url;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const NAME: &str = "web";
const TOOL: &str = "web_fetch";
const DESCRIPTION: &str = "Get a page from an allowed host, as Markdown or text.";
const FLAG: &str = "--bogie-fetch";
const MOST_BYTES: usize = 5 << 20;
const MOST_REDIRECTS: usize = 10;
const URL_BYTES: usize = 8192;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// How long one page may take.
    timeout: Timeout,
    /// The most bytes of a page that the model gets. The middle of more is cut, and the whole is saved to a file.
    #[schemars(range(min = 64, max = 131_072))]
    output_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: Timeout::seconds(60), output_bytes: Command::OUTPUT_BYTES }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    let info = RailInfo::new(NAME, "Lets the model fetch pages, if a host is allowed.");
    info.usual().tool(TOOL, DESCRIPTION).factory(|options, context| {
        let mut tools = Vec::<Arc<dyn Tool>>::new();
        if !context.environment.sandbox().allow_hosts.is_empty() {
            tools.push(Arc::new(Fetch { options, environment: context.environment.clone() }));
        }
        Ok(Toolbox::new(NAME, tools))
    })
}

struct Fetch {
    options: Options,
    environment: Arc<dyn Environment>,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    url: String,
}

#[async_trait]
impl Tool for Fetch {
    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<Arguments>(TOOL, DESCRIPTION)
    }

    // This is no mere read, because an address can carry any data out.
    fn effect(&self) -> Effect {
        Effect::Execute
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { url } = self.spec().parse(arguments)?;
        let url = Url::parse(&url)
            .ok()
            .filter(|url| url.as_str().len() <= URL_BYTES)
            .ok_or("`url` must be a whole address of up to 8 KiB")?;
        let Options { timeout: Timeout(timeout), output_bytes } = self.options;
        let hosts = self.environment.sandbox().allow_hosts.iter().map(String::as_str);
        let command = Command::own_executable([FLAG, url.as_str()].into_iter().chain(hosts));
        let CommandOutput { text, code } =
            self.environment.run(command.timeout(timeout).output_bytes(output_bytes)).await?;
        match code {
            Some(0) => Ok(Output::text(text.trim_end())),
            Some(1) => Err(text.trim_end().into()),
            Some(_) => Err("the page could not be converted".into()),
            None => Err(format!("the page did not come within {} s", timeout.as_secs_f64()).into()),
        }
    }
}

/// Fetches a page and exits, if that is what this process was started for.
pub(super) fn serve() {
    if std::env::args_os().nth(1).is_none_or(|flag| flag != FLAG) {
        return;
    }
    let mut words = std::env::args().skip(2);
    let mut policy = Policy::new(PathBuf::new(), PathBuf::new());
    let url = words.next().unwrap_or_default();
    policy.allow_hosts = words.collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let page = runtime.map_err(ToolError::from).and_then(|runtime| runtime.block_on(fetch(&url, policy)));
    let code = i32::from(page.is_err());
    println!("{}", page.unwrap_or_else(|error| crate::providers::root(&*error)));
    std::process::exit(code)
}

/// Refuses a host that is not allowed. The sandbox's proxy would too, but the sandbox may be off.
fn check(url: &Url, policy: &Policy) -> Result<(), String> {
    match (url.scheme(), url.host_str().zip(url.port_or_known_default())) {
        ("http" | "https", Some((host, port))) if policy.allows_host(host, port) => Ok(()),
        ("http" | "https", Some((host, port))) => {
            Err(format!("{host}:{port} is not allowed; the user can open it with --allow-host"))
        }
        _ => Err("only http and https can be fetched".into()),
    }
}

async fn fetch(url: &str, policy: Policy) -> Result<String, ToolError> {
    let url = Url::parse(url)?;
    check(&url, &policy)?;
    let redirects = reqwest::redirect::Policy::custom(move |attempt| match check(attempt.url(), &policy) {
        Err(cause) => attempt.error(format!("it redirects, and {cause}")),
        Ok(()) if attempt.previous().len() > MOST_REDIRECTS => attempt.error("it redirects too often"),
        Ok(()) => attempt.follow(),
    });
    let client = reqwest::Client::builder()
        .user_agent(concat!("bogie/", env!("CARGO_PKG_VERSION")))
        .redirect(redirects)
        .build()?;
    let mut response =
        client.get(url.clone()).header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.8").send().await?;
    let kind = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok())
        .unwrap_or_default()
        .to_lowercase();
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        bytes.extend(chunk);
        if bytes.len() > MOST_BYTES {
            return Err(format!("it is larger than {} MiB; use the shell", MOST_BYTES >> 20).into());
        }
    }
    let text = match String::from_utf8_lossy(&bytes) {
        text if text.contains('\0') => return Err(format!("it is not text ({kind}); use the shell").into()),
        html if kind.contains("html") => htmd::HtmlToMarkdown::builder()
            .skip_tags(vec!["head", "script", "style", "svg", "noscript"])
            .build()
            .convert(&html)?,
        text => text.into(),
    };
    match response.status() {
        status if !status.is_success() => Err(format!("HTTP {status}: {text:.500}").into()),
        _ if *response.url() != url => Ok(format!("From {}:\n\n{text}", response.url())),
        _ => Ok(text),
    }
}
