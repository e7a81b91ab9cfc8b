//! A job as it was sent, kept in its spec so that it can be read back.
//!
//! It may hold passwords. Those that orch takes out of the spec are taken out of it too, and so are
//! deleted with their secrets. The rest is encrypted under the cluster key.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
};

use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};
use orch_core::{
    Blob, JobKey, Name, Refusal,
    spec::{JobSpec, credentials},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    ClusterKey,
    runtime::{node::Node, prevalidation::Credentials},
    security::sealing::Sealer,
};

/// The fields of a job below which a credential can be.
const MAY_HOLD_CREDENTIALS: &str = "Config Env Meta Artifacts EmbeddedTmpl ChangeScript Header Args \
    Path Body Source Variables VariableFlags";
/// A shorter one is as likely to be part of a text by chance, and is taken only as a whole value.
const MIN_PART_BYTES: usize = 4;

#[derive(Serialize, Deserialize)]
pub(super) struct Source {
    /// Without its groups' counts, which the spec has.
    pub job: Value,
    /// The file that the job was made from, or null.
    pub submission: Value,
}

fn sealer(key: &ClusterKey) -> Sealer {
    Sealer::new(key, "orch job sources, version 1", "orch job sources' nonces, version 1")
}

/// So that it opens for no other job.
fn context(job: &JobKey) -> Vec<u8> {
    format!("{}\n{}", job.namespace, job.name).into_bytes()
}

impl Source {
    pub(super) fn of(key: &ClusterKey, spec: &JobSpec) -> Option<Source> {
        let packed = sealer(key).open(spec.source.as_ref()?, &context(&spec.key()))?;
        let mut json = Vec::new();
        DeflateDecoder::new(&packed[..]).read_to_end(&mut json).ok()?;
        serde_json::from_slice(&json).ok()
    }

    pub(super) fn sealed(&self, key: &ClusterKey, job: &JobKey) -> Blob {
        let mut packer = DeflateEncoder::new(Vec::new(), Compression::default());
        let json = serde_json::to_vec(self).expect("JSON always encodes");
        let packed = packer.write_all(&json).and_then(|()| packer.finish());
        sealer(key).seal(&packed.expect("it is written to memory"), &context(job))
    }
}

/// Puts a reference to its secret in the place of each credential.
pub(super) fn conceal(value: &mut Value, credentials: &Credentials) {
    let mut longest_first = Vec::from_iter(credentials.iter().filter(|it| !it.1.is_empty()));
    longest_first.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
    each_text(value, false, &mut |text| *text = concealed(text, &longest_first));
}

fn concealed(text: &str, credentials: &[(&Name, &String)]) -> String {
    let is_in_it = |value: &str| match value.len() {
        MIN_PART_BYTES.. => text.contains(value),
        _ => text == value,
    };
    let Some(at) = credentials.iter().position(|(_, value)| is_in_it(value)) else {
        return text.into();
    };
    let (name, value) = credentials[at];
    let parts = text.split(value.as_str()).map(|part| concealed(part, &credentials[at + 1..]));
    Vec::from_iter(parts).join(&format!("${{secret.{name}}}"))
}

fn each_text(value: &mut Value, may_hold: bool, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) if may_hold => visit(text),
        Value::Array(items) => items.iter_mut().for_each(|it| each_text(it, may_hold, visit)),
        Value::Object(fields) => {
            for (name, inner) in fields {
                let may_hold = may_hold || MAY_HOLD_CREDENTIALS.split(' ').any(|it| it == name);
                each_text(inner, may_hold, visit);
            }
        }
        _ => {}
    }
}

pub(super) fn concealed_in(value: &mut Value) -> Vec<Name> {
    let mut names = Vec::new();
    each_text(value, false, &mut |text| names.extend(credentials::named_in(text)));
    names
}

/// Puts the credentials back.
pub(super) async fn reveal(
    node: &Node,
    namespace: &Name,
    value: &mut Value,
) -> Result<(), Refusal> {
    let (fold, mut values) = (node.committed(), BTreeMap::new());
    for name in std::collections::BTreeSet::from_iter(concealed_in(value)) {
        let secret = fold.state.secret(namespace, &name).ok_or_else(Refusal::lacks_credentials)?;
        let plain = node.secrets.get(&secret.current).await?;
        values.insert(name, String::from_utf8_lossy(&plain.0).into_owned());
    }
    each_text(value, false, &mut |text| {
        if let Some(whole) = credentials::restored(text, |name| Some(values.get(name)?.as_str())) {
            *text = whole;
        }
    });
    Ok(())
}
