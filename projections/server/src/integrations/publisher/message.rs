//! An event as subscribers get it.

use std::fmt::Write;

use async_nats::HeaderMap;
use bytes::Bytes;
use orch_core::{Event, Generation, Hash, Seq, Timestamp};
use serde_json::Value;

pub(super) const SEQ_HEADER: &str = "Orch-Seq";
pub(super) const GENERATION_HEADER: &str = "Orch-Generation";
/// Tells whether the event with that `seq` in this log is the one that was published.
pub(super) const RECORD_HASH_HEADER: &str = "Orch-Record-Hash";

/// The fields of every event, which are small.
const FIXED_FIELDS: [&str; 8] =
    ["seq", "time", "kind", "cause", "actor", "namespace", "job", "host"];
const ROOM_FOR_HEADERS: usize = 1024;

pub(super) struct Message {
    pub(super) subject: String,
    pub(super) headers: HeaderMap,
    pub(super) payload: Bytes,
}

/// What the events of one record share.
pub(super) struct Source {
    pub(super) generation: Generation,
    pub(super) record_hash: Hash,
    pub(super) time: Timestamp,
    pub(super) max_payload: usize,
}

impl Source {
    pub(super) fn message(&self, seq: Seq, event: &Event) -> Message {
        let job = event.fact.job();
        let [namespace, name] = [job.map(|job| &job.namespace), job.map(|job| &job.name)]
            .map(|part| part.map_or_else(|| "_".to_owned(), |name| escape(name)));
        let mut headers = HeaderMap::new();
        headers.insert(SEQ_HEADER, seq.to_string());
        headers.insert(GENERATION_HEADER, generation_text(self.generation));
        headers.insert(RECORD_HASH_HEADER, self.record_hash.to_string());
        Message {
            subject: format!("orch.events.{}.{namespace}.{name}", event.fact.kind()),
            headers,
            payload: payload(event.to_json(seq, self.time), self.max_payload),
        }
    }
}

pub(super) fn generation_text(generation: Generation) -> String {
    format!("{:08x}", generation.0)
}

/// An event can be larger as JSON than in the log. It is cut down rather than left out.
fn payload(mut json: Value, max_payload: usize) -> Bytes {
    let whole = json.to_string();
    if whole.len() + ROOM_FOR_HEADERS <= max_payload {
        return whole.into();
    }
    if let Some(fields) = json.as_object_mut() {
        fields.retain(|name, _| FIXED_FIELDS.contains(&name.as_str()));
        fields.insert("truncated".into(), true.into());
    }
    json.to_string().into()
}

/// One token of a subject, which percent-decoding turns back into the name.
fn escape(name: &str) -> String {
    let mut token = String::with_capacity(name.len());
    for sign in name.chars() {
        if ".*>%".contains(sign) || sign.is_whitespace() || name == "_" {
            for byte in sign.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(token, "%{byte:02X}");
            }
        } else {
            token.push(sign);
        }
    }
    token
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_is_one_token_and_never_a_wildcard() {
        let cases = [
            ("web_1-ü", "web_1-ü"),
            ("a.b c", "a%2Eb%20c"),
            ("*", "%2A"),
            (">", "%3E"),
            ("_", "%5F"),
            ("%5F", "%255F"),
            ("a\u{a0}b", "a%C2%A0b"),
        ];
        for (name, token) in cases {
            assert_eq!(escape(name), token);
        }
    }

    #[test]
    fn an_event_too_large_for_nats_keeps_its_fixed_fields() {
        let event = json!({"seq": 3, "job": "web", "spec": "x".repeat(5000)});
        assert_eq!(payload(event.clone(), 8000), event.to_string());
        assert_eq!(payload(event, 4000), r#"{"seq":3,"job":"web","truncated":true}"#);
    }
}
