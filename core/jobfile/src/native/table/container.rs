//! A task that is a container.

use orch_core::spec::{Container, ContainerMount, HostDevice, PullPolicy, RegistryLogin, Ulimit};
use serde_json::{Value, json};

use super::{engine, files::pair};
use crate::{
    native::{
        form::Form,
        kinds::*,
        record::{either, record},
    },
    problem::Fault,
    read::{
        scalars,
        yaml::{self, Node},
    },
};

pub(super) fn container(form: &mut Form, place: &mut Option<Box<Container>>) {
    let mut image = place.as_ref().map(|it| it.image.clone());
    let mut container = place.take().unwrap_or_default();
    form.optional("image", text(), &mut image, "Run it as a container");
    settings(form, &mut container);
    if form.has("image") {
        // The stand-in keeps the lack of a command from being reported too.
        container.image = image.unwrap_or_default();
        *place = Some(container);
    } else {
        let misplaced = Form::names_in(|form| settings(form, &mut container));
        form.refuse(misplaced, "is for containers", "add an `image`");
    }
}

fn settings(form: &mut Form, it: &mut Container) {
    let entrypoint = kind(
        |reading, node| match node.value {
            yaml::Value::Scalar { .. } if !node.is_blank() => Ok(vec![scalars::owned(node)?]),
            _ => read_command(reading, node),
        },
        |words| json!(words),
        || texts().schema(),
    );
    let paths_alone = around(
        texts(),
        |paths, reading, node| {
            Ok(paths.read(reading, node)?.into_iter().map(|it| (it, 0)).collect())
        },
        |_, _| Value::Null,
        |it| it,
    );
    form.optional("entrypoint", entrypoint, &mut it.entrypoint, "In place of the image's");
    form.plain("pull", word("policy", PullPolicy::WORDS), &mut it.pull, "When the image is pulled");
    form.optional(
        "pull_timeout",
        duration(),
        &mut it.pull_timeout_ms,
        "A pull that takes longer fails",
    );
    form.optional(
        "login",
        record(RegistryLogin::default(), login),
        &mut it.login,
        "For a private registry",
    );
    form.plain("binds", list(bind()), &mut it.mounts, "SOURCE:TARGET or SOURCE:TARGET:ro");
    form.plain(
        "tmpfs",
        either(paths_alone, map("sizes by path", size())),
        &mut it.tmpfs,
        "Paths, or sizes by path",
    );
    form.optional("shm_size", size(), &mut it.shm_bytes, "Of /dev/shm");
    form.plain(
        "ulimits",
        named("a map such as `{nofile: 4096}`", |_| ulimit()),
        &mut it.ulimits,
        "A number, unlimited or SOFT:HARD, by name",
    );
    form.plain("sysctls", text_map(), &mut it.sysctls, "Kernel settings");
    form.plain("cap_add", texts(), &mut it.cap_add, "Capabilities to add");
    form.plain("cap_drop", texts(), &mut it.cap_drop, "Capabilities to drop");
    form.plain("host_devices", list(device()), &mut it.host_devices, "Device files of the host");
    form.plain("container_labels", text_map(), &mut it.labels, "Labels on the container");
    form.plain("privileged", flag(), &mut it.privileged, "It has the rights of the host's root");
    form.plain("host_pid", flag(), &mut it.host_pid, "It sees the host's processes");
    form.plain("read_only", flag(), &mut it.read_only, "Of the root file system");
    form.plain("init", flag(), &mut it.init, "The engine's init is the first process");
    form.optional(
        "own_network",
        engine::own_network(),
        &mut it.own_network,
        "In place of the instance's",
    );
    engine::engine_options(form, &mut it.engine);
}

fn login(form: &mut Form, it: &mut RegistryLogin) {
    form.always("username", text(), &mut it.username, "At the registry");
    form.always("password", text(), &mut it.password, "As ${secret.NAME}");
}

fn bind() -> impl Kind<ContainerMount> {
    let short = kind(
        |_, node| {
            let (source, target, read_only) =
                match scalars::text(node)?.split(':').collect::<Vec<_>>()[..] {
                    [source, target] | [source, target, "rw"] => (source, target, false),
                    [source, target, "ro"] => (source, target, true),
                    _ => return Err(node.expected("SOURCE:TARGET or SOURCE:TARGET:ro")),
                };
            Ok(ContainerMount {
                source: source.into(),
                target: target.into(),
                read_only,
                ..Default::default()
            })
        },
        |it| match it.create || it.options != Default::default() {
            true => Value::Null,
            false => pair(&it.source, &it.target, it.read_only),
        },
        any_text,
    );
    let long = record(ContainerMount::default(), |form, it| {
        form.always("source", text(), &mut it.source, "On the host");
        form.always("target", text(), &mut it.target, "In the container");
        form.plain("read_only", flag(), &mut it.read_only, "It cannot write there");
        form.plain("create", flag(), &mut it.create, "A missing source is made as a folder");
        engine::mount_options(form, &mut it.options);
    });
    either(short, long)
}

fn device() -> impl Kind<HostDevice> {
    let fields = record(HostDevice::default(), |form, it| {
        form.always("source", text(), &mut it.source, "On the host");
        form.field("target", text(), &mut it.target, it.source.clone(), "In the container");
        form.field("permissions", text(), &mut it.permissions, "rwm".into(), "Some of r, w and m");
        if it.target.is_empty() {
            it.target.clone_from(&it.source);
        }
    });
    fields.or_only("source")
}

fn ulimit() -> impl Kind<Ulimit> {
    let write = |Ulimit { soft, hard }: &Ulimit| {
        if soft == hard { json!(soft) } else { json!(format!("{soft}:{hard}")) }
    };
    kind(|_, node| read_ulimit(node), write, any_text)
}

fn read_ulimit(node: &Node) -> Result<Ulimit, Fault> {
    let number = |text: &str| match text.trim() {
        "unlimited" => Ok(-1),
        text => text.parse().map_err(|_| node.expected("a number, `unlimited`, or SOFT:HARD")),
    };
    let written = scalars::text(node)?;
    let (soft, hard) = written.split_once(':').unwrap_or((written, written));
    Ok(Ulimit { soft: number(soft)?, hard: number(hard)? })
}
