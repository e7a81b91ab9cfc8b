//! Claimed volumes, laid out for people.

use orch_api::{VolumeState, VolumeSummary};
use orch_core::{Name, Timestamp};

use super::{
    BAD, Stream, age, escape,
    table::{Cell, table},
};

pub(crate) fn list(listed: &[VolumeSummary], now: Timestamp) -> String {
    if listed.is_empty() {
        return "No volumes.\n".into();
    }
    let rows = listed.iter().map(|it| {
        [
            Cell::plain(&it.id),
            Cell::plain(&it.name),
            Cell::optional(it.index),
            Cell::optional(it.host.as_ref()),
            match it.state {
                VolumeState::Created => Cell::plain("created"),
                VolumeState::InUse => Cell::plain("in use"),
                VolumeState::Unused => Cell::plain("unused"),
                VolumeState::Missing => Cell::new("missing", BAD),
                VolumeState::Deleting => Cell::plain("deleting"),
            },
            Cell::plain(age(it.created, now)),
        ]
    });
    table(["ID", "VOLUME", "INDEX", "HOST", "STATE", "AGE"], rows, Stream::Stdout.has_colour())
}

pub(crate) fn described(volume: &VolumeSummary) -> String {
    let index = volume.index.map(|index| format!(" of instance {index}"));
    let host = volume.host.as_ref().map(|host| format!(" on {host}"));
    let parts = [Some(volume.name.clone()), index, host];
    escape(&parts.into_iter().flatten().collect::<String>()).into_owned()
}

pub(crate) fn deletions(deleted: &[&VolumeSummary], pending: &[&VolumeSummary]) -> String {
    let deleted = deleted.iter().map(|it| match it.state {
        VolumeState::Missing => format!("Gave up {}, which its host cannot find.\n", described(it)),
        _ => format!("Deleted {}.\n", described(it)),
    });
    let until = "is being deleted, once its host is there and nothing is mounted in it";
    deleted.chain(pending.iter().map(|it| format!("{} {until}.\n", described(it)))).collect()
}

/// What `stop --purge` adds.
pub(crate) fn kept(count: usize, namespace: &Name) -> String {
    let within = match *namespace == Name::DEFAULT {
        true => String::new(),
        false => format!(" -n {}", escape(namespace)),
    };
    let (its, them) = match count {
        0 => return String::new(),
        1 => ("Its volume is".into(), "it"),
        _ => (format!("Its {count} volumes are"), "them"),
    };
    format!(
        "{its} kept: `orch volume list{within}` shows {them}, and `orch volume delete` deletes {them}.\n"
    )
}
