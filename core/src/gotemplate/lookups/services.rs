//! Services and hosts, in the shapes of Consul's and Nomad's.

use std::collections::BTreeSet;

use super::{misunderstood, name};
use crate::{
    Hash, Name,
    gotemplate::{
        Dialect, Halt,
        functions::Context,
        value::{MapKind, Value, text, whole},
    },
    protocol::subscription::{Found, HostListing, Input, ServiceInstance},
};

/// The dots in a query that are tried as the end of a tag.
const MAX_DOTS: usize = 8;

fn cut(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

/// `NAME` or `TAG.NAME`. Both may hold dots, so the longest name that has instances is meant.
fn instances(
    query: &str,
    input: fn(Name) -> Input,
    context: &mut Context,
) -> Result<(String, Vec<ServiceInstance>), Halt> {
    let mut readings = vec![(None, query)];
    let dots = query.rmatch_indices('.').take(MAX_DOTS);
    let mut tagged: Vec<_> = dots.map(|(at, _)| (Some(&query[..at]), &query[at + 1..])).collect();
    tagged.reverse();
    readings.extend(tagged);
    readings.retain(|(_, service)| Name::new(service).is_ok());
    if readings.is_empty() && !query.is_empty() {
        name(query)?;
    }
    // All are asked for before it waits for any.
    let mut answers = Vec::new();
    for (_, service) in &readings {
        answers.push(context.sources.read(input(name(service)?)));
    }
    for ((tag, service), answer) in readings.into_iter().zip(answers) {
        let Found::Service(mut found) = answer? else { return Err(misunderstood()) };
        if !found.is_empty() {
            found.retain(|it| tag.is_none_or(|tag| it.tags.iter().any(|own| own == tag)));
            return Ok((service.into(), found));
        }
    }
    Ok(Default::default())
}

fn id_of(instance: &ServiceInstance, service: &str) -> String {
    format!("{}-{service}-{}", instance.attempt, instance.port)
}

fn tagged_addresses(host: &HostListing) -> Value {
    let all = ["lan", "lan_ipv4", "wan", "wan_ipv4"].into_iter();
    let all = all.filter(|tag| !tag.ends_with("ipv4") || !host.address.contains(':'));
    Value::map(all.map(|tag| (tag.to_owned(), host.address.as_str().into())), MapKind::Texts)
}

/// With the fields of both Consul's and Nomad's.
fn described(service: &str, mut it: ServiceInstance, dialect: Dialect) -> Value {
    let id = id_of(&it, service);
    let mut attempt = it.attempt.to_string();
    if dialect == Dialect::Nomad {
        it.tags.sort();
        attempt = it.attempt.uuid();
    }
    let (details, host) = (&it.details, &it.details.host);
    Value::record([
        ("ID", id.into()),
        ("Name", service.into()),
        ("Node", it.host.as_str().into()),
        ("Address", it.address.as_str().into()),
        ("Port", Value::Int(it.port.into())),
        ("Datacenter", host.datacenter.as_str().into()),
        ("Tags", it.tags.iter().map(String::as_str).collect()),
        ("JobID", details.job.as_str().into()),
        ("AllocID", attempt.into()),
        ("NodeID", it.host.as_str().into()),
        (
            "NodeAddress",
            if host.address.is_empty() { &it.address } else { &host.address }.as_str().into(),
        ),
        ("NodeTaggedAddresses", tagged_addresses(host)),
        ("NodeMeta", Value::texts(&host.labels)),
        ("ServiceMeta", Value::texts(&details.meta)),
        ("Status", if details.is_unhealthy { "critical" } else { "passing" }.into()),
    ])
}

/// `TAG.NAME@DATACENTER~HOST|STATES`, where all but the name may be left out.
pub(super) fn service(arguments: &[Value], context: &mut Context) -> Result<Value, Halt> {
    let written = arguments.iter().map(text).collect::<Vec<_>>().join("|");
    let (query, states) = cut(&written, '|');
    let (query, near) = cut(query, '~');
    let (query, datacenter) = cut(query, '@');
    if query.contains('?') {
        return Err("a service is looked up in the job's own namespace; leave out `?`".into());
    }
    let states: Vec<&str> = states.unwrap_or("passing").split(',').map(str::trim).collect();
    if !states
        .iter()
        .all(|it| ["any", "passing", "warning", "critical", "maintenance", ""].contains(it))
    {
        return Err("the states are any, passing, warning, critical and maintenance".into());
    }
    let wants = |state: &str| states.contains(&state) || states.contains(&"any");
    let input = if wants("critical") { Input::Registered } else { Input::Service };
    let (service, mut found) = instances(query, input, context)?;
    found.retain(|it| {
        wants(if it.details.is_unhealthy { "critical" } else { "passing" })
            && datacenter.is_none_or(|only| it.details.host.datacenter == only)
    });
    if context.dialect == Dialect::Nomad {
        found.sort_by(|a, b| a.host.cmp(&b.host));
    }
    let near = near.map(|it| if it == "_agent" { context.sources.host().as_str() } else { it });
    found.sort_by_key(|it| near.is_some_and(|near| it.host.as_str() != near));
    Ok(found.into_iter().map(|it| described(&service, it, context.dialect)).collect())
}

/// Healthy or not. With a count and a key before the name, it picks that many by rendezvous
/// hashing, so that a key keeps its choice while other instances come and go.
pub(super) fn nomad_service(arguments: &[Value], context: &mut Context) -> Result<Value, Halt> {
    let query = text(&arguments[arguments.len() - 1]);
    let (without_region, _) = cut(&query, '@');
    let (service, mut found) = instances(without_region, Input::Registered, context)?;
    match arguments {
        [_] => {}
        [count, key, _] => {
            let key = text(key);
            let rank = |it: &ServiceInstance| format!("{key:?}{:?}", id_of(it, &service));
            found.sort_by_cached_key(|it| Hash::of(rank(it).as_bytes()));
            found.truncate(whole(count)?.try_into().unwrap_or(0));
        }
        _ => return Err("it takes a name, or a count, a key and a name".into()),
    }
    Ok(found.into_iter().map(|it| described(&service, it, context.dialect)).collect())
}

fn listed(input: Input, context: &mut Context) -> Result<Value, Halt> {
    let Found::Services(all) = context.sources.read(input)? else { return Err(misunderstood()) };
    let described = all.into_iter().map(|(name, tags)| {
        Value::record([("Name", name.as_str().into()), ("Tags", tags.into_iter().collect())])
    });
    Ok(described.collect())
}

/// Consul's catalog also has those without a healthy instance.
pub(super) fn services(_: &[Value], context: &mut Context) -> Result<Value, Halt> {
    let is_nomads = context.dialect == Dialect::Nomad;
    listed(if is_nomads { Input::RegisteredServices } else { Input::Services }, context)
}

pub(super) fn nomad_services(_: &[Value], context: &mut Context) -> Result<Value, Halt> {
    listed(Input::RegisteredServices, context)
}

fn hosts(input: Input, context: &mut Context) -> Result<Vec<HostListing>, Halt> {
    match context.sources.read(input)? {
        Found::Hosts(hosts) => Ok(hosts),
        _ => Err(misunderstood()),
    }
}

fn host(it: &HostListing) -> Value {
    Value::record([
        ("ID", it.name.as_str().into()),
        ("Node", it.name.as_str().into()),
        ("Address", it.address.as_str().into()),
        ("Datacenter", it.datacenter.as_str().into()),
        ("TaggedAddresses", tagged_addresses(it)),
        ("Meta", Value::texts(&it.labels)),
    ])
}

/// The task's own host, unless another is named.
pub(super) fn node(arguments: &[Value], context: &mut Context) -> Result<Value, Halt> {
    let wanted = match cut(&arguments.first().map(text).unwrap_or_default(), '@') {
        ("", _) => context.sources.host().clone(),
        (wanted, _) => name(wanted)?,
    };
    let found = hosts(Input::Host(wanted), context)?;
    Ok(Value::record([("Node", found.first().map(host).unwrap_or_default())]))
}

pub(super) fn nodes(arguments: &[Value], context: &mut Context) -> Result<Value, Halt> {
    let written = arguments.first().map(text).unwrap_or_default();
    let (_, datacenter) = cut(cut(&written, '~').0, '@');
    let mut all = hosts(Input::Hosts, context)?;
    all.retain(|it| datacenter.is_none_or(|only| it.datacenter == only));
    Ok(all.iter().map(host).collect())
}

pub(super) fn datacenters(_: &[Value], context: &mut Context) -> Result<Value, Halt> {
    let all = hosts(Input::Hosts, context)?.into_iter().map(|it| it.datacenter);
    Ok(all.collect::<BTreeSet<_>>().into_iter().collect())
}
