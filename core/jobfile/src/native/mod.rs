//! The native job file. One [`table`] of fields reads it, writes it and gives its schema.

mod convert;
mod form;
mod kinds;
mod record;
mod table;

use std::collections::BTreeMap;

use orch_core::spec::JobSpec;
use serde_json::json;

pub use self::convert::{Native, to_native};
use self::kinds::Kind;
use crate::{
    Contents,
    problem::{Fault, Faults, Position},
    read::{
        fields::Reading,
        yaml::{Node, Value},
    },
};

pub fn schema() -> serde_json::Value {
    let mut schema = table::job().schema();
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("orch job file");
    schema["required"] = json!(["name"]);
    schema["patternProperties"] = json!({"^x-": {"description": "A place for anchors"}});
    schema
}

pub(crate) fn read(documents: &[Node], faults: &mut Faults) -> Result<Contents, Fault> {
    if documents.is_empty() {
        let fault = Fault::new(Position::START, "the file is empty");
        return Err(fault.suggest("a job needs at least a `name` and a `command`"));
    }
    let (mut contents, mut lines) = (Contents::default(), BTreeMap::new());
    for document in documents {
        if faults.is_full() {
            break;
        }
        let Some(job) = one_job(document, faults) else { continue };
        if let Some(line) = lines.insert(job.key(), document.at.line) {
            let message = format!("job {} is already defined on line {line}", job.key());
            faults.add(Fault::new(document.at, message));
        }
        let is_counted = |name: &str| {
            let group = field(document, "groups").map_or(Some(document), |all| field(all, name));
            group.and_then(|it| field(it, "count")).is_some()
        };
        let uncounted = job.groups.keys().filter(|name| !is_counted(name));
        contents.uncounted.extend(uncounted.map(|name| (job.key(), name.clone())));
        contents.jobs.push(job);
    }
    Ok(contents)
}

fn field<'a>(map: &'a Node, name: &str) -> Option<&'a Node> {
    let Value::Map(entries) = &map.value else { return None };
    entries.iter().find(|it| &*it.key == name).map(|it| &it.value).filter(|it| !it.is_null())
}

/// The job of one document, if it at least has a name. It is whole only if no fault was added.
fn one_job(document: &Node, faults: &mut Faults) -> Option<JobSpec> {
    let mut reading = Reading::new(faults, document.at);
    if !matches!(document.value, Value::Map(_)) {
        let fault = document.expected("a job, with fields such as `name: web`");
        reading.add(match document.value {
            Value::List(_) => fault.suggest("put a line of `---` between jobs"),
            _ => fault,
        });
        return None;
    }
    let (spec, is_named) = table::job().read(&mut reading, document).ok()?;
    reading.trace(spec.problems());
    is_named.then_some(spec)
}
