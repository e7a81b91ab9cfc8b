//! A pod's spec, as a group.

use std::collections::BTreeMap;

use orch_core::{
    Millis,
    model::limits::MAX_TASKS_PER_GROUP,
    spec::{
        EngineOptions, GroupSpec, Hook, JobKind, Network, NetworkMode, RegistryLogin, RestartOn,
        RestartPolicy, TaskRole,
    },
};

use super::{
    container,
    identity::Identity,
    object::Object,
    peers::{INDEX, Peer},
    placement,
    scope::{Pod, RESTARTS, Scope},
    volumes::Volumes,
};
use crate::{problem::quoted, read::scalars};

pub(super) fn read(spec: &Object, peer: &Peer, scope: &Scope) -> GroupSpec {
    read_foreign_fields(spec);
    let fields = [
        ("constraints", "nodeSelector"),
        ("volumes", "volumes"),
        ("time_limit", "activeDeadlineSeconds"),
    ];
    scope.places.note(&["groups", &peer.name], spec, &fields);
    let mut group = GroupSpec {
        rules: placement::read(spec, peer, scope.peers),
        network: network(spec),
        restart: restart(spec, scope.kind),
        time_limit_ms: spec.seconds("activeDeadlineSeconds"),
        ..GroupSpec::default()
    };
    if !peer.is_on_host_network {
        group.network.hostname = Some(peer.hostname(INDEX));
    }
    scope.plugins.name_instances(peer, &mut group);
    let security = spec.object("securityContext");
    let pod = Pod {
        scope,
        peer,
        volumes: Volumes::read(spec, scope.namespace, scope.catalog),
        identity: Identity::read(&security, Identity::default()),
        sysctls: sysctls(&security),
        logins: logins(spec, scope),
        host_pid: spec.flag("hostPID"),
        engine: EngineOptions {
            host_ipc: spec.flag("hostIPC"),
            group_add: security.texts("supplementalGroups").into_iter().map(Into::into).collect(),
            ..EngineOptions::default()
        },
        kill_timeout_ms: spec
            .seconds("terminationGracePeriodSeconds")
            .unwrap_or(Millis::seconds(30)),
        service_account: spec.text("serviceAccountName").unwrap_or("default"),
    };
    let (inits, mains) = (spec.items("initContainers"), spec.items("containers"));
    if mains.is_empty() || inits.len() + mains.len() > MAX_TASKS_PER_GROUP {
        spec.fault(
            "containers",
            format!("a pod needs from 1 to {MAX_TASKS_PER_GROUP} `containers`"),
        );
    }
    let init = |order| TaskRole { hook: Some(Hook::Prestart), order, ..TaskRole::default() };
    let inits = inits.iter().zip((0..).map(init));
    let all = inits.chain(mains.iter().map(|main| (main, TaskRole::default())));
    for (node, role) in all.take(MAX_TASKS_PER_GROUP) {
        container::add(&spec.notes.object(node), role, &pod, &mut group);
    }
    scope.plugins.add_waiting_task(peer, &mut group);
    group
}

pub(super) fn read_scheduler_name(spec: &Object) {
    if spec.text("schedulerName").is_some_and(|name| name != "volcano") {
        spec.no_effect(&["schedulerName"], "there is one scheduler");
    }
}

/// What speaks of parts of Kubernetes that orch does not have.
fn read_foreign_fields(spec: &Object) {
    read_scheduler_name(spec);
    spec.no_effect(
        &[
            "serviceAccountName",
            "serviceAccount",
            "automountServiceAccountToken",
            "enableServiceLinks",
        ],
        "there is no Kubernetes API to call",
    );
    spec.no_effect(&["priority", "preemptionPolicy"], "a job has one priority, from its class");
    spec.no_effect(&["os"], "every host runs Linux");
    spec.no_effect(&["hostUsers"], "containers share the host's users");
    if spec.get("hostUsers").is_some() && !spec.flag("hostUsers") {
        spec.notes.unsupported(spec.place("hostUsers"), "a user namespace", "set `runAsUser`");
    }
    spec.unsupported(&["shareProcessNamespace"], "run the processes in one container");
    spec.unsupported(&["runtimeClassName"], "the host's default runtime is used; remove it");
    spec.unsupported(&["readinessGates", "schedulingGates"], "use `dependsOn` or a probe");
    spec.unsupported(&["ephemeralContainers"], "use `orch exec`");
    spec.unsupported(
        &["overhead", "resources", "resourceClaims"],
        "give each container its `resources`",
    );
    spec.unsupported(&["setHostnameAsFQDN", "hostnameOverride"], "set `hostname`");
}

fn restart(spec: &Object, kind: JobKind) -> RestartPolicy {
    match spec.word("restartPolicy", &["Always", "OnFailure", "Never"]) {
        Some("Never") => RestartPolicy { unlimited: false, on: Some(RestartOn::Never), ..RESTARTS },
        Some("OnFailure") => RESTARTS,
        _ => {
            if kind == JobKind::Batch {
                let message =
                    "in a job that can end, the restart policy `Always` acts as `OnFailure`";
                spec.notes.warn(spec.place("restartPolicy"), message);
            }
            RESTARTS
        }
    }
}

fn network(spec: &Object) -> Network {
    spec.word("dnsPolicy", &["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"]);
    spec.text("subdomain");
    let dns = spec.object("dnsConfig");
    let owned = |texts: Vec<&str>| texts.into_iter().map(String::from).collect();
    let option = |option: Object| {
        let value = option.text("value").map(|value| format!(":{value}")).unwrap_or_default();
        Some(format!("{}{value}", option.required("name", scalars::text)?))
    };
    let mut network = Network {
        mode: if spec.flag("hostNetwork") { NetworkMode::Host } else { NetworkMode::Bridge },
        hostname: spec.text("hostname").map(Into::into),
        dns: owned(dns.texts("nameservers")),
        dns_search: owned(dns.texts("searches")),
        dns_options: dns.objects("options").filter_map(option).collect(),
        ..Network::default()
    };
    for alias in spec.objects("hostAliases") {
        let address = alias.required("ip", scalars::text).unwrap_or_default();
        let names = alias.texts("hostnames").into_iter();
        let names = names.take_while(|_| spec.notes.has_room(alias.at, address.len()));
        network.extra_hosts.extend(names.map(|name| (name.into(), address.into())));
    }
    network
}

fn sysctls(security: &Object) -> BTreeMap<String, String> {
    security.unsupported(&["fsGroup"], "set `runAsGroup` to the group that owns the files");
    security.no_effect(
        &["fsGroupChangePolicy", "supplementalGroupsPolicy", "seLinuxChangePolicy"],
        "orch changes no volume's owner or label",
    );
    let pair = |sysctl: Object| {
        let [name, value] = ["name", "value"].map(|field| sysctl.required(field, scalars::text));
        Some((name?.into(), value?.into()))
    };
    security.objects("sysctls").filter_map(pair).collect()
}

/// Kubernetes too pulls without a login when the secret is missing.
fn logins<'a>(spec: &Object, scope: &Scope<'a>) -> Vec<&'a BTreeMap<String, RegistryLogin>> {
    let logins = |secret: Object| {
        let name = secret.required("name", scalars::name)?;
        let logins = scope.catalog.logins(scope.namespace, &name);
        if logins.is_none() {
            let message =
                format!("Secret {} is not in this file, so it gives no login", quoted(&name));
            spec.notes.warn(secret.at, message);
        }
        logins
    };
    spec.objects("imagePullSecrets").filter_map(logins).collect()
}
