//! The names under the domain, and the answer to one message.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
};

use orch_core::{State, state::services};
use simple_dns::{
    CLASS, Name, OPCODE, Packet, PacketFlag, QCLASS, QTYPE, Question, RCODE, ResourceRecord,
    SimpleDnsError, TYPE, header_buffer,
    rdata::{OPT, RData, SOA, SRV},
};

use super::consul;

const HEADER_BYTES: usize = 12;
const PLAIN_UDP_BYTES: u16 = 512;
/// What passes any path without fragments.
const MAX_UDP_BYTES: u16 = 1232;
const MAX_RECORDS: usize = 256;
/// An instance leaves the list just before it stops, so nothing may be cached.
const TTL: u32 = 0;
const MAX_LABEL_BYTES: usize = 63;
/// Leaves room for the labels before it.
const MAX_DOMAIN_BYTES: usize = 128;

/// In lower case, without a dot at the end.
#[derive(Clone, Debug)]
pub struct Domain(String);

impl FromStr for Domain {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let domain = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=MAX_LABEL_BYTES).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        if domain.len() <= MAX_DOMAIN_BYTES && domain.split('.').all(is_label) {
            return Ok(Domain(domain));
        }
        Err(format!(
            "write up to {MAX_DOMAIN_BYTES} letters, digits, dashes and dots, as in a.test"
        ))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Carrier {
    Udp,
    Tcp,
}

pub(super) struct Zone {
    domain: Domain,
    /// Turns the order of records, to spread clients that take the first.
    turn: AtomicUsize,
    /// Until then questions fail, so that resolvers ask another server.
    pub is_loaded: AtomicBool,
}

/// With a port of 0 where there is none.
pub(super) type Targets = BTreeSet<(IpAddr, u16)>;

/// What a name stands for.
struct Found<'a> {
    domain: &'a str,
    is_the_domain: bool,
    /// What follows an address in the target of an SRV record.
    address_suffix: String,
    /// None if there is no such name, nor any below it.
    targets: Option<Targets>,
}

impl Zone {
    pub(super) fn new(domain: Domain) -> Self {
        Zone { domain, turn: AtomicUsize::new(0), is_loaded: AtomicBool::new(true) }
    }

    /// None for what is no question, since two servers could answer each other's answers for ever.
    pub(super) fn answer(&self, state: &State, query: &[u8], carrier: Carrier) -> Option<Vec<u8>> {
        let header = query.get(..HEADER_BYTES)?;
        if header_buffer::has_flags(header, PacketFlag::RESPONSE).ok()? {
            return None;
        }
        let mut reply = Packet::new_reply(header_buffer::id(header).ok()?);
        let mut limit = PLAIN_UDP_BYTES;
        match parse(query) {
            Err(code) => *reply.rcode_mut() = code,
            Ok(query) => {
                if query.has_flags(PacketFlag::RECURSION_DESIRED) {
                    reply.set_flags(PacketFlag::RECURSION_DESIRED);
                }
                if let Some(offered) = query.opt() {
                    limit = offered.udp_packet_size.clamp(PLAIN_UDP_BYTES, MAX_UDP_BYTES);
                    *reply.opt_mut() =
                        Some(OPT { opt_codes: vec![], udp_packet_size: MAX_UDP_BYTES, version: 0 });
                }
                *reply.opcode_mut() = query.opcode();
                reply.questions = query.questions.clone();
                *reply.rcode_mut() = match (query.opcode(), &query.questions[..]) {
                    (OPCODE::StandardQuery, [question]) => self.fill(&mut reply, state, question),
                    _ => RCODE::NotImplemented,
                };
            }
        }
        fitted(reply, if carrier == Carrier::Tcp { u16::MAX } else { limit })
    }

    fn fill<'a>(&self, reply: &mut Packet<'a>, state: &State, question: &Question<'a>) -> RCODE {
        let labels = question.qname.as_bytes().map(|it| String::from_utf8_lossy(it));
        let labels: Vec<String> = labels.map(|label| label.to_ascii_lowercase()).collect();
        let labels: Vec<&str> = labels.iter().map(String::as_str).collect();
        let is_served = matches!(question.qclass, QCLASS::ANY | QCLASS::CLASS(CLASS::IN))
            && matches!(question.qtype, QTYPE::ANY | QTYPE::TYPE(_));
        let Some(found) = self.find(state, &labels).filter(|_| is_served) else {
            return RCODE::Refused;
        };
        if !self.is_loaded.load(Ordering::Relaxed) {
            return RCODE::ServerFailure;
        }
        reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER);
        if let Some(targets) = &found.targets {
            self.add_records(reply, question, targets, &found.address_suffix);
        }
        if found.is_the_domain && question.qtype == TYPE::SOA.into() {
            reply.answers.push(authority(state, found.domain));
        } else if reply.answers.is_empty() {
            reply.name_servers.push(authority(state, found.domain));
        }
        if found.targets.is_some() { RCODE::NoError } else { RCODE::NameError }
    }

    /// None for a name outside both domains. Where they are one, orch's own meaning goes first.
    fn find(&self, state: &State, labels: &[&str]) -> Option<Found<'_>> {
        let domain = &*self.domain.0;
        let own = labels.strip_suffix(&Vec::from_iter(domain.split('.'))[..]).map(|labels| Found {
            domain,
            is_the_domain: labels.is_empty(),
            address_suffix: format!("addr.{domain}"),
            targets: targets(state, labels),
        });
        let has_targets = |it: &Found| it.targets.as_ref().is_some_and(|it| !it.is_empty());
        if own.as_ref().is_some_and(|it| domain != consul::DOMAIN || has_targets(it)) {
            return own;
        }
        let labels = labels.strip_suffix(&[consul::DOMAIN])?;
        let consuls = Found {
            domain: consul::DOMAIN,
            is_the_domain: labels.is_empty(),
            address_suffix: consul::address_suffix(state, labels),
            targets: consul::targets(state, labels),
        };
        own.filter(|_| consuls.targets.is_none()).or(Some(consuls))
    }

    fn add_records<'a>(
        &self,
        reply: &mut Packet<'a>,
        question: &Question<'a>,
        targets: &Targets,
        address_suffix: &str,
    ) {
        let wants_ports = question.qtype == TYPE::SRV.into();
        let mut targets = Vec::from_iter(targets.iter().copied());
        if wants_ports {
            targets.retain(|(_, port)| *port != 0);
        } else {
            targets.dedup_by_key(|(address, _)| *address);
        }
        let turn = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(targets.len());
        targets.rotate_left(turn.unwrap_or(0));
        let mut described = BTreeSet::new();
        for (address, port) in targets.into_iter().take(MAX_RECORDS) {
            let name = question.qname.clone();
            if !wants_ports {
                let record = address_record(name, address);
                reply.answers.extend(record.match_qtype(question.qtype).then_some(record));
                continue;
            }
            let target = name_under(address_suffix, &format!("{}.", in_hex(address)));
            if described.insert(address) {
                reply.additional_records.push(address_record(target.clone(), address));
            }
            let data = RData::SRV(SRV { priority: 1, weight: 1, port, target });
            reply.answers.push(ResourceRecord::new(name, CLASS::IN, TTL, data));
        }
    }
}

/// Tells resolvers not to cache an absence either.
fn authority(state: &State, domain: &str) -> ResourceRecord<'static> {
    let data = RData::SOA(SOA {
        mname: name_under(domain, "ns."),
        rname: name_under(domain, "hostmaster."),
        serial: state.next_seq() as u32,
        refresh: 3600,
        retry: 600,
        expire: 86_400,
        minimum: TTL,
    });
    ResourceRecord::new(name_under(domain, ""), CLASS::IN, TTL, data)
}

fn name_under(domain: &str, prefix: &str) -> Name<'static> {
    Name::new_unchecked(&format!("{prefix}{domain}")).into_owned()
}

fn parse(query: &[u8]) -> Result<Packet<'_>, RCODE> {
    // The four counts are looked at first, since the parser makes room for all that they claim.
    if !matches!(query[4..HEADER_BYTES], [0, 1, 0, 0, 0, 0, 0, 0..=2]) {
        return Err(RCODE::FormatError);
    }
    Packet::parse(query).map_err(|error| match error {
        SimpleDnsError::InvalidQType(_) => RCODE::NotImplemented,
        _ => RCODE::FormatError,
    })
}

/// Drops what a client can ask for by itself, and only then answers, which marks it as truncated.
fn fitted(mut reply: Packet, limit: u16) -> Option<Vec<u8>> {
    loop {
        let bytes = reply.build_bytes_vec_compressed().ok()?;
        if bytes.len() <= limit.into() {
            return Some(bytes);
        }
        if !reply.additional_records.is_empty() {
            reply.additional_records.clear();
        } else if !reply.answers.is_empty() {
            reply.set_flags(PacketFlag::TRUNCATION);
            reply.answers.truncate(reply.answers.len() * usize::from(limit) / bytes.len());
        } else {
            reply.name_servers.pop()?;
        }
    }
}

/// None if there is no such name, nor any below it.
fn targets(state: &State, labels: &[&str]) -> Option<Targets> {
    let (before, namespace) = match *labels {
        [ref before @ .., "service"] => (before, "default"),
        [ref before @ .., "service", namespace] => (before, namespace),
        [hex, "addr"] => return Some([(from_hex(hex)?, 0)].into()),
        [] | [_] => return Some(Targets::new()),
        _ => return None,
    };
    let (service, tag) = match *before {
        [] | ["_tcp" | "_udp"] => return Some(Targets::new()),
        [service] => (service, None),
        [service, "_tcp" | "_udp"] => (service.strip_prefix('_')?, None),
        [tag, service] => (service, Some(tag)),
        _ => return None,
    };
    let mut declared = services::declared(state, None);
    declared
        .retain(|it| it.0.eq_ignore_ascii_case(namespace) && it.1.eq_ignore_ascii_case(service));
    let listed = declared.iter().flat_map(|(space, name)| services::instances(state, space, name));
    let tagged = listed
        .filter(|it| tag.is_none_or(|tag| it.tags.iter().any(|own| own.eq_ignore_ascii_case(tag))));
    let targets = tagged.filter_map(|it| Some((it.address.parse().ok()?, it.port))).collect();
    (!declared.is_empty()).then_some(targets)
}

fn address_record(name: Name, address: IpAddr) -> ResourceRecord {
    let data = match address {
        IpAddr::V4(address) => RData::A(address.into()),
        IpAddr::V6(address) => RData::AAAA(address.into()),
    };
    ResourceRecord::new(name, CLASS::IN, TTL, data)
}

fn in_hex(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => format!("{:08x}", address.to_bits()),
        IpAddr::V6(address) => format!("{:032x}", address.to_bits()),
    }
}

pub(super) fn from_hex(hex: &str) -> Option<IpAddr> {
    let bits = u128::from_str_radix(hex, 16).ok()?;
    let forms = [Ipv4Addr::from_bits(bits as u32).into(), Ipv6Addr::from_bits(bits).into()];
    forms.into_iter().find(|address| in_hex(*address) == hex)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn question() -> Question<'static> {
        let name = Name::new_unchecked("web.service.orch");
        Question::new(name, TYPE::SRV.into(), CLASS::IN.into(), false)
    }

    #[test]
    fn an_answer_too_large_for_udp_is_marked_as_truncated() {
        let (zone, mut reply) = (Zone::new("orch".parse().unwrap()), Packet::new_reply(1));
        let targets = (0..1000).map(|host| (Ipv6Addr::from_bits(host).into(), 80)).collect();
        zone.add_records(&mut reply, &question(), &targets, "addr.orch");
        let [udp, tcp] = [PLAIN_UDP_BYTES, u16::MAX].map(|it| fitted(reply.clone(), it).unwrap());
        assert!(udp.len() <= PLAIN_UDP_BYTES.into());
        let [udp, tcp] = [&udp, &tcp].map(|bytes| Packet::parse(bytes).unwrap());
        assert!(udp.has_flags(PacketFlag::TRUNCATION) && !udp.answers.is_empty());
        assert!(!tcp.has_flags(PacketFlag::TRUNCATION) && tcp.answers.len() == MAX_RECORDS);
    }

    #[test]
    fn a_damaged_question_gets_a_sound_answer_or_none() {
        let (zone, state) = (Zone::new("orch".parse().unwrap()), State::default());
        let mut query = Packet::new_query(7);
        query.questions.push(question());
        *query.opt_mut() = Some(OPT { opt_codes: vec![], udp_packet_size: 4096, version: 0 });
        let whole = query.build_bytes_vec().unwrap();
        for (at, byte) in (0..whole.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut damaged = whole.clone();
            damaged[at] = byte;
            for query in [&damaged[..], &damaged[..=at]] {
                let Some(answer) = zone.answer(&state, query, Carrier::Udp) else { continue };
                assert!(Packet::parse(&answer).unwrap().has_flags(PacketFlag::RESPONSE));
                assert_eq!(zone.answer(&state, &answer, Carrier::Udp), None);
            }
        }
    }
}
