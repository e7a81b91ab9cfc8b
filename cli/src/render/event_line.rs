//! One readable line for an event of any kind, from its flat JSON.

use orch_core::Name;
use serde_json::{Map, Value};
use unicode_width::UnicodeWidthStr;

use super::{BOLD, DIM, PLAIN, escape, paint, style_of};

const KIND_WIDTH: usize = 21;
const SUBJECT_WIDTH: usize = 28;
/// Of a list or map. `--json` has the whole.
const MAX_NESTED_CHARS: usize = 100;
const HASH_CHARS: usize = 64;
const SHORT_HASH_CHARS: usize = 12;
/// Shown in the fixed columns, or too long for a line.
const NOT_DETAILS: [&str; 9] =
    ["seq", "time", "kind", "cause", "actor", "namespace", "job", "spec", "revision"];

pub(crate) fn event_line(event: &Value, colour: bool) -> String {
    let field = |name: &str| escape(&compact(&event[name])).into_owned();
    let (subject, used) = subject(event);
    let subject = escape(&subject);
    let mut line = format!(
        "{:>6}  {}  {}  {subject}{}",
        field("seq"),
        paint(&field("time"), DIM, colour),
        paint(&format!("{:KIND_WIDTH$}", field("kind")), BOLD, colour),
        " ".repeat(SUBJECT_WIDTH.saturating_sub(subject.width()) + 1),
    );
    let details = event.as_object().into_iter().flatten().filter(|(name, value)| {
        !value.is_null() && !NOT_DETAILS.contains(&name.as_str()) && !used.contains(&name.as_str())
    });
    let user = event
        .get("actor")
        .filter(|_| ["user:", "token:"].iter().any(|who| field("actor").starts_with(who)));
    for (name, value) in
        details.map(|(name, value)| (name.as_str(), value)).chain(user.map(|user| ("by", user)))
    {
        // Of a volume's use, only the stage changes from one event to the next.
        let (name, value) =
            value.get("stage").filter(|_| name == "held").map_or((name, value), |it| ("stage", it));
        let text = detail(value);
        let style = if matches!(name, "state" | "phase") { style_of(&text) } else { PLAIN };
        line += &format!(" {}={}", escape(name), paint(&escape(&text), style, colour));
    }
    line.truncate(line.trim_end().len());
    line
}

/// The instance, job or host that the event is about, and the fields that this uses up.
fn subject(event: &Value) -> (String, &'static [&'static str]) {
    let Some(job) = event["job"].as_str() else { return (compact(&event["host"]), &["host"]) };
    let job = match event["namespace"].as_str() {
        Some(namespace) if namespace != Name::DEFAULT.as_str() => format!("{namespace}:{job}"),
        _ => job.into(),
    };
    match (event["group"].as_str(), event["index"].as_u64()) {
        (Some(group), Some(index)) => (format!("{job}/{group}/{index}"), &["group", "index"]),
        _ => (job, &[]),
    }
}

fn detail(value: &Value) -> String {
    let mut text = compact(value);
    if !value.is_string() {
        if let Some((end, _)) = text.char_indices().nth(MAX_NESTED_CHARS) {
            text.replace_range(end.., "…");
        }
    } else if text.len() == HASH_CHARS && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        text.truncate(SHORT_HASH_CHARS);
    } else if text.contains([' ', '"']) {
        text = value.to_string();
    }
    text
}

/// Like JSON, without the quotes.
fn compact(value: &Value) -> String {
    let fields = |fields: &Map<String, Value>| {
        fields.iter().map(|(name, value)| format!("{name}:{}", compact(value))).collect::<Vec<_>>()
    };
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(compact).collect::<Vec<_>>().join(","))
        }
        Value::Object(map) => format!("{{{}}}", fields(map).join(",")),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn line(fields: Value) -> String {
        let mut event = json!({"seq": 12, "time": "T", "cause": 11, "actor": "host:a"});
        event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        event_line(&event, false)
    }

    #[test]
    fn an_instance_is_the_subject_and_the_other_fields_follow() {
        let event = json!({
            "kind": "job_state_updated", "namespace": "default", "job": "web", "host": "a",
            "group": "api", "index": 2, "state": "failed", "message": "no such\nfile",
        });
        assert_eq!(
            line(event),
            r#"    12  T  job_state_updated      web/api/2                     host=a state=failed message="no such\nfile""#
        );
    }

    #[test]
    fn an_unknown_kind_needs_no_code() {
        let event = json!({
            "kind": "host_painted", "job": null, "host": "a", "actor": "user:u",
            "coats": [{"colour": "red\x1b"}], "hash": "ab".repeat(32),
        });
        assert_eq!(
            line(event),
            r"    12  T  host_painted           a                             coats=[{colour:red\u{1b}}] hash=abababababab by=user:u"
        );
    }

    #[test]
    fn long_lists_are_cut() {
        let text = detail(&json!(vec!["é"; 500]));
        assert_eq!((text.chars().count(), text.ends_with('…')), (MAX_NESTED_CHARS + 1, true));
    }
}
