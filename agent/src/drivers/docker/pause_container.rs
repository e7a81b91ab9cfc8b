//! The container that holds an instance's network while its tasks come and go.
//!
//! Its image is one tiny program that sleeps. The agent writes it, so nothing has to be pulled.

use hyper::Method;
use orch_core::{
    AttemptId, Hash,
    spec::{Network, NetworkMode, Overlay},
    state::instance_addresses,
};
use orch_reconciler::run::{ContainerLaunch, Membership, NOBODY, Published, RunId};
use serde_json::{Map, Value, json};

use super::{
    AGENT_LABEL, FOLDER_LABEL, Shared,
    config::{merge, name_resolution},
    engine::{EngineError, Reply, if_found, with_query},
};

pub(super) const NETWORK_LABEL: &str = "orch.network";

impl Shared {
    pub(super) fn pause_container_image(&self) -> String {
        format!("orch-holder:{}", self.identity)
    }

    /// Gives the name of the run's pause container, once that runs.
    pub(super) async fn ensure_pause_container(
        &self,
        id: RunId,
        launch: &ContainerLaunch,
    ) -> Reply<String> {
        let name = match launch.task.own_network() {
            Some(_) => self.own_pause_container_name(id),
            None => self.pause_container_name(id.attempt),
        };
        if self.own_container(&name).await?.is_none() {
            let namespace = Hash::of(launch.job.namespace.as_bytes());
            let named = launch.network.name.clone();
            let network =
                named.unwrap_or_else(|| format!("orch-{}-{namespace:.12}", self.identity));
            let making = self.making.lock().await;
            self.ensure_image().await?;
            if launch.network.name.is_some() {
                self.check_network(&network).await?;
            } else if launch.network.mode == NetworkMode::Bridge {
                self.ensure_network(&network).await?;
            }
            drop(making);
            let config = self.pause_container_config(id.attempt, launch, &network);
            self.engine.post(&format!("/containers/create?name={name}"), &config).await?;
        }
        self.engine.post(&format!("/containers/{name}/start"), &Value::Null).await?;
        Ok(name)
    }

    /// Replaces `${instance.address}` in a container's command and environment.
    pub(super) async fn fill_in_address(
        &self,
        pause_container: &str,
        overlay: Option<&Membership>,
        body: &mut Value,
    ) -> Reply<()> {
        const NAME: &str = "instance.address";
        let lists = body.as_object_mut().into_iter().flatten();
        let lists =
            lists.filter(|(field, _)| ["Entrypoint", "Cmd", "Env"].contains(&field.as_str()));
        let mut texts: Vec<_> =
            lists.filter_map(|(_, list)| list.as_array_mut()).flatten().collect();
        texts.retain(|text| text.as_str().is_some_and(|text| text.contains(NAME)));
        if texts.is_empty() {
            return Ok(());
        }
        let found = self.engine.get(&format!("/containers/{pause_container}/json")).await?;
        let on_overlay = overlay.map(|it| it.own.address.to_string());
        let address = on_overlay.as_deref().or(super::ports::address_of(&found));
        let address = address.unwrap_or("127.0.0.1");
        for text in texts {
            let value_of = |name: &str| (name == NAME).then(|| address.to_owned());
            *text = orch_core::spec::variables::expand(text.as_str().unwrap_or_default(), value_of)
                .into();
        }
        Ok(())
    }

    fn pause_container_config(
        &self,
        attempt: AttemptId,
        launch: &ContainerLaunch,
        network: &str,
    ) -> Value {
        let mut labels = self.labels(attempt, launch);
        labels[NETWORK_LABEL] = network.into();
        if let Some(membership) = &launch.overlay {
            labels[super::overlay::OVERLAY_LABEL] = membership.own.address.to_string().into();
        }
        let mut config = json!({
            "Image": self.pause_container_image(),
            "Cmd": ["/hold"],
            "User": format!("{NOBODY}:{NOBODY}"),
            "StopSignal": "SIGKILL",
            "Labels": labels,
            "HostConfig": {
                "NetworkMode": "none",
                "Sysctls": launch.network_sysctls,
                "CapDrop": ["ALL"],
                "ReadonlyRootfs": true,
                "LogConfig": {"Type": "none"},
            },
        });
        merge(&mut config, name_resolution(launch));
        if launch.network.mode != NetworkMode::Bridge {
            return config;
        }
        let (mut exposed, mut bindings) = (Map::new(), Map::new());
        let is_everywhere = |port: u16| {
            launch.published.iter().any(|it| it.on_host == port && it.address.is_empty())
        };
        let needed = launch
            .published
            .iter()
            .filter(|it| it.address.is_empty() || !is_everywhere(it.on_host));
        for Published { address, on_host, inside } in std::collections::BTreeSet::from_iter(needed)
        {
            for port in ["tcp", "udp"].map(|protocol| format!("{inside}/{protocol}")) {
                exposed.insert(port.clone(), json!({}));
                if let Value::Array(to) = bindings.entry(port).or_insert_with(|| json!([])) {
                    to.push(json!({"HostIp": address, "HostPort": on_host.to_string()}));
                }
            }
        }
        let job = &launch.job.name;
        let mut aliases =
            instance_addresses::names(job, &launch.group, launch.index, &launch.network);
        let Network { ipv4_address, ipv6_address, mac_address, hostname, .. } = &launch.network;
        match (launch.task.own_network(), &launch.network.name) {
            // The instance's names stand for the network that it shares.
            (Some(_), _) => {
                aliases = launch.network.aliases.iter().chain(hostname).cloned().collect()
            }
            // The job's name may be someone else's there.
            (None, Some(_)) => {}
            (None, None) => aliases.push(instance_addresses::dns_label(job)),
        }
        let fixed = (ipv4_address.is_some() || ipv6_address.is_some())
            .then(|| json!({"IPv4Address": ipv4_address, "IPv6Address": ipv6_address}));
        // The engine's own bridge has no names, and a job's overlay is closed to the bridge.
        let is_closed = launch.overlay.is_some() && launch.network.overlay == Some(Overlay::Job);
        let aliases = (network != "bridge" && !is_closed).then_some(aliases);
        let endpoint = json!({"Aliases": aliases, "IPAMConfig": fixed, "MacAddress": mac_address});
        let bridged = json!({
            // Before API 1.44 it stood here.
            "MacAddress": mac_address,
            "ExposedPorts": exposed,
            "HostConfig": {"NetworkMode": network, "PortBindings": bindings},
            "NetworkingConfig": {"EndpointsConfig": {network: endpoint}},
        });
        merge(&mut config, bridged);
        config
    }

    async fn check_network(&self, name: &str) -> Reply<()> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        match is_plain && if_found(self.engine.get(&format!("/networks/{name}")).await)?.is_some() {
            true => Ok(()),
            false => Err(EngineError::refused(format!(
                "this host's engine has no network {name:?}; make it with `docker network create`"
            ))),
        }
    }

    async fn ensure_network(&self, name: &str) -> Reply<()> {
        if let Some(found) = if_found(self.engine.get(&format!("/networks/{name}")).await)? {
            return self.check_own(name, &found["Labels"]);
        }
        let network = json!({"Name": name, "Driver": "bridge", "Labels": self.own_labels()});
        self.engine.post("/networks/create", &network).await.map(drop)
    }

    async fn ensure_image(&self) -> Reply<()> {
        let name = self.pause_container_image();
        if let Some(found) = if_found(self.engine.get(&format!("/images/{name}/json")).await)? {
            return self.check_own(&name, &found["Config"]["Labels"]);
        }
        // This is a line of a Dockerfile, where these characters have meanings.
        let is_special = |c: char| c.is_control() || "\"\\$".contains(c);
        let folder = self.root.to_string_lossy().replace(is_special, "?");
        // Podman takes one label from each.
        let agent = format!("LABEL {AGENT_LABEL}={}", self.identity);
        let folder = format!("LABEL {FOLDER_LABEL}=\"{folder}\"");
        let query = [("fromSrc", "-"), ("repo", &name), ("changes", &agent), ("changes", &folder)];
        let path = with_query("/images/create", &query);
        let headers = [("content-type", "application/x-tar")];
        let mut lines = self.engine.lines(Method::POST, &path, &headers, archive()?.into()).await?;
        while lines.next().await?.is_some() {}
        Ok(())
    }
}

fn archive() -> Reply<Vec<u8>> {
    let program = sleeper().ok_or_else(|| {
        EngineError::refused("on this kind of processor, containers need `network: host`")
    })?;
    let mut header = tar::Header::new_ustar();
    header.set_size(program.len() as u64);
    header.set_mode(0o555);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, "hold", &program[..]).map_err(EngineError::refused)?;
    archive.into_inner().map_err(EngineError::refused)
}

/// An ELF executable of one segment, which waits for a signal in a loop. See `elf(5)`.
fn sleeper() -> Option<Vec<u8>> {
    const ADDRESS: u64 = 0x40_0000;
    const FILE_HEADER: u16 = 64;
    const SEGMENT_HEADER: u16 = 56;
    let (machine, code): (u16, Vec<u8>) = match std::env::consts::ARCH {
        // mov eax, SYS_pause; syscall; jmp back
        "x86_64" => (62, vec![0xb8, 34, 0, 0, 0, 0x0f, 0x05, 0xeb, 0xf7]),
        // mov x0 to x3, 0; mov x8, SYS_ppoll; svc 0; b back
        "aarch64" => {
            let zeroes = (0..4).map(|register| 0xd280_0000_u32 + register);
            let words = zeroes.chain([0xd280_0928, 0xd400_0001, 0x17ff_fffa]);
            (183, words.flat_map(u32::to_le_bytes).collect())
        }
        _ => return None,
    };
    let headers = u64::from(FILE_HEADER + SEGMENT_HEADER);
    let size = headers + code.len() as u64;
    // 64 bits, little-endian, version 1.
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    let (executable, loaded, read_and_execute) = (2_u16, 1_u32, 5_u32);
    file.extend([executable, machine].map(u16::to_le_bytes).concat());
    file.extend(1_u32.to_le_bytes());
    file.extend([ADDRESS + headers, FILE_HEADER.into(), 0].map(u64::to_le_bytes).concat());
    file.extend(0_u32.to_le_bytes());
    file.extend([FILE_HEADER, SEGMENT_HEADER, 1, 0, 0, 0].map(u16::to_le_bytes).concat());
    file.extend([loaded, read_and_execute].map(u32::to_le_bytes).concat());
    file.extend([0, ADDRESS, ADDRESS, size, size, 0x1_0000].map(u64::to_le_bytes).concat());
    file.extend(code);
    Some(file)
}
