//! Writes a job as a native file, in its shortest form and without defaults.

use orch_core::spec::JobSpec;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::{FlowMap, FlowSeq};

use super::{kinds::Kind, table};

/// A list or map stays on its line if it takes no more than this as JSON.
const MAX_INLINE_BYTES: usize = 80;

/// A native file of one job.
pub struct Native {
    pub yaml: String,
    pub json: Value,
}

/// The file is read back before it is given out, so it fails instead of meaning another job.
pub fn to_native(spec: &JobSpec) -> Result<Native, String> {
    let json = table::job().write(&(spec.clone(), true));
    let failed = |why: String| format!("{} cannot be written as a native file: {why}", spec.key());
    let options =
        serde_saphyr::ser_options! { compact_list_indent: false, folded_wrap_chars: usize::MAX };
    let yaml = serde_saphyr::to_string_with_options(&Block(&json), options)
        .map_err(|error| failed(error.to_string()))?;
    let read = |text: String| crate::read("converted", text.as_bytes()).map(|jobs| (text, jobs));
    // A key such as `/*` needs quotes that only JSON, which is YAML too, is sure to give it.
    let (yaml, read) = read(yaml)
        .or_else(|_| read(format!("{json:#}\n")))
        .map_err(|problems| failed(problems.to_string()))?;
    match &read[..] {
        [same] if same == spec => Ok(Native { yaml, json }),
        _ => {
            let [own, other] = [Some(spec), read.first()].map(|it| serde_json::json!(it));
            Err(failed(format!("{} would change", first_difference(&own, &other).join("."))))
        }
    }
}

fn first_difference<'a>(one: &'a Value, other: &'a Value) -> Vec<&'a str> {
    let mut keys = [one, other].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys());
    let Some(key) = keys.find(|key| one.get(key) != other.get(key)) else { return Vec::new() };
    let below = one.get(key).zip(other.get(key)).map(|(one, other)| first_difference(one, other));
    [vec![key.as_str()], below.unwrap_or_default()].concat()
}

/// With a line for each of its parts.
struct Block<'a>(&'a Value);
/// On one line, if it is short.
struct Part<'a>(&'a Value);

impl Serialize for Block<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Part)),
            Value::Object(fields) => {
                serializer.collect_map(fields.iter().map(|(name, it)| (name, Part(it))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

impl Serialize for Part<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = self.0.to_string();
        let is_short = json.len() <= MAX_INLINE_BYTES && !json.contains("\\n");
        match self.0 {
            Value::Array(_) if is_short => FlowSeq(Block(self.0)).serialize(serializer),
            Value::Object(_) if is_short => FlowMap(Block(self.0)).serialize(serializer),
            other => Block(other).serialize(serializer),
        }
    }
}
