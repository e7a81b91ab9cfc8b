//! Volumes, laid out for people.

use orch_api::{NamedVolumeSummary, VolumeState, VolumeSummary};
use orch_core::{
    Name, Timestamp,
    model::named_volume::{NamedStage, Storage, UseStage},
};

use super::{
    BAD, Stream, age, escape,
    table::{Cell, table},
};

pub(crate) fn list(
    claimed: &[VolumeSummary],
    named: &[NamedVolumeSummary],
    now: Timestamp,
) -> String {
    match (claimed, named) {
        ([], []) => "No volumes.\n".into(),
        (_, []) => list_claimed(claimed, now),
        ([], _) => list_named(named, now),
        _ => format!("{}\n{}", list_named(named, now), list_claimed(claimed, now)),
    }
}

pub(crate) fn storage_of(volume: &NamedVolumeSummary) -> String {
    match &volume.spec.storage {
        Storage::Folder { host, path } => {
            format!(
                "{} on {}",
                path.as_deref().unwrap_or("a folder"),
                host.as_deref().unwrap_or("-")
            )
        }
        Storage::Nfs(export) => export.source(),
        Storage::Csi(csi) => format!(
            "{} of the plugin {}",
            volume.external_id.as_deref().unwrap_or("a volume"),
            csi.plugin
        ),
    }
}

fn list_named(listed: &[NamedVolumeSummary], now: Timestamp) -> String {
    const SHOWN_USES: usize = 3;
    let rows = listed.iter().map(|it| {
        let shown = it.uses.iter().take(SHOWN_USES).map(|held| match held.state {
            UseStage::Granted => format!("{} on {}", held.job, held.host),
            stage => format!("{} on {} ({stage})", held.job, held.host),
        });
        let more = it.uses.len().checked_sub(SHOWN_USES).filter(|it| *it > 0);
        let users: Vec<_> = shown.chain(more.map(|more| format!("{more} more"))).collect();
        [
            Cell::plain(&it.name),
            Cell::plain(storage_of(it)),
            match it.state {
                NamedStage::Ready if !users.is_empty() => Cell::plain("in use"),
                state => Cell::plain(state),
            },
            Cell::optional((!users.is_empty()).then(|| users.join(", "))),
            Cell::plain(age(it.created, now)),
        ]
    });
    let problems =
        listed.iter().filter_map(|it| Some(format!("{}: {}", it.name, it.problem.as_ref()?)));
    let problems: String = problems.map(|line| format!("{}\n", escape(&line))).collect();
    table(["NAME", "STORAGE", "STATE", "USED BY", "AGE"], rows, Stream::Stdout.has_colour())
        + &problems
}

fn list_claimed(listed: &[VolumeSummary], now: Timestamp) -> String {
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
