//! Compares the claimed volumes on a host's disk with those that the log lists for it.
//!
//! What one has and the other lacks is reported. Data is deleted only for a volume that the log
//! lists as being deleted, so a restored log or another cluster deletes nothing.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use orch_core::{
    AttemptId, JobKey, Report,
    model::volume::{ClaimedVolume, VolumeFolder, VolumeLabel, VolumeReport, VolumeStage},
};

pub type Logged = BTreeMap<VolumeFolder, Arc<ClaimedVolume>>;
pub type OnDisk = BTreeMap<VolumeFolder, Marking>;

/// What the disk says of whose data a folder holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Marking {
    Label(VolumeLabel),
    /// All that format 1 kept beside the folder's name.
    Job(JobKey),
    Unreadable,
}

impl Marking {
    pub fn job(&self) -> Option<&JobKey> {
        match self {
            Marking::Label(label) => Some(&label.name.job),
            Marking::Job(job) => Some(job),
            Marking::Unreadable => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeAction {
    Report(VolumeReport),
    Label(VolumeFolder, VolumeLabel),
    /// Unless it is still in use. Once nothing is left of it, that is to be reported.
    Delete(Arc<ClaimedVolume>),
}

pub fn compare(logged: &Logged, on_disk: &OnDisk) -> Vec<VolumeAction> {
    use {VolumeAction::*, VolumeReport::*};
    let of_logged = logged.values().filter_map(|volume| {
        let (folder, label) = (|| volume.folder.clone(), &volume.label);
        Some(match (volume.stage, on_disk.get(&volume.folder)) {
            (VolumeStage::Deleting, _) => Delete(volume.clone()),
            (VolumeStage::Present, None) => Report(Missing(folder())),
            (VolumeStage::Missing, None) => return None,
            (VolumeStage::Missing, Some(_)) => Report(Found(folder(), label.clone())),
            (_, Some(Marking::Label(own))) if own == label => return None,
            (_, Some(Marking::Label(own))) if own.renames > label.renames => {
                Report(Found(folder(), own.clone()))
            }
            (_, Some(_)) => Label(folder(), label.clone()),
        })
    });
    // Of two for one instance, the first to be logged is used, and that is to be the newer.
    let mut unlogged: Vec<_> = on_disk.iter().filter(|(it, _)| !logged.contains_key(it)).collect();
    unlogged.sort_by_key(|(folder, _)| Reverse(folder.maker()));
    let found = unlogged.into_iter().filter_map(|(folder, marking)| match marking {
        Marking::Label(label) => Some(Found(folder.clone(), label.clone())),
        Marking::Job(job) => Some(FoundUnlabelled(folder.clone(), job.clone())),
        Marking::Unreadable => None,
    });
    of_logged.chain(found.map(Report)).collect()
}

/// What a host tells a restored log before anything is placed. A log of format 1 has no labels.
pub fn labelled(on_disk: &OnDisk) -> Vec<Report> {
    let found = compare(&Logged::new(), on_disk).into_iter().filter_map(|action| match action {
        VolumeAction::Report(found @ VolumeReport::Found(..)) => Some(Report::Volume(found)),
        _ => None,
    });
    found.collect()
}

/// Whether the disk has the volume that `maker` would make, or has something of its job that the
/// log has yet to hear of. A system job's volume may have any index.
pub fn may_have(
    (logged, on_disk): (&Logged, &OnDisk),
    wanted: &VolumeLabel,
    maker: AttemptId,
    is_system: bool,
) -> bool {
    let is_it = |own: &VolumeLabel| {
        own.name.answers_to(&wanted.name) && (is_system || own.index == wanted.index)
    };
    on_disk.iter().any(|(folder, marking)| match (logged.get(folder), marking) {
        (Some(known), _) if known.stage == VolumeStage::Deleting => false,
        (Some(known), Marking::Label(own)) if own.renames > known.label.renames => is_it(own),
        (Some(known), _) => is_it(&known.label),
        (None, Marking::Label(own)) => {
            let is_older = folder.maker().is_some_and(|it| it.generation != maker.generation);
            is_it(own) || (is_older && own.name.job == wanted.name.job)
        }
        (None, Marking::Job(job)) => *job == wanted.name.job,
        (None, Marking::Unreadable) => false,
    })
}
