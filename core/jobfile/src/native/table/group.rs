//! A group, its ports and its services.

use std::collections::BTreeMap;

use orch_core::{
    Millis, Name,
    model::limits::MAX_INSTANCES_PER_JOB,
    spec::{
        GroupLife, GroupSpec, JobKind, Network, Port, RestartPolicy, Service, StickyDisk, TaskSpec,
        UpdateOrder, WhenCutOff,
    },
};
use serde_json::Value;

use super::{checks, lifecycle, rules, task::task};
use crate::{
    native::{
        form::Form,
        kinds::*,
        record::{either, record},
    },
    read::scalars,
};

/// What the short form reads as the job's.
pub(super) fn when_named(
    form: &mut Form,
    GroupSpec { min_available, life, .. }: &mut GroupSpec,
    kind: JobKind,
) {
    form.plain(
        "min_available",
        whole(),
        min_available,
        "How many of the gang must come from this group",
    );
    lifecycle::policies(form, &mut life.policies);
    form.field(
        "max_retry",
        whole(),
        &mut life.max_retry,
        GroupLife::default().max_retry,
        "With this many restarts, the group has failed",
    );
    form.optional(
        "depends_on",
        lifecycle::dependency(kind),
        &mut life.depends_on,
        "Groups that go first",
    );
}

pub(super) fn group(form: &mut Form, it: &mut GroupSpec, name: &Name, kind: JobKind) {
    // Its default depends on the tasks, which are read later.
    let mut order =
        Some(it.life.update.order).filter(|own| *own != lifecycle::usual_order(it, kind));
    without_tasks(form, it, &mut order, kind);
    let (restart, blank) = (it.restart, || TaskSpec::native(Vec::new()));
    let is_short = it.tasks.len() == 1 && it.tasks.get(name).is_some_and(|it| it.restart.is_none());
    let long = named("a map of tasks by name", |_| {
        record(blank(), move |form, it| {
            task(form, it);
            form.optional(
                "restart",
                lifecycle::restart(restart),
                &mut it.restart,
                "In place of its group's",
            );
            let of_group = Form::names_in(|form| {
                without_tasks(form, &mut GroupSpec::default(), &mut None, kind)
            });
            let misplaced = of_group.into_iter().filter(|it| *it != "restart");
            form.refuse(misplaced, "belongs to the group", "move it up, beside `tasks`");
        })
    });
    form.written_if(!is_short, |form| {
        form.plain("tasks", long, &mut it.tasks, "The long form: tasks by name")
    });
    if form.has("tasks") {
        let misplaced = Form::names_in(|form| task(form, &mut blank()));
        form.refuse(misplaced, "cannot stand beside `tasks`", "move it into a task");
    } else {
        form.inline(("tasks", name), &mut it.tasks, blank(), task);
    }
    let has_stages = it.has_stages();
    form.field(
        "reserve_peak",
        flag(),
        &mut it.reserves_peak,
        has_stages,
        "Reserve what the largest stage needs, and not the sum of the tasks",
    );
    it.require_networks();
    it.life.update.order = order.unwrap_or_else(|| lifecycle::usual_order(it, kind));
}

fn without_tasks(
    form: &mut Form,
    it: &mut GroupSpec,
    order: &mut Option<UpdateOrder>,
    kind: JobKind,
) {
    let count = format!("a whole number from 0 to {MAX_INSTANCES_PER_JOB}");
    let about = "How its count follows its load";
    form.optional("scaling", super::scaling::scaling(), &mut it.life.scaling, about);
    let usual = it.life.scaling.as_ref().map_or(1, |it| it.bound(1));
    form.field("count", number(&count), &mut it.count, usual, "How many instances; 1 by default");
    form.plain("hold", flag(), &mut it.hold, "Place its instances, and start nothing");
    rules::host_rules(form, &mut it.rules, false);
    ports_and_network(form, it);
    form.plain(
        "volumes",
        named("a map of volumes, such as `{data: instance}`", super::storage::volume),
        &mut it.volumes,
        "Volumes by name",
    );
    form.plain(
        "sticky_disk",
        word("choice", StickyDisk::WORDS),
        &mut it.sticky_disk,
        "Whether its folders outlast an attempt",
    );
    form.plain(
        "services",
        list(service(&it.ports)),
        &mut it.services,
        "The names under which it is found",
    );
    form.plain(
        "checks",
        list(checks::check(only_port(&it.ports))),
        &mut it.checks,
        "Health checks",
    );
    let restart = RestartPolicy::native(kind);
    form.field(
        "restart",
        lifecycle::restart(restart),
        &mut it.restart,
        restart,
        "How a task is restarted in place",
    );
    form.optional(
        "reschedule",
        lifecycle::reschedule(kind),
        &mut it.life.reschedule,
        "How a failed instance is placed again",
    );
    form.section("update", "How a new version is rolled out", |form| {
        lifecycle::update(form, &mut it.life.update, order)
    });
    form.plain(
        "when_cut_off",
        word("choice", WhenCutOff::WORDS),
        &mut it.when_cut_off,
        "When its host cannot reach a leader",
    );
    let is_watched = kind != JobKind::Batch && !(it.checks.is_empty() && it.services.is_empty());
    let delay = if is_watched { GroupSpec::SHUTDOWN_DELAY_WITH_CHECKS } else { Millis(0) };
    form.field(
        "shutdown_delay",
        duration(),
        &mut it.shutdown_delay_ms,
        delay,
        "Between an eviction and the stop signal",
    );
    form.optional(
        "time_limit",
        duration(),
        &mut it.time_limit_ms,
        "A batch attempt that runs longer fails",
    );
    form.optional(
        "warning",
        lifecycle::warning(),
        &mut it.warning,
        "A signal ahead of the time limit or a preemption",
    );
    form.optional(
        "poststop_timeout",
        duration(),
        &mut it.poststop_timeout_ms,
        "For the poststop tasks together",
    );
    form.optional(
        "launch_deadline",
        duration(),
        &mut it.launch_deadline_ms,
        "An attempt that has not run by then is placed again",
    );
}

fn only_port(ports: &BTreeMap<Name, Port>) -> Option<Name> {
    ports.keys().next().filter(|_| ports.len() == 1).cloned()
}

/// The host's port unless it is dynamic, the port inside, and the host's network.
type Mapping = (Option<u16>, Option<u16>, Option<Name>);

fn mapping() -> impl Kind<Mapping> {
    let host = || or_none("dynamic", number("`dynamic` or a port number from 1 to 65535"));
    let short = around(
        host(),
        |host, reading, node| Ok((host.read(reading, node)?, None, None)),
        |host, mapping: &Mapping| match mapping {
            (port, None, None) => host.write(port),
            _ => Value::Null,
        },
        |it| it,
    );
    let long = record((None, None, None), move |form, (port, to, network): &mut Mapping| {
        form.plain("host", host(), port, "The host's port");
        form.optional("to", number("a port number from 1 to 65535"), to, "The port inside");
        form.optional("network", name(), network, "The one of the host's networks that it is on");
    });
    around(
        either(short, long),
        // The label stays, so that its uses are not reported too.
        |it, reading, node| {
            Ok(it.read(reading, node).map_err(|it| reading.add(it)).unwrap_or_default())
        },
        |it, mapping| it.write(mapping),
        |it| it,
    )
}

fn ports_and_network(form: &mut Form, group: &mut GroupSpec) {
    let GroupSpec { ports, port_networks, network, .. } = group;
    let inside = std::mem::take(&mut network.port_maps);
    let with_inside = |(label, port): (&Name, &Port)| {
        let number = if let Port::Static(number) = port { Some(*number) } else { None };
        (label.clone(), (number, inside.get(label).copied(), port_networks.get(label).cloned()))
    };
    let mut mapped: BTreeMap<_, _> = ports.iter().map(with_inside).collect();
    form.plain(
        "ports",
        named("a map of ports by label, such as `{http: dynamic}`", |_| mapping()),
        &mut mapped,
        "Ports by label",
    );
    form.plain(
        "network",
        record(Network::default(), shared_network).or_only("mode"),
        network,
        "What the containers share",
    );
    for (label, (number, to, on)) in mapped {
        port_networks.extend(on.map(|on| (label.clone(), on)));
        network.port_maps.extend(to.map(|to| (label.clone(), to)));
        ports.insert(label, number.map_or(Port::Dynamic, Port::Static));
    }
}

fn shared_network(form: &mut Form, it: &mut Network) {
    super::engine::network(form, it);
    form.plain(
        "unpublished",
        set(name()),
        &mut it.unpublished,
        "The labels of ports that lead into no container",
    );
    form.optional(
        "overlay",
        word("overlay", orch_core::spec::Overlay::WORDS),
        &mut it.overlay,
        "Whose instances reach each other on any port, from any host",
    );
    form.plain(
        "peers",
        flag(),
        &mut it.peers,
        "Whether the job's instances on other hosts are reached by name too",
    );
}

fn service(ports: &BTreeMap<Name, Port>) -> impl Kind<Service> {
    let blank = Service { name: "${job.name}".into(), ..Service::default() };
    let fields = record(blank, |form, it| {
        let label = kind(
            |_, node| match scalars::text(node) {
                Ok("") if !node.is_blank() => Ok(None),
                _ => scalars::name(node).map(Some),
            },
            |label: &Option<Name>| label.as_deref().unwrap_or_default().into(),
            any_text,
        );
        let about = "A port's label, a number, or \"\" for none";
        form.always("name", text(), &mut it.name, "The job's name by default");
        match ports.len() {
            0 | 1 => form.field("port", label, &mut it.port, only_port(ports), about),
            _ => form.always("port", label, &mut it.port, about),
        }
        form.optional("address", text(), &mut it.address, "In place of the host's");
        form.plain("tags", texts(), &mut it.tags, "Shown with each instance");
        form.plain(
            "canary_tags",
            texts(),
            &mut it.canary_tags,
            "Shown with a canary, in place of tags",
        );
        form.plain(
            "meta",
            map("a map, such as `{team: search}`", text()),
            &mut it.meta,
            "Shown with each instance",
        );
        form.plain(
            "canary_meta",
            text_map(),
            &mut it.canary_meta,
            "Shown with a canary, in place of meta",
        );
        if ports.len() > 1 && !form.has("port") {
            form.fail("the group has several ports, so name this `port`", None);
        }
    });
    fields.or_only("name")
}
