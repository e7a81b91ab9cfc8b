//! Named volumes, NFS, CSI plugins and sticky disks, in each kind of file.

use orch_core::{model::named_volume::*, spec::*};
use orch_jobfile::{read, read_volume};

fn group(text: &str) -> Result<GroupSpec, String> {
    let mut jobs = read("job", text.as_bytes()).map_err(|it| it.to_string())?;
    Ok(jobs.remove(0).groups.pop_first().unwrap().1)
}

fn native(fields: &str) -> GroupSpec {
    group(&format!("{{name: j, image: i, {fields}}}")).unwrap()
}

fn nomad(in_group: &str, in_task: &str) -> Result<GroupSpec, String> {
    let task = format!(
        "task \"t\" {{\n driver = \"docker\"\n config {{ image = \"i\" }}\n {in_task}\n }}"
    );
    group(
        &format!("job \"j\" {{\n group \"g\" {{\n {in_group}\n {task}\n }}\n }}")
            .replace(';', "\n"),
    )
}

#[test]
fn nomads_volume_blocks_are_native_ones() {
    let csi = r#"type = "csi"; source = "s"; attachment_mode = "file-system"; access_mode ="#;
    for (block, same) in [
        (
            format!(r#"{csi} "multi-node-multi-writer""#),
            "{named: s, access: multi-node-multi-writer}",
        ),
        (
            format!(
                r#"{csi} "single-node-writer"; per_alloc = true; mount_options {{; fs_type = "xfs"; mount_flags = ["noatime"]; }}"#
            ),
            "{named: s, access: single-node-writer, per_instance: true, fs_type: xfs, mount_flags: [noatime]}",
        ),
        (r#"source = "s"; sticky = true; access_mode = "single-node-writer""#.into(), "{host: s}"),
        (
            r#"source = "s"; per_alloc = true"#.into(),
            "{named: s, or_host: true, per_instance: true}",
        ),
    ] {
        let read = nomad(&format!("volume \"v\" {{; {block}; }}"), "").unwrap();
        assert_eq!(read.volumes, native(&format!("volumes: {{v: {same}}}")).volumes, "{block}");
    }
    for (block, more, why) in [
        (r#"type = "csi"; source = "s""#.into(), "", "needs `access_mode`"),
        (format!(r#"{csi} "single-node-writer""#), "count = 2", "only one of the 2 instances"),
        (format!(r#"{csi} "multi-node-reader-only""#), "", "must be `read_only`"),
        (
            format!(
                r#"{csi} "single-node-writer"; mount_options {{ mount_flags = ["password=x1"] }}"#
            ),
            "",
            "holds a credential",
        ),
    ] {
        let said = nomad(&format!("{more}; volume \"v\" {{; {block}; }}"), "").unwrap_err();
        assert!(said.contains(why), "{said}");
    }
}

#[test]
fn nomads_plugins_and_disks_are_native_ones() {
    let plugin = r#"csi_plugin {; id = "p"; type = "node"; mount_dir = "/data"; }"#;
    let read = nomad("ephemeral_disk { migrate = true }", plugin).unwrap();
    let same = native("csi_plugin: {id: p, role: node, socket_dir: /data}, sticky_disk: migrate");
    assert!(read.csi_plugins().eq(same.csi_plugins()) && read.csi_plugins().count() == 1);
    assert_eq!(read.sticky_disk, same.sticky_disk);
    assert_eq!(
        nomad("ephemeral_disk { sticky = true }", "").unwrap().sticky_disk,
        StickyDisk::Stay
    );
}

#[test]
fn volcanos_exports_and_shared_claims_are_native_volumes() {
    let read = group(
        "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: sets}\nspec: {accessModes: [ReadWriteMany]}\n---\n\
         apiVersion: batch.volcano.sh/v1alpha1\nkind: Job\nmetadata: {name: j}\nspec: {tasks: [{name: t, replicas: 2, template: {spec: {\
         volumes: [{name: n, nfs: {server: 'fd00::1', path: /x, readOnly: true}}, {name: c, persistentVolumeClaim: {claimName: sets}}], \
         containers: [{name: c, image: i, volumeMounts: [{name: n, mountPath: /n, subPath: y}, {name: c, mountPath: /c}]}]}}}]}",
    );
    let same = native("volumes: {n/y: {nfs: '[fd00::1]:/x/y', read_only: true}, sets: named}");
    assert_eq!(read.unwrap().volumes, same.volumes);
}

#[test]
fn a_volume_file_creates_or_registers_and_keeps_its_secrets_apart() {
    let file = r#"type = "csi"; id = "db"; name = "pg"; plugin_id = "p"; namespace = "shop"
        capacity_min = "1.5Gi"; capacity_max = "20G"
        capability {; access_mode = "single-node-writer"; attachment_mode = "block-device"; }
        topology_request {; required {; topology { segments { "topology.io/zone" = "a" } }; }; }
        mount_options { mount_flags = ["user=hush"] }
        secrets { key = "hush" }"#
        .replace(';', "\n");
    let read = read_volume("v.hcl", file.as_bytes()).unwrap();
    let csi = read.spec.csi().unwrap();
    let new = NewStorage {
        name: "pg".into(),
        min_bytes: 3 << 29,
        max_bytes: 20_000_000_000,
        ..Default::default()
    };
    assert_eq!(
        (read.name.as_str(), read.namespace.as_deref(), &csi.origin),
        ("db", Some("shop"), &CsiOrigin::New(new))
    );
    assert_eq!(csi.required_topology, [TextMap::from([("topology.io/zone".into(), "a".into())])]);
    assert!(read.spec.capabilities[0].block && !format!("{read:?}").contains("hush"));
    assert_eq!((read.secrets.secrets["key"].as_str(), read.secrets.mount_flags.len()), ("hush", 1));

    assert!(group(&file).unwrap_err().contains("orch volume create"));

    let registered =
        read_volume("v.hcl", format!("{file}\nexternal_id = \"vol-1\"").as_bytes()).unwrap();
    assert!(!registered.spec.owns_storage());
    let folder = read_volume(
        "v.json",
        br#"{"type": "host", "name": "data", "plugin_id": "mkdir", "node_pool": "ssd"}"#,
    )
    .unwrap();
    assert_eq!(
        (folder.spec.storage, folder.constraints.len()),
        (Storage::Folder { host: None, path: None }, 1)
    );
    for (bad, why) in [
        (String::new(), "needs `type`"),
        ("variable \"v\" {}\njob \"j\" {\n}".into(), "this is a job file"),
        (r#"{"Job": {"ID": "j", "TaskGroups": []}}"#.into(), "this is a job file"),
        (file.replace("20G", "1G"), "above the most"),
        (file.replace("20G", "lots"), "a size such as"),
        (file.replace("plugin_id", "plugin"), "needs `plugin_id`"),
    ] {
        let said = read_volume("v.hcl", bad.as_bytes()).unwrap_err().to_string();
        assert!(said.contains(why), "{said}");
    }
}

#[test]
fn a_raw_exec_task_mounts_no_volume_at_a_path_of_the_host() {
    let job = |driver: &str, destination: &str| {
        let text = format!(
            r#"job "j" {{; group "g" {{; volume "v" {{; type = "host"; source = "v"; }}
            task "t" {{; driver = "{driver}"; config {{ command = "x" }}
            volume_mount {{; volume = "v"; destination = "{destination}"; }}; }}; }}; }}"#
        );
        group(&text.replace(';', "\n"))
    };
    assert!(job("raw_exec", "/srv").unwrap_err().contains("under raw_exec is not supported"));
    assert!(job("raw_exec", "srv").is_ok() && job("exec", "/srv").is_ok());
}
