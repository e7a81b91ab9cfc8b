use std::{fmt, net::Ipv6Addr, str::FromStr};

const DEFAULT_PORT: u16 = 7400;

/// Where a server listens: `HOST[:PORT]`, with or without `https://`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = |why: &str| format!("{text:?} is not an address such as 10.0.0.1:7400: {why}");
        let rest = match text.trim().split_once("://") {
            Some(("https", rest)) => rest,
            Some(_) => return Err(bad("orch speaks https alone")),
            None => text.trim(),
        };
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let (host, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| bad("its port is no port"))?),
            None => (rest, DEFAULT_PORT),
        };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => Ok(Address { host: ip.into(), port }),
            None if !host.is_empty() && host.bytes().all(is_plain) => {
                Ok(Address { host: host.into(), port })
            }
            _ => Err(bad("it needs a host name, an IPv4 address, or an IPv6 address in brackets")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Address { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_needs_neither_scheme_nor_port() {
        for (text, meant) in [
            ("a.example", "a.example:7400"),
            ("https://10.0.0.1:1/", "10.0.0.1:1"),
            ("[::1]", "[::1]:7400"),
            (" https://[::1]:9", "[::1]:9"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), meant);
        }
        for text in ["", "http://a:1", "a:99999", "a:1/v1", "::1", "u:p@a:1", ":1", "[a]:1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
