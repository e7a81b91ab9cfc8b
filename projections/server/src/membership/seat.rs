//! `roster`: this server's place in a cluster. Writing it is what commits a join or a move.

use std::{fs, io, path::Path};

use orch_api::Roster;
use orch_client::Address;
use orch_core::{ClusterMember, Hash};
use serde::{Deserialize, Serialize};

use crate::{ServerConfig, ServerError, store::replace_file};

const FILE: &str = "roster";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub own: ClusterMember,
    pub roster: Roster,
    /// The token's hash. A removed server that starts with the same flags must not join again.
    pub joined_with: Option<Hash>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot use {}: {cause}. If it is damaged, remove it and join again with --join",
    data_dir.join(FILE).display()
)]
pub struct SeatError {
    data_dir: std::path::PathBuf,
    cause: String,
}

impl Seat {
    pub(crate) fn read(data_dir: &Path) -> Result<Option<Seat>, SeatError> {
        let failed = |cause: &dyn ToString| SeatError {
            data_dir: data_dir.into(),
            cause: cause.to_string(),
        };
        use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
        let text = match fs::read_to_string(data_dir.join(FILE)) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(None),
            // Opening the log says better what is wrong with the folder.
            Err(error) if error.kind() == PermissionDenied && !data_dir.join(FILE).exists() => {
                return Ok(None);
            }
            text => text.map_err(|error| failed(&error))?,
        };
        let is_whole = |(json, sum): &(&str, &str)| Hash::of(json.as_bytes()).to_string() == *sum;
        let whole = text.trim_end().split_once('\n').filter(is_whole);
        let (json, _) = whole.ok_or_else(|| failed(&"its checksum does not fit"))?;
        serde_json::from_str(json).map(Some).map_err(|error| failed(&error))
    }

    pub(crate) fn save(&self, data_dir: &Path) -> io::Result<()> {
        let json = serde_json::to_string(self)?;
        let text = format!("{json}\n{}\n", Hash::of(json.as_bytes()));
        replace_file(&data_dir.join(FILE), text.as_bytes()).map(drop)
    }

    /// A member needs none of its flags again, and may not be given ones that contradict it.
    pub(crate) fn complete(&self, config: &mut ServerConfig) -> Result<(), ServerError> {
        if config.nats.is_some() {
            return Err(ServerError::HasOwnNats);
        }
        if config.name != self.own.name {
            return Err(ServerError::OtherName(self.own.name.clone()));
        }
        let latest = self.roster.members.iter().find(|it| it.is(&self.own)).unwrap_or(&self.own);
        config
            .listen
            .address
            .get_or_insert(Address { host: latest.host.clone(), port: latest.port });
        Ok(())
    }

    pub(crate) fn is_removed(&self) -> bool {
        !self.roster.members.iter().any(|member| member.is(&self.own))
    }

    pub(crate) fn others(&self) -> Vec<ClusterMember> {
        self.roster.members.iter().filter(|member| !member.is(&self.own)).cloned().collect()
    }
}
