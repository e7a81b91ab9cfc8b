//! Tells an agent what it has to do with named volumes, and passes sticky disks between hosts.

use std::{collections::BTreeSet, sync::Arc};

use orch_core::{
    AttemptId, HostState, Name, State,
    model::named_volume::{VolumeKey, VolumeSecrets, secrets_namespace},
    protocol::{
        query::{Question, Reply},
        session::ToAgent,
        storage::{DiskPiece, VolumeDuties},
    },
    spec::StickyDisk,
    state::{NamedVolume, Volumes},
};
use tokio::{sync::mpsc, task::JoinSet};

use crate::runtime::node::Node;

/// For one host. Its agent asks again for what gets no answer.
const MAX_DISK_READS: usize = 8;

/// The duties that differ from those of `earlier`, and those that are `untold`.
/// A host hears of a volume's secrets only while it
/// has a use of it or a chore.
pub(super) async fn changed_duties(
    node: &Node,
    host: &Name,
    (state, earlier): (&State, &Volumes),
    untold: &BTreeSet<VolumeKey>,
) -> Vec<VolumeDuties> {
    let of = |volume: &Arc<NamedVolume>| volume.duties_of(host, state.generation());
    let changed = |[old, new]: [Option<&Arc<NamedVolume>>; 2]| match (old.map(of), new.map(of)) {
        (old, Some(new)) if !new.is_empty() => Some(new).filter(|new| old.as_ref() != Some(new)),
        (Some(old), _) if !old.is_empty() => {
            Some(VolumeDuties { uses: Vec::new(), chores: Vec::new(), ..old })
        }
        _ => None,
    };
    let mut all: Vec<_> = state.volumes().named_changes(earlier).filter_map(changed).collect();
    let again = untold.iter().filter(|key| !all.iter().any(|it| it.key == **key));
    let again: Vec<_> = again.filter_map(|key| state.volumes().by_key(key)).map(of).collect();
    all.extend(again);
    for duties in all.iter_mut().filter(|it| !it.is_empty()) {
        if let Some(name) = duties.spec.csi().and_then(|csi| csi.secret.as_ref()) {
            duties.secrets = secrets(node, state, name).await;
        }
    }
    all
}

async fn secrets(node: &Node, state: &State, name: &Name) -> Result<VolumeSecrets, String> {
    let gone = "its secrets are gone; create the volume again from its file";
    let secret = state.secret(&secrets_namespace(), name).ok_or(gone)?;
    let value = node.secrets.get(&secret.current).await.map_err(|refusal| refusal.message)?;
    serde_json::from_slice(&value.0).map_err(|_| gone.into())
}

#[derive(Default)]
pub(super) struct DiskReads(JoinSet<()>);

impl DiskReads {
    pub(super) fn serve(
        &mut self,
        (node, host): (&Arc<Node>, &Name),
        (attempt, offset): (AttemptId, u64),
        to_agent: &mpsc::Sender<ToAgent>,
    ) {
        while self.0.try_join_next().is_some() {}
        if self.0.len() < MAX_DISK_READS {
            let (node, host, to_agent) = (node.clone(), host.clone(), to_agent.clone());
            self.0.spawn(async move {
                let piece = piece(&node, &host, attempt, offset).await;
                let _ = to_agent.send(ToAgent::Disk { attempt, offset, piece }).await;
            });
        }
    }
}

/// A host gets only the files of an instance that it has been given.
async fn piece(node: &Node, host: &Name, id: AttemptId, offset: u64) -> DiskPiece {
    let state = node.sessions.state();
    let Some(attempt) = state.attempt(id).filter(|it| it.host == *host && it.is_live()) else {
        return DiskPiece::NotYet("the log to show its attempt".into());
    };
    let holder = state.disk_of(&attempt.job, &attempt.group, attempt.index);
    let Some(holder) = holder.filter(|it| it.attempt != id) else {
        return DiskPiece::Nothing(None);
    };
    let left =
        |why: &str| DiskPiece::Nothing(Some(format!("its files stay on {}, {why}", holder.host)));
    if state.attempt(holder.attempt).is_some_and(|it| it.is_live()) && holder.host == *host {
        DiskPiece::NotYet(format!("attempt {}, which has its files, to end", holder.attempt))
    } else if holder.host == *host {
        DiskPiece::Here(holder.clone())
    } else if state.sticky_disk_of(attempt) != StickyDisk::Migrate {
        left("since its disk does not migrate")
    } else if state.host(&holder.host).is_none_or(|it| it.state == HostState::Lost) {
        left("which is lost")
    } else {
        match node.ask_host(&holder.host, Question::Disk(holder.clone(), offset)).await {
            Ok(Reply::Disk(piece @ (DiskPiece::Bytes(..) | DiskPiece::Nothing(_)))) => piece,
            Ok(_) => DiskPiece::NotYet(format!("{} to pack its files", holder.host)),
            Err(refusal) => DiskPiece::NotYet(format!("its files on {}: {refusal}", holder.host)),
        }
    }
}
