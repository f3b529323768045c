//! The hosts that the proxy lets through.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::Error;
use crate::wire::MAX_FORWARDED;

/// The names that clients use for the loopback interface.
const LOCAL_NAMES: [&str; 4] = ["localhost", "127.0.0.1", "::1", "0.0.0.0"];

/// The parsed rules of `allow_hosts`.
#[derive(Debug)]
pub(crate) struct AllowedHosts(Vec<Rule>);

#[derive(Debug)]
struct Rule {
    /// A name, an address, `*.suffix` or `*`.
    name: String,
    port: Option<u16>,
}

/// The kind of rule that allows a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AllowedBy {
    /// A wildcard, which allows only public addresses: it is not meant to open this machine or its private
    /// network.
    Wildcard,
    /// The host's own name, which allows any address that the name resolves to.
    Name,
}

impl AllowedHosts {
    pub(crate) fn new(rules: &[String]) -> Result<Self, Error> {
        let parse = |rule: &String| {
            let reason = "expected a host such as `example.com`, `*.example.com` or `example.com:8443`";
            Rule::parse(rule).ok_or_else(|| Error::policy("allow_hosts", rule, reason))
        };
        let hosts = Self(rules.iter().map(parse).collect::<Result<_, _>>()?);
        if hosts.forwarded().len() > MAX_FORWARDED {
            let reason = format!("at most {MAX_FORWARDED} ports of this machine can be named");
            return Err(Error::policy("allow_hosts", rules.join(", "), reason));
        }
        Ok(hosts)
    }

    /// The ports of the machine's loopback that appear on the sandbox's own, each with the user's name for it.
    pub(crate) fn forwarded(&self) -> BTreeMap<SocketAddr, String> {
        let local = |rule: &Rule| {
            let address =
                if rule.name == "localhost" { Ipv4Addr::LOCALHOST.into() } else { rule.name.parse().ok()? };
            let address = SocketAddr::new(address, rule.port?);
            address.ip().is_loopback().then(|| (address, rule.name.clone()))
        };
        self.0.iter().filter_map(local).collect()
    }

    /// The value of `NO_PROXY`. It lists the loopback names that mean the sandbox's own loopback, which are
    /// those that no rule without a port opens on the machine's.
    pub(crate) fn private_names(&self) -> String {
        let is_private = |name: &&str| !self.0.iter().any(|rule| rule.port.is_none() && rule.name == *name);
        LOCAL_NAMES.into_iter().filter(is_private).collect::<Vec<_>>().join(",")
    }

    pub(super) fn allowed_by(&self, host: &str, port: u16) -> Option<AllowedBy> {
        let host = normalize(host);
        let covers = |rule: &Rule| match rule.name.strip_prefix('*') {
            Some(suffix) => host.ends_with(suffix).then_some(AllowedBy::Wildcard),
            None => (rule.name == host).then_some(AllowedBy::Name),
        };
        self.0.iter().filter(|rule| rule.port.is_none_or(|only| only == port)).filter_map(covers).max()
    }
}

impl crate::Policy {
    /// Whether `allow_hosts` covers this name and port.
    pub fn allows_host(&self, host: &str, port: u16) -> bool {
        AllowedHosts::new(&self.allow_hosts).is_ok_and(|hosts| hosts.allowed_by(host, port).is_some())
    }
}

impl Rule {
    fn parse(text: &str) -> Option<Self> {
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !name.contains(':') || name.ends_with(']') => {
                (normalize(name), Some(port.parse().ok().filter(|port| *port != 0)?))
            }
            _ => (normalize(text), None),
        };
        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
        };
        let valid = name == "*"
            || name.parse::<IpAddr>().is_ok()
            || name.strip_prefix("*.").unwrap_or(&name).split('.').all(is_label);
        valid.then_some(Self { name, port })
    }
}

/// One spelling for each host: lower case, with no brackets and no final dot.
pub(super) fn normalize(host: &str) -> String {
    host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase()
}

/// Whether an address lies beyond this machine and its private networks.
pub(super) fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let reserved = matches!(v4.octets(), [0, ..] | [100, 64..=127, ..]);
            !(reserved || v4.is_loopback() || v4.is_private() || v4.is_link_local())
        }
        IpAddr::V6(v6) => {
            !(v6.is_unspecified() || v6.is_loopback() || v6.is_unique_local() || v6.is_unicast_link_local())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed_by(rule: &str, host: &str, port: u16) -> Option<AllowedBy> {
        AllowedHosts::new(&[rule.into()]).unwrap().allowed_by(host, port)
    }

    #[test]
    fn a_name_covers_itself_alone() {
        assert_eq!(allowed_by("a.test", "A.test.", 443), Some(AllowedBy::Name));
        assert_eq!(allowed_by("a.test", "b.a.test", 443), None);
        assert_eq!(allowed_by("a.test:80", "a.test", 443), None);
        assert_eq!(allowed_by("[::1]:80", "[::1]", 80), Some(AllowedBy::Name));
    }

    #[test]
    fn a_wildcard_covers_whole_labels() {
        assert_eq!(allowed_by("*.a.test", "c.b.a.test", 443), Some(AllowedBy::Wildcard));
        assert_eq!(allowed_by("*.a.test", "a.test", 443), None);
        assert_eq!(allowed_by("*.a.test", "evila.test", 443), None);
    }

    #[test]
    fn only_named_ports_of_the_loopback_are_forwarded() {
        let rules =
            ["localhost:80", "127.0.0.1:80", "[::1]:81", "localhost", "10.0.0.1:82", "a.test:83", "*:84"];
        let hosts = AllowedHosts::new(&rules.map(String::from)).unwrap();
        let addresses: Vec<_> = hosts.forwarded().keys().map(SocketAddr::to_string).collect();
        assert_eq!(addresses, ["127.0.0.1:80", "[::1]:81"]);
        assert_eq!(hosts.private_names(), "127.0.0.1,::1,0.0.0.0");
    }

    #[test]
    fn malformed_rules_are_refused() {
        for rule in ["", "https://a.test", "a.test/path", "*a.test", "a.*.test", "a.test:port", "a b"] {
            assert!(AllowedHosts::new(&[rule.into()]).is_err(), "{rule}");
        }
    }

    #[test]
    fn local_addresses_are_not_public() {
        for address in
            ["127.0.0.1", "0.0.0.0", "10.1.2.3", "169.254.1.1", "::1", "::ffff:192.168.0.1", "fd00::1"]
        {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        assert!(is_public("203.0.113.7".parse().unwrap()));
    }
}
