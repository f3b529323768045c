//! `web_fetch`. The page is fetched and converted by a copy of Bogie inside the sandbox, so it is held to the same
//! hosts as any command, and a hostile page can cost no more than a command can.

use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Effect, Output, Tool, ToolError, ToolSpec, async_trait};
use bogie_sandbox::Policy;
use reqwest::Url;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Job, Program, Site};

const FLAG: &str = "--bogie-fetch";
const TIME: Duration = Duration::from_secs(60);
const MOST_BYTES: usize = 5 << 20;
const MOST_REDIRECTS: usize = 10;
const URL_BYTES: usize = 8192;

pub(super) struct Fetch(pub Arc<Site>);

#[derive(Deserialize)]
struct Arguments {
    url: String,
}

#[async_trait]
impl Tool for Fetch {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(
            "web_fetch",
            "Get a page from an allowed host, as Markdown or text.",
            json!({"url": {"type": "string"}}),
            &["url"],
        )
    }

    // An address can carry anything out.
    fn effect(&self) -> Effect {
        Effect::Execute
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { url } = super::arguments::parse(&self.spec(), arguments)?;
        let url = Url::parse(&url)
            .ok()
            .filter(|url| url.as_str().len() <= URL_BYTES)
            .ok_or("`url` must be a whole address of up to 8 KiB")?;
        let hosts = self.0.policy.allow_hosts.iter().map(String::as_str);
        let words: Vec<_> = [FLAG, url.as_str()].into_iter().chain(hosts).collect();
        match Job::start(&self.0, Program::Own(&words)).await?.finish(TIME).await? {
            (text, Some(0)) => Ok(Output::text(text.trim_end())),
            (text, Some(1)) => Err(text.trim_end().into()),
            (_, Some(_)) => Err("the page could not be converted".into()),
            (_, None) => Err(format!("the page did not come within {} s", TIME.as_secs()).into()),
        }
    }
}

/// Fetches a page and exits, if that is what this process was started for.
pub(crate) fn serve() {
    if std::env::args_os().nth(1).is_none_or(|flag| flag != FLAG) {
        return;
    }
    let (mut words, mut policy) = (std::env::args().skip(2), Policy::new(<_>::default(), <_>::default()));
    let url = words.next().unwrap_or_default();
    policy.allow_hosts = words.collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let page = runtime.map_err(ToolError::from).and_then(|runtime| runtime.block_on(fetch(&url, policy)));
    let code = i32::from(page.is_err());
    println!("{}", page.unwrap_or_else(|error| crate::providers::root(&*error)));
    std::process::exit(code)
}

/// The proxy would refuse it too, but the sandbox may be off.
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
