//! Ascend's rank table, which at home a controller writes into a job's ConfigMap.

use orch_core::{
    spec::{Constraint, JobSpec, Operator},
    state::job_devices,
};

use super::object::{Object, peek, peek_items, peek_text};
use crate::read::yaml::Node;

const LABEL: &str = "ring-controller.atlas";
const KIND: &str = "huawei.com/Ascend910";
const FILE: &str = "hccl.json";

/// On one line and without spaces, since Ascend's scripts take it apart with awk.
const TABLE: &str = concat!(
    r#"{{$servers := jobDevices "@KIND@"}}"#,
    r#"{{if lt (len $servers) @PODS@}}{"status":"initializing"}{{else}}"#,
    r#"{"status":"completed","server_list":[{{range $i, $server := $servers}}{{if $i}},{{end}}"#,
    r#"{"device":[{{range $j, $it := $server.Devices}}{{if $j}},{{end}}"#,
    r#"{"device_id":{{toJSON $it.ID}},"device_ip":{{toJSON $it.Address}},"rank_id":"{{$it.Rank}}"}"#,
    r#"{{end}}],"server_id":{{toJSON $server.NodeAddress}}}{{end}}],"#,
    r#""server_count":"{{len $servers}}","version":"1.0"}{{end}}"#,
);

pub(super) fn is_asked_for(job: &Object) -> bool {
    job.get("metadata").and_then(|it| peek(it, &["labels", LABEL])).is_some()
}

/// Has the table written wherever a pod mounts the ConfigMap `rings-config-JOB`.
pub(super) fn fill_in(job: &mut JobSpec, tasks: &[Node], names: &[&str]) {
    let has_npus = |group: &orch_core::spec::GroupSpec| {
        group.tasks.values().any(|task| task.devices.get(KIND).is_some_and(|count| *count > 0))
    };
    let pods: u64 =
        job.groups.values().filter(|it| has_npus(it)).map(|it| u64::from(it.count)).sum();
    let (config_map, mut is_used) = (format!("rings-config-{}", job.name), false);
    for (task, name) in tasks.iter().zip(names).filter(|_| pods > 0) {
        let files = files_of(task, &config_map);
        let own = job.groups.get_mut(*name).into_iter().flat_map(|it| it.tasks.values_mut());
        let templates = own.flat_map(|task| &mut task.files.templates);
        for template in templates.filter(|it| files.contains(&it.destination)) {
            template.text = TABLE.replace("@KIND@", KIND).replace("@PODS@", &pods.to_string());
            template.delimiters = None;
            is_used = true;
        }
    }
    for group in job.groups.values_mut().filter(|it| is_used && has_npus(it)) {
        let attribute = job_devices::addresses_attribute(KIND);
        let has_addresses =
            Constraint { attribute, operator: Operator::IsSet, value: String::new() };
        group.rules.constraints.push(has_addresses);
    }
}

/// Where the task's containers have the table, from each volume of the ConfigMap.
fn files_of(task: &Node, config_map: &str) -> Vec<String> {
    let volumes = peek_items(task, &["template", "spec", "volumes"]).iter();
    let own = volumes.filter(|it| peek_text(it, &["configMap", "name"]) == Some(config_map));
    let file = |volume| {
        let mut chosen = peek_items(volume, &["configMap", "items"]).iter();
        let renamed = chosen.find(|it| peek_text(it, &["key"]) == Some(FILE));
        let path = renamed.and_then(|it| peek_text(it, &["path"])).unwrap_or(FILE);
        Some(format!("${{task.dir}}/volumes/{}/{path}", peek_text(volume, &["name"])?))
    };
    own.filter_map(file).collect()
}
