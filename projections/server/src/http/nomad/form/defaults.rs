//! The defaults that depend on a job's type, and what groups and tasks inherit.

use serde_json::{Value, json};

use super::{fill, is_zero, items_mut, take};

const SECOND: u64 = 1_000_000_000;
const HOUR: u64 = 3600 * SECOND;

/// A checked job as a Nomad server would store it. Doing this again changes nothing.
pub(crate) fn completed(mut job: Value) -> Value {
    let (id, name) = (job["ID"].clone(), job["Name"].clone());
    inherit(&mut job, &json!({"ID": name, "Name": id, "Datacenters": ["*"]}));
    if job["Priority"] == 0 {
        take(&mut job, "Priority");
    }
    let kind = job["Type"].as_str().unwrap_or("service").to_owned();
    let is_lasting = matches!(&*kind, "service" | "system");
    // Nomad writes the update of a job that has none as zeros.
    let is_none = |it: &Value| it.as_object().is_some_and(|it| it.values().all(is_zero));
    if !is_lasting && is_none(&job["Update"]) {
        take(&mut job, "Update");
    }
    if is_lasting {
        inherit(&mut job, &json!({"Update": {}}));
    }
    let of_job = json!({
        "Update": job["Update"],
        "ReschedulePolicy": take(&mut job, "Reschedule"),
        "Migrate": take(&mut job, "Migrate"),
    });
    let name = job["Name"].as_str().unwrap_or_default().to_owned();
    for group in items_mut(&mut job, "TaskGroups") {
        inherit(group, &of_job);
        inherit(group, &of_kind(&kind));
        complete_group(group, &name);
    }
    fill("Job", &mut job);
    job
}

fn of_kind(kind: &str) -> Value {
    let restart = match kind {
        "service" | "system" => json!({"Attempts": 2, "Interval": HOUR / 2}),
        _ => json!({"Attempts": 3, "Interval": 24 * HOUR}),
    };
    let reschedule = match kind {
        "service" => json!({
            "Delay": 30 * SECOND, "DelayFunction": "exponential", "MaxDelay": HOUR,
            "Unlimited": true,
        }),
        "batch" => json!({
            "Attempts": 1, "Interval": 24 * HOUR, "Delay": 5 * SECOND, "DelayFunction": "constant",
        }),
        _ => Value::Null,
    };
    let migrate = (kind == "service").then(|| json!({}));
    json!({"RestartPolicy": restart, "ReschedulePolicy": reschedule, "Migrate": migrate})
}

fn complete_group(group: &mut Value, job: &str) {
    let count = group["Count"].as_i64().or(group["Scaling"]["Min"].as_i64()).unwrap_or(1);
    group["Count"] = count.into();
    if group["Scaling"].is_object() {
        inherit(group, &json!({"Scaling": {"Min": count}}));
    }
    let name = format!("{job}-{}", group["Name"].as_str().unwrap_or_default());
    items_mut(group, "Services").for_each(|it| inherit(it, &json!({"Name": name})));
    let of_group = json!({"RestartPolicy": group["RestartPolicy"]});
    for task in items_mut(group, "Tasks") {
        inherit(task, &of_group);
        if !is_zero(&task["Resources"]["Cores"]) {
            inherit(task, &json!({"Resources": {"CPU": 0}}));
        }
        let name = format!("{name}-{}", task["Name"].as_str().unwrap_or_default());
        items_mut(task, "Services").for_each(|it| inherit(it, &json!({"Name": name})));
        for template in items_mut(task, "Templates").filter(|it| it["ChangeMode"] == "signal") {
            inherit(template, &json!({"ChangeSignal": "SIGHUP"}));
        }
        for artifact in items_mut(task, "Artifacts").filter(|it| it["GetterMode"] != "file") {
            inherit(artifact, &json!({"RelativeDest": "local/"}));
        }
    }
}

/// Gives an object the fields that it lacks, also within its objects.
pub(crate) fn inherit(own: &mut Value, from: &Value) {
    let (Some(own), Some(from)) = (own.as_object_mut(), from.as_object()) else { return };
    for (name, value) in from.iter().filter(|(_, value)| !value.is_null()) {
        match own.entry(name).or_insert(Value::Null) {
            lacking @ Value::Null => *lacking = value.clone(),
            inner => inherit(inner, value),
        }
    }
}
