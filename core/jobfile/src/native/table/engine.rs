//! What a container's engine is handed as it is.

use orch_core::spec::{
    CgroupNamespace, EngineOptions, EngineVolume, Logging, MountOptions, Network, NetworkMode,
    OwnNetwork, Propagation, Relabel,
};
use serde_json::{Value, json};

use super::files::pair;
use crate::{
    native::{
        form::Form,
        kinds::*,
        record::{either, record},
    },
    read::scalars,
};

pub(super) fn engine_options(form: &mut Form, it: &mut EngineOptions) {
    let score = scalar(
        |node| {
            scalars::text(node)?
                .parse::<i32>()
                .map_err(|_| node.expected("a number from -1000 to 1000"))
        },
        || json!({"type": "integer"}),
    );
    let logging = record(Logging::default(), |form, it| {
        form.always("driver", text(), &mut it.driver, "Such as journald");
        form.plain("options", text_map(), &mut it.options, "The driver's");
    });
    form.optional("load", text(), &mut it.load, "An archive in its folder that holds the image");
    form.optional("platform", text(), &mut it.platform, "Such as linux/arm64");
    form.optional("runtime", text(), &mut it.runtime, "One that the engine knows, such as runsc");
    form.plain("engine_volumes", list(volume()), &mut it.volumes, "NAME:TARGET or NAME:TARGET:ro");
    form.plain("tmpfs_options", text_map(), &mut it.tmpfs_options, "Such as mode=700, by path");
    form.plain("group_add", texts(), &mut it.group_add, "More groups of its user");
    form.plain("security_opt", texts(), &mut it.security_opt, "As in docker run");
    form.plain("storage_opt", text_map(), &mut it.storage_opt, "As in docker run");
    form.plain("host_ipc", flag(), &mut it.host_ipc, "It has the host's shared memory");
    form.plain("host_uts", flag(), &mut it.host_uts, "It has the host's name");
    form.optional("userns", text(), &mut it.userns, "host, or a mode of Podman's");
    form.optional(
        "cgroupns",
        word("namespace", CgroupNamespace::WORDS),
        &mut it.cgroupns,
        "Whose cgroups it sees",
    );
    form.optional("oom_score_adj", score, &mut it.oom_score_adj, "From -1000 to 1000");
    form.optional("cpu_period", whole(), &mut it.cpu_period_micros, "Of cpu_max, in microseconds");
    form.optional("memory_reservation", size(), &mut it.memory_reservation_bytes, "A soft limit");
    form.optional("swap", size(), &mut it.swap_bytes, "On top of its limit of memory");
    form.optional("swappiness", number("a number up to 100"), &mut it.swappiness, "From 0 to 100");
    form.plain("tty", flag(), &mut it.tty, "It writes to a terminal");
    form.plain("interactive", flag(), &mut it.interactive, "Its standard input stays open");
    form.optional(
        "logging",
        logging.or_only("driver"),
        &mut it.logging,
        "For a copy of its output",
    );
}

pub(super) fn mount_options(form: &mut Form, it: &mut MountOptions) {
    form.plain(
        "propagation",
        word("propagation", Propagation::WORDS),
        &mut it.propagation,
        "Of later mounts below it",
    );
    // The two words differ in case alone.
    let relabel = scalar(
        |node| scalars::text(node)?.parse::<Relabel>().map_err(|_| node.expected("`z` or `Z`")),
        || json!({"enum": Relabel::WORDS}),
    );
    form.optional("relabel", relabel, &mut it.relabel, "For SELinux");
}

fn volume() -> impl Kind<EngineVolume> {
    let plain = |name: &str, target: &str, read_only| EngineVolume {
        name: name.into(),
        target: target.into(),
        read_only,
        ..EngineVolume::default()
    };
    let short = kind(
        move |_, node| match scalars::text(node)?.split(':').collect::<Vec<_>>()[..] {
            [name, target] | [name, target, "rw"] => Ok(plain(name, target, false)),
            [name, target, "ro"] => Ok(plain(name, target, true)),
            _ => Err(node.expected("NAME:TARGET or NAME:TARGET:ro")),
        },
        move |it| match !it.name.is_empty() && *it == plain(&it.name, &it.target, it.read_only) {
            true => pair(&it.name, &it.target, it.read_only),
            false => Value::Null,
        },
        any_text,
    );
    let long = record(EngineVolume::default(), |form, it| {
        form.plain("name", text(), &mut it.name, "Without one it goes with the container");
        form.always("target", text(), &mut it.target, "In the container");
        form.plain("read_only", flag(), &mut it.read_only, "It cannot write there");
        form.plain("no_copy", flag(), &mut it.no_copy, "A new one starts empty");
        form.optional("driver", text(), &mut it.driver, "A volume driver of the engine's");
        form.plain("options", text_map(), &mut it.options, "The driver's");
        form.plain("labels", text_map(), &mut it.labels, "Of a new one");
    });
    either(short, long)
}

pub(super) fn own_network() -> impl Kind<Box<OwnNetwork>> {
    let fields = record(Box::<OwnNetwork>::default(), |form, it| {
        form.plain("ports", set(name()), &mut it.ports, "The group's ports that lead into it");
        network(form, &mut it.settings);
    });
    fields.or_only("mode")
}

/// What an instance's network and a container's own have in common.
pub(super) fn network(form: &mut Form, it: &mut Network) {
    form.plain("mode", word("network mode", NetworkMode::WORDS), &mut it.mode, "bridge by default");
    form.optional("name", text(), &mut it.name, "A network that the engine already has");
    form.optional("hostname", text(), &mut it.hostname, "The containers' host name");
    form.plain(
        "aliases",
        texts(),
        &mut it.aliases,
        "More names by which containers reach the instance",
    );
    form.plain("dns", texts(), &mut it.dns, "Name servers");
    form.plain("dns_search", texts(), &mut it.dns_search, "Search domains");
    form.plain("dns_options", texts(), &mut it.dns_options, "Options of the resolver");
    form.plain("extra_hosts", text_map(), &mut it.extra_hosts, "Addresses by name");
    form.optional("ipv4_address", text(), &mut it.ipv4_address, "On the named network");
    form.optional("ipv6_address", text(), &mut it.ipv6_address, "On the named network");
    form.optional("mac_address", text(), &mut it.mac_address, "Of its interface");
}
