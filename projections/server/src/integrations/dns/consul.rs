//! The names under `consul`.

use orch_core::{State, state::services};

use super::zone::{Targets, from_hex};
use crate::integrations::catalog::{Selection, datacenters};

pub(super) const DOMAIN: &str = "consul";

/// None if there is no such name. As in Consul, that includes a service with no healthy instance.
pub(super) fn targets(state: &State, labels: &[&str]) -> Option<Targets> {
    let (labels, mut selection) = place(labels)?;
    let (service, tag) = match *labels {
        [] | ["service" | "node" | "addr"] | ["_tcp", "service"] => {
            return selection.hosts(state).map(|_| Targets::new());
        }
        [hex, "addr"] => return Some([(from_hex(hex)?, 0)].into()),
        [ref name @ .., "node"] => return host(state, &name.join("."), &selection),
        [service, tag, "service"] | [service, tag]
            if service.starts_with('_') && tag.starts_with('_') =>
        {
            (&service[1..], Some(&tag[1..]).filter(|it| *it != "tcp").map(str::to_owned))
        }
        [ref tag @ .., service, "service"] => (service, (!tag.is_empty()).then(|| tag.join("."))),
        _ => return None,
    };
    (selection.service, selection.tags) = (Some(service.into()), Vec::from_iter(tag));
    let healthy =
        selection.entries(state)?.into_iter().filter(|it| it.listing.attempt.is_healthy());
    let targets =
        healthy.filter_map(|it| Some((it.listing.address.parse().ok()?, it.listing.port)));
    Some(targets.collect()).filter(|it: &Targets| !it.is_empty())
}

/// What follows an address in the target of an SRV record.
pub(super) fn address_suffix(state: &State, labels: &[&str]) -> String {
    let named = place(labels).and_then(|(_, selection)| selection.datacenter);
    let datacenter = named.unwrap_or_else(|| datacenters(state)[0].to_ascii_lowercase());
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    match datacenter.len() < 64 && datacenter.bytes().all(is_plain) {
        true => format!("addr.{datacenter}.{DOMAIN}"),
        false => format!("addr.{DOMAIN}"),
    }
}

/// Takes `DC`, or else `NAMESPACE.ns` and `DC.dc`, off the end.
fn place<'a>(mut labels: &'a [&'a str]) -> Option<(&'a [&'a str], Selection)> {
    let mut selection = Selection::default();
    let is_kind =
        |label: &str| ["service", "node", "addr"].contains(&label) || label.starts_with('_');
    loop {
        labels = match *labels {
            [ref rest @ .., name, "dc"] if !is_kind(name) => {
                selection.datacenter = Some(name.into());
                rest
            }
            [ref rest @ .., name, "ns"] if !is_kind(name) => {
                selection.namespace = Some(name.parse().ok()?);
                rest
            }
            [ref rest @ .., name] if !is_kind(name) && selection.datacenter.is_none() => {
                selection.datacenter = Some(name.into());
                return Some((rest, selection));
            }
            _ => return Some((labels, selection)),
        };
    }
}

fn host(state: &State, name: &str, selection: &Selection) -> Option<Targets> {
    let is_wanted = selection.hosts(state)?;
    let host =
        state.listed_hosts().find(|it| it.name.eq_ignore_ascii_case(name) && is_wanted(it))?;
    Some(services::host_listing(host).address.parse().into_iter().map(|it| (it, 0)).collect())
}
