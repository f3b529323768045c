//! What the standard `OTEL_*` variables, and the configuration, ask for.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::config::Settings;
use crate::variables::variable;

/// The variables that hold the exporter's headers, which may contain keys.
pub(crate) const HEADER_VARIABLES: [&str; 2] =
    ["OTEL_EXPORTER_OTLP_TRACES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"];

pub(super) struct ExportSettings {
    pub url: Url,
    pub headers: HeaderMap,
    pub is_json: bool,
    pub timeout: Duration,
    /// The longest that the end of a run waits for the collector.
    pub shutdown_timeout: Duration,
    pub delay: Duration,
    pub ca_file: Option<PathBuf>,
    pub resource: BTreeMap<String, String>,
    pub trace: u128,
    pub caller: Option<u64>,
}

impl ExportSettings {
    /// None if this run is not to be traced.
    pub fn read(settings: &Settings) -> Result<Option<Self>, String> {
        let base = variable("OTEL_EXPORTER_OTLP_ENDPOINT").or(settings.otlp_endpoint.clone());
        let under = |base: String| format!("{}/v1/traces", base.trim_end_matches('/'));
        let Some(url) = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or(base.map(under)) else {
            return Ok(None);
        };
        let word = |name| variable(name).map(|value| value.to_lowercase());
        if word("OTEL_SDK_DISABLED").is_some_and(|value| value == "true")
            || word("OTEL_TRACES_EXPORTER")
                .is_some_and(|names| names.split(',').all(|name| name.trim() != "otlp"))
        {
            return Ok(None);
        }
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or("the OTLP endpoint must be a whole address that starts with http:// or https://")?;
        let is_json = match option("PROTOCOL").map(|name| name.to_lowercase()).as_deref() {
            None | Some("http/protobuf") => false,
            Some("http/json") => true,
            Some(other) => {
                return Err(format!("the OTLP protocol is `{other}`; use http/protobuf or http/json"));
            }
        };
        let mut headers = HeaderMap::new();
        for (name, value) in pairs(option("HEADERS")).ok_or("the OTLP headers must be NAME=VALUE,…")? {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) = header.ok_or("an OTLP header holds a character that no header has")?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let mut resource = pairs(variable("OTEL_RESOURCE_ATTRIBUTES"))
            .ok_or("OTEL_RESOURCE_ATTRIBUTES must be NAME=VALUE,…")?;
        resource.extend(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".into(), name)));
        resource.entry("service.name".into()).or_insert("bogie".into());
        let caller = variable("TRACEPARENT").and_then(|header| traceparent(&header));
        let trace = caller.map_or_else(|| fastrand::u128(1..), |caller| caller.trace);
        let export = Self {
            url,
            headers,
            is_json,
            timeout: milliseconds(option("TIMEOUT"), 10_000)?,
            shutdown_timeout: milliseconds(option("TIMEOUT"), 1000)?,
            delay: milliseconds(variable("OTEL_BSP_SCHEDULE_DELAY"), 5000)?,
            ca_file: option("CERTIFICATE").map(Into::into).or(settings.ca_file.clone()),
            resource,
            trace,
            caller: caller.map(|caller| caller.span),
        };
        let sampled = is_sampled(word("OTEL_TRACES_SAMPLER"), trace, caller.map(|caller| caller.sampled))?;
        Ok(sampled.then_some(export))
    }
}

/// An option of the exporter. The variable for traces overrides the one for all signals.
fn option(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn milliseconds(text: Option<String>, default: u64) -> Result<Duration, String> {
    let read =
        |text: String| text.parse::<u32>().map_err(|_| format!("`{text}` is not a number of milliseconds"));
    let given = text.map(read).transpose()?.filter(|given| *given > 0);
    Ok(Duration::from_millis(given.map_or(default, Into::into)))
}

fn pairs(list: Option<String>) -> Option<BTreeMap<String, String>> {
    let plain = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let items = list.iter().flat_map(|list| list.split(',')).filter(|item| !item.trim().is_empty());
    items.map(|item| item.split_once('=').map(|(name, value)| (plain(name), plain(value)))).collect()
}

/// The fields of a W3C `traceparent` header.
#[derive(Clone, Copy)]
struct TraceParent {
    trace: u128,
    span: u64,
    sampled: bool,
}

fn traceparent(header: &str) -> Option<TraceParent> {
    let ["00", trace, span, flags] = header.split('-').collect::<Vec<_>>()[..] else { return None };
    let number = |hex: &str, digits| u128::from_str_radix(hex, 16).ok().filter(|_| hex.len() == digits);
    let trace = number(trace, 32)?;
    let span = number(span, 16)? as u64;
    let sampled = number(flags, 2)? & 1 == 1;
    (trace != 0 && span != 0).then_some(TraceParent { trace, span, sampled })
}

fn is_sampled(sampler: Option<String>, trace: u128, by_caller: Option<bool>) -> Result<bool, String> {
    let sampler = sampler.unwrap_or("parentbased_always_on".into());
    let own = match sampler.trim_start_matches("parentbased_") {
        "always_on" => true,
        "always_off" => false,
        "traceidratio" => {
            let ratio = variable("OTEL_TRACES_SAMPLER_ARG").map_or(Some(1.0), |ratio| ratio.parse().ok());
            let ratio = ratio.filter(|ratio| (0.0..=1.0).contains(ratio));
            let place = (trace as u64 >> 11) as f64 / (1_u64 << 53) as f64;
            place < ratio.ok_or("OTEL_TRACES_SAMPLER_ARG must be from 0 to 1")?
        }
        _ => return Err(format!("the sampler `{sampler}` is not known")),
    };
    Ok(by_caller.filter(|_| sampler.starts_with("parentbased_")).unwrap_or(own))
}
