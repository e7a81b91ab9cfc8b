//! `sockaddr`: a pipeline that picks among the addresses of the host's interfaces.

use std::{cmp::Ordering, net::IpAddr};

use crate::gotemplate::{
    Halt,
    functions::text::regex,
    lex::{self, Piece, Token},
    value::{Value, text, whole},
};

const MAX_BYTES: usize = 1024;
/// What RFC 6890 sets apart, as go-sockaddr reads it.
const SPECIAL: &str = "10.0.0.0/8|100.64.0.0/10|172.16.0.0/12|192.88.99.0/24|192.168.0.0/16|\
    198.18.0.0/15|64:ff9b::/96|100::/64|2001::/16|2002::/16|fc00::/7";
const NOT_FORWARDED: &str = "0.0.0.0/8|127.0.0.0/8|169.254.0.0/16|192.0.0.0/24|192.0.2.0/24|\
    198.51.100.0/24|203.0.113.0/24|240.0.0.0/4|::1/128|::/128|::ffff:0:0/96|2001::/23|\
    2001:db8::/32|fe80::/10";
const FLAGS: [&str; 5] = ["up", "broadcast", "loopback", "point-to-point", "multicast"];

/// One address of an interface.
#[derive(Clone, Debug)]
pub struct Interface {
    pub name: String,
    pub address: IpAddr,
    pub prefix_bits: u32,
    /// Some of `up`, `broadcast`, `loopback`, `point-to-point` and `multicast`.
    pub flags: Vec<&'static str>,
    pub has_default_route: bool,
}

enum Piped {
    Nothing,
    Interfaces(Vec<Interface>),
    Text(String),
}

/// Its bits from the left, and how many there are.
fn bits(address: IpAddr) -> (u128, u32) {
    match address {
        IpAddr::V4(it) => (u128::from(it.to_bits()) << 96, 32),
        IpAddr::V6(it) => (it.to_bits(), 128),
    }
}

fn mask(prefix_bits: u32) -> u128 {
    !u128::MAX.checked_shr(prefix_bits).unwrap_or(0)
}

impl Interface {
    /// Whether one of these networks holds all of its own.
    fn is_in(&self, networks: &str) -> Result<bool, Halt> {
        let (own, own_size) = bits(self.address);
        let mut is_in = false;
        for network in networks.split('|') {
            let (address, prefix) =
                network.split_once('/').map_or((network, None), |(a, b)| (a, Some(b)));
            let (start, size) = bits(address.parse().map_err(|_| "that is not a network")?);
            let prefix =
                prefix.map_or(Ok(size), str::parse).map_err(|_| "that is not a network")?;
            is_in |=
                size == own_size && prefix <= self.prefix_bits && (own ^ start) & mask(prefix) == 0;
        }
        Ok(is_in)
    }

    fn is_forwardable(&self) -> bool {
        self.is_in(NOT_FORWARDED) == Ok(false)
    }

    fn is_private(&self) -> bool {
        self.is_in(SPECIAL) == Ok(true) || !self.is_forwardable()
    }

    fn with_prefix(&self) -> String {
        match self.prefix_bits == bits(self.address).1 {
            true => self.address.to_string(),
            false => format!("{}/{}", self.address, self.prefix_bits),
        }
    }

    fn attribute(&self, name: &str) -> Result<String, Halt> {
        let written = |bits: u128| match self.address {
            IpAddr::V4(_) => std::net::Ipv4Addr::from_bits((bits >> 96) as u32).to_string(),
            IpAddr::V6(_) => std::net::Ipv6Addr::from_bits(bits).to_string(),
        };
        Ok(match name.to_lowercase().as_str() {
            "address" => self.address.to_string(),
            "name" => self.name.clone(),
            "string" => self.with_prefix(),
            "type" => if self.address.is_ipv4() { "IPv4" } else { "IPv6" }.into(),
            "mask_bits" => self.prefix_bits.to_string(),
            "netmask" => written(mask(self.prefix_bits)),
            "network" => written(bits(self.address).0 & mask(self.prefix_bits)),
            _ => return Err(
                "the attributes are address, name, string, type, mask_bits, netmask and network"
                    .into(),
            ),
        })
    }

    fn matches(&self, selector: &str, wanted: &Value) -> Result<bool, Halt> {
        let written = text(wanted).to_lowercase();
        let mut parts = written.split('|');
        match selector {
            "name" => Ok(regex(wanted)?.is_match(&self.name)),
            "address" => Ok(regex(wanted)?.is_match(&self.with_prefix())),
            "network" => self.is_in(&written),
            "size" => Ok(written == self.prefix_bits.to_string()),
            "type" => Ok(parts.any(|it| {
                it == "ip" || it == if self.address.is_ipv4() { "ipv4" } else { "ipv6" }
            })),
            "rfc" => parts.try_fold(false, |found, rfc| {
                Ok(found
                    | match rfc {
                        "1918" => self.is_in("10.0.0.0/8|172.16.0.0/12|192.168.0.0/16")?,
                        "4193" => self.is_in("fc00::/7")?,
                        "6598" => self.is_in("100.64.0.0/10")?,
                        "6890" => self.is_private(),
                        _ => return Err("the RFCs are 1918, 4193, 6598 and 6890".into()),
                    })
            }),
            "flag" | "flags" => {
                // All of the interface's flags, or any of the kinds of address.
                let (flags, kinds): (Vec<&str>, Vec<&str>) =
                    parts.partition(|it| FLAGS.contains(it));
                let has_flags = !flags.is_empty() && flags.iter().all(|it| self.flags.contains(it));
                let is_link_local = self.is_in("169.254.0.0/16|fe80::/10")?;
                kinds.into_iter().try_fold(has_flags, |found, kind| {
                    Ok(found
                        | match kind {
                            "forwardable" => self.is_forwardable(),
                            "link-local unicast" => is_link_local,
                            "global unicast" => !is_link_local && !self.address.is_loopback(),
                            _ => return Err("that flag is not supported".into()),
                        })
                })
            }
            _ => Err("the selectors are name, address, network, size, type, rfc and flags".into()),
        }
    }
}

fn sorted(mut all: Vec<Interface>, keys: &str) -> Result<Vec<Interface>, Halt> {
    for key in keys.rsplit(',').map(str::trim) {
        let order: fn(&Interface, &Interface) -> Ordering = match key.trim_start_matches(['+', '-'])
        {
            "address" => |a, b| a.address.cmp(&b.address),
            "name" => |a, b| a.name.cmp(&b.name),
            "type" => |a, b| a.address.is_ipv6().cmp(&b.address.is_ipv6()),
            "size" => |a, b| a.prefix_bits.cmp(&b.prefix_bits),
            "default" => |a, b| b.has_default_route.cmp(&a.has_default_route),
            "private" => |a, b| b.is_private().cmp(&a.is_private()),
            _ => return Err("it sorts by address, name, type, size, default and private".into()),
        };
        all.sort_by(|a, b| if key.starts_with('-') { order(b, a) } else { order(a, b) });
    }
    Ok(all)
}

fn kept(
    all: Vec<Interface>,
    keeps: impl Fn(&Interface) -> Result<bool, Halt>,
) -> Result<Vec<Interface>, Halt> {
    all.into_iter()
        .filter_map(|it| keeps(&it).map(|is_kept| is_kept.then_some(it)).transpose())
        .collect()
}

fn joined(all: &[Interface], attribute: &str, separator: &str) -> Result<Piped, Halt> {
    let each: Result<Vec<_>, Halt> = all.iter().map(|it| it.attribute(attribute)).collect();
    Ok(Piped::Text(each?.join(separator)))
}

fn first(all: &[Interface], attribute: &str) -> Result<Piped, Halt> {
    joined(&all[..all.len().min(1)], attribute, "")
}

fn source(name: &str, arguments: &[Value], all: Vec<Interface>) -> Result<Piped, Halt> {
    let is_public = name.starts_with("GetPublic");
    let is_of_kind = |it: &Interface| it.is_forwardable() && it.is_private() != is_public;
    let in_use = |all| {
        sorted(kept(all, |it| Ok(is_of_kind(it) && it.flags.contains(&"up")))?, "default,type,size")
    };
    match (name, arguments) {
        ("GetAllInterfaces", []) => Ok(Piped::Interfaces(all)),
        ("GetDefaultInterfaces", []) => {
            kept(all, |it| Ok(it.has_default_route)).map(Piped::Interfaces)
        }
        ("GetPrivateInterfaces" | "GetPublicInterfaces", []) => in_use(all).map(Piped::Interfaces),
        ("GetPrivateIP" | "GetPublicIP", []) => first(&in_use(all)?, "address"),
        ("GetPrivateIPs" | "GetPublicIPs", []) => {
            joined(&sorted(kept(all, |it| Ok(is_of_kind(it)))?, "type,size")?, "address", " ")
        }
        ("GetInterfaceIP", [wanted]) => {
            let found = kept(all, |it| Ok(it.matches("name", wanted)? && it.is_forwardable()))?;
            first(&sorted(found, "type,size")?, "address")
        }
        ("GetInterfaceIPs", [wanted]) => joined(
            &sorted(kept(all, |it| it.matches("name", wanted))?, "type,size")?,
            "address",
            " ",
        ),
        _ => Err("it starts with a function such as GetPrivateIP or GetAllInterfaces".into()),
    }
}

fn step(name: &str, arguments: &[Value], mut all: Vec<Interface>) -> Result<Piped, Halt> {
    let count = |it: &Value| {
        Ok::<_, Halt>(usize::try_from(whole(it)?).map_err(|_| "the count is negative")?)
    };
    Ok(Piped::Interfaces(match (name, arguments) {
        ("include" | "exclude", [selector, wanted]) => kept(all, |it| {
            Ok(it.matches(&text(selector).to_lowercase(), wanted)? == (name == "include"))
        })?,
        ("sort", [keys]) => sorted(all, &text(keys).to_lowercase())?,
        ("limit", [most]) => all.into_iter().take(count(most)?).collect(),
        ("offset", [start]) => all.into_iter().skip(count(start)?).collect(),
        ("unique", [attribute]) => {
            all.dedup_by_key(|it| it.attribute(&text(attribute)));
            all
        }
        ("attr", [attribute]) => return first(&all, &text(attribute)),
        ("join", [attribute, separator]) => {
            return joined(&all, &text(attribute), &text(separator));
        }
        _ => {
            return Err(
                "the steps are include, exclude, sort, limit, offset, unique, attr and join".into(),
            );
        }
    }))
}

/// Each step's name and arguments.
fn steps(written: &str) -> Result<Vec<(String, Vec<Value>)>, Halt> {
    const WANTED: &str = "it takes one pipeline of up to 1 KiB, with plain arguments";
    if written.len() > MAX_BYTES {
        return Err(WANTED.into());
    }
    let pieces = lex::split(&format!("{{{{ {written} }}}}"), ("{{", "}}")).map_err(|_| WANTED)?;
    let [_, Piece::Action { tokens, .. }, _] = &pieces[..] else { return Err(WANTED.into()) };
    let literal = |token: &Token| match token {
        Token::Literal(value) => Ok(value.clone()),
        _ => Err(Halt::from(WANTED)),
    };
    let step = |tokens: &[Token]| match tokens {
        [Token::Word(name), rest @ ..] => {
            Ok((name.clone(), rest.iter().map(literal).collect::<Result<_, Halt>>()?))
        }
        _ => Err(Halt::from(WANTED)),
    };
    tokens.split(|token| *token == Token::Pipe).map(step).collect()
}

fn run(written: &str, interfaces: &[Interface], is_trial: bool) -> Result<String, Halt> {
    let mut piped = Piped::Nothing;
    for (name, arguments) in steps(written)? {
        piped = match piped {
            Piped::Nothing => source(&name, &arguments, interfaces.to_vec())?,
            Piped::Interfaces(_) if is_trial => step(&name, &arguments, interfaces.to_vec())?,
            Piped::Interfaces(all) => step(&name, &arguments, all)?,
            Piped::Text(_) => return Err("nothing can follow once it has an address".into()),
        };
    }
    match piped {
        Piped::Text(text) => Ok(text),
        _ => Err("it ends with `attr` or `join`".into()),
    }
}

pub(super) fn evaluate(written: &str, interfaces: &[Interface]) -> Result<String, Halt> {
    run(written, interfaces, false)
}

/// Finds what could work on no host, by giving each step one address.
pub(in crate::gotemplate) fn check(written: &str) -> Result<(), Halt> {
    let (name, address) = (String::new(), IpAddr::from([10, 0, 0, 1]));
    let any =
        Interface { name, address, prefix_bits: 8, flags: Vec::new(), has_default_route: true };
    run(written, &[any], true).map(drop)
}
