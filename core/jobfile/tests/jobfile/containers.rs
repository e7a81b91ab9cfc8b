//! Nomad's containers and artifacts, beside the native fields that they stand for.

use orch_core::spec::{GroupSpec, JobSpec};
use orch_jobfile::{read, to_native};

use crate::{job, task};

/// `;` stands for a line break. The job must come back the same from the native file of it.
fn nomad(in_group: &str) -> Result<GroupSpec, String> {
    let text = format!("job \"j\" {{;group \"g\" {{;{in_group};}};}}").replace(';', "\n");
    let spec: JobSpec = read("job", text.as_bytes()).map_err(|it| it.to_string())?.remove(0);
    let written = to_native(&spec).unwrap().yaml;
    assert_eq!(job(&written), spec, "{written}");
    Ok(spec.groups["g"].clone())
}

fn container(name: &str, driver: &str, config: &str, more: &str) -> String {
    format!(
        "task \"{name}\" {{;driver = \"{driver}\";config {{;image = \"i:1\";{config};}};{more};}};"
    )
}

#[test]
fn each_drivers_spelling_gives_the_native_field() {
    for (driver, config, native) in [
        (
            "docker",
            r#"volumes = ["/a:/b:ro,rslave,Z"]"#,
            "binds: [{source: /a, target: /b, read_only: true, create: true, propagation: rslave, relabel: Z}]",
        ),
        ("docker", r#"volumes = ["data:/b"]"#, "binds: [{source: data, target: /b, create: true}]"),
        (
            "docker",
            r#"volumes = ["data:/b:nocopy"];volume_driver = "pxd""#,
            "engine_volumes: [{name: data, target: /b, no_copy: true, driver: pxd}]",
        ),
        (
            "docker",
            r#"mounts = [{source = "v", target = "/b", volume_options = {driver_config = {options = {type = "nfs"}}}}]"#,
            "engine_volumes: [{name: v, target: /b, options: {type: nfs}}]",
        ),
        (
            "docker",
            r#"mount {;type = "bind";source = "/a";target = "/b";bind_options { propagation = "rshared" };}"#,
            "binds: [{source: /a, target: /b, propagation: rshared}]",
        ),
        (
            "docker",
            r#"load = "i.tar";cgroupns = "host";userns_mode = "host";oom_score_adj = -5;storage_opt { size = "1G" }"#,
            "load: local/i.tar;cgroupns: host;userns: host;oom_score_adj: -5;storage_opt: {size: 1G}",
        ),
        (
            "docker",
            r#"logging {;type = "syslog";config { tag = "a" };}"#,
            "logging: {driver: syslog, options: {tag: a}}",
        ),
        (
            "podman",
            r#"devices = ["/dev/a", "/dev/b:/dev/c:r"];shm_size = "2m";entrypoint = "/init""#,
            "host_devices: [/dev/a, {source: /dev/b, target: /dev/c, permissions: r}];shm_size: 2MiB;entrypoint: [/init]",
        ),
        (
            "podman",
            r#"tmpfs = ["/a", "/b:size=1k,noexec"];volumes = ["/a:/c"]"#,
            "tmpfs: {/a: 0, /b: 1KiB};tmpfs_options: {/a: exec, /b: noexec};binds: ['/a:/c']",
        ),
        (
            "podman",
            r#"memory_swap = "400m";selinux_opts = ["disable"];arch = "arm64""#,
            "resources: {memory: 300MiB};swap: 100MiB;security_opt: [label=disable];platform: linux/arm64;pull: always",
        ),
    ] {
        let dropped = if driver == "docker" { "cap_drop: [NET_RAW]" } else { "" };
        let same = task(&format!("image: i:1;{dropped};{native}").replace(';', "\n"));
        assert_eq!(
            nomad(&container("t", driver, config, "")).unwrap().tasks["t"].container,
            same.container,
            "{config}"
        );
    }
    for (driver, config, why) in [
        ("docker", r#"ipc_mode = "container:x""#, "is not supported"),
        ("docker", r#"network_mode = "container:other""#, "outside the group"),
        ("docker", r#"ipv4_address = "10.0.0.9""#, "needs a network of the engine's"),
        ("docker", r#"volumes = ["/a:/b:idmap"]"#, "the mount option"),
        ("podman", r#"shm_size = "much""#, "a size such as"),
        ("podman", r#"tmpfs = ["/a:suid"]"#, "the options are"),
    ] {
        let said = nomad(&container("t", driver, config, "")).unwrap_err();
        assert!(said.contains(why), "{config}: {said}");
    }
}

#[test]
fn only_a_signal_that_is_named_goes_before_the_images() {
    let insists = |more| {
        nomad(&container("t", "docker", "", more)).unwrap().tasks["t"]
            .container
            .clone()
            .unwrap()
            .ignores_image_signal
    };
    assert!(insists("kill_signal = \"SIGTERM\"") && !insists(""));
}

#[test]
fn containers_share_a_network_only_where_they_do_in_nomad() {
    let (lists, host) = (r#"ports = ["b"]"#, r#"network_mode = "host""#);
    for (mode, one, other, apart) in [
        ("", r#"ports = ["a"]"#, lists, true),
        ("", lists, lists, false),
        ("", host, host, false),
        ("", host, lists, true),
        ("", r#"network_mode = "own""#, r#"network_mode = "own""#, true),
        ("", lists, r#"network_mode = "container:x-${NOMAD_ALLOC_ID}""#, false),
        (r#"mode = "bridge""#, "", "", false),
        (r#"mode = "bridge""#, host, "", true),
    ] {
        let ports =
            format!(r#"network {{;{mode};port "a" {{ to = 80 }};port "b" {{ to = 80 }};}};"#);
        let group = nomad(
            &[ports, container("x", "docker", one, ""), container("y", "docker", other, "")]
                .concat(),
        )
        .unwrap();
        let own = group.tasks.values().filter(|it| it.own_network().is_some()).count();
        assert_eq!(own, usize::from(apart), "{mode} {one} {other}");
        let is_on_host = group.network_of_task(&group.tasks["x"]).mode.as_str() == "host";
        assert_eq!(is_on_host, one == host);
        assert_eq!(
            group.port_inside("b", 1).is_some(),
            other == lists || one == lists || !mode.is_empty()
        );
    }
    let unknown = container("x", "docker", lists, "");
    assert!(nomad(&format!("network {{ mode = \"bridge\" }};{unknown}")).is_ok());
    assert!(nomad(&unknown).unwrap_err().contains("has a port"));
    let process = r#"task "p" {;driver = "raw_exec";config { command = "x" };};"#;
    let ports = r#"network {;port "a" {};port "b" {};};"#;
    let group = nomad(&[ports, process, &container("x", "docker", lists, "")].concat()).unwrap();
    assert_eq!([group.port_inside("a", 1), group.port_inside("b", 2)], [None, Some(2)]);
}

#[test]
fn an_artifacts_source_is_read_as_go_getter_reads_it() {
    for (source, more, native) in [
        (
            "github.com/a/b/c/d//e?ref=v%2B1",
            "",
            "url: 'https://github.com/a/b.git', subdir: c/d/e, git: {ref: v+1}",
        ),
        (
            "git@host:a/b.git//c",
            "options { depth = 1 }",
            "url: 'git@host:a/b.git', subdir: c, git: {depth: 1}",
        ),
        ("git::ssh://git@host:2222/b", "", "url: 'ssh://git@host:2222/b', git: {}"),
        (
            "git::https://host/b.git/f",
            "mode = \"file\"",
            "url: 'https://host/b.git', subdir: f, as_file: true, git: {}",
        ),
        (
            "b.s3-eu-west-1.amazonaws.com/k?version=3",
            "",
            "url: 'https://b.s3-eu-west-1.amazonaws.com/k', s3: {version: '3'}",
        ),
        (
            "s3::http://store/b/k.txz",
            "options { region = \"r\" }",
            "url: 'http://store/b/k.txz', unpack: tar.xz, s3: {region: r}",
        ),
        (
            "https://host/a?z=1&archive=tgz",
            "options { y = \"${node.unique.name} z\" }",
            "url: 'https://host/a?y=${host.name}+z&z=1', unpack: tar.gz",
        ),
        (
            "https://host/a.zip?archive=0&filename=b",
            "insecure = true",
            "url: 'https://host/a.zip', unpack: none, name: b, skip_verify: true",
        ),
    ] {
        let block = format!("artifact {{;source = \"{source}\";{more};}}");
        let read = nomad(&container("t", "docker", "", &block)).unwrap();
        let same = task(&format!("command: a\nartifacts: [{{destination: local, {native}}}]"));
        assert_eq!(read.tasks["t"].files.artifacts, same.files.artifacts, "{source}");
    }
    for (source, why) in [
        ("hg::https://host/a", "an artifact from `hg`"),
        ("git::https://host/a.git?reff=v1", "a Git source has no option"),
        ("/srv/file", "is a URL"),
        ("git::file:///srv/repository", "a repository's URL starts with"),
        ("https://host/a.zip//../b", "without `..`"),
    ] {
        let said =
            nomad(&container("t", "docker", "", &format!("artifact {{ source = \"{source}\" }}")))
                .unwrap_err();
        assert!(said.contains(why), "{source}: {said}");
    }
}
