//! The devices that a job's instances hold, for templates that list them.

use serde::{Deserialize, Serialize};

use crate::{
    InstanceState, Name, State,
    state::{Attempt, Job, services},
};

/// Of one job, so that their list fits in a message.
const MAX_HOLDERS: usize = 2048;

/// An instance, with its devices of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceHolder {
    pub group: Name,
    pub index: u32,
    pub host: Name,
    pub host_address: String,
    /// Each one's ID, and the address of its own network port if it has one.
    pub devices: Vec<(Name, Option<String>)>,
}

/// The attribute in which a host lists `ID=ADDRESS` of its devices of this kind, with commas.
pub fn addresses_attribute(kind: &str) -> String {
    format!("device.{kind}.addresses")
}

/// By group and index. An instance that has succeeded stays, so that the others keep their places.
pub fn of_job(state: &State, job: &Job, kind: &Name) -> Vec<DeviceHolder> {
    let counts = |it: &Attempt| {
        !it.superseded && (it.is_live() || it.status.state == InstanceState::Succeeded)
    };
    let attribute = addresses_attribute(kind);
    let holder = |attempt: &Attempt| {
        let host = state.host(&attempt.host)?;
        let address_of = |id: &str| {
            let mut listed = host.attribute(&attribute)?.split(',');
            listed.find_map(|it| Some(it.strip_prefix(id)?.strip_prefix('=')?.to_owned()))
        };
        let own = attempt.devices.iter().filter(|it| it.kind == *kind);
        let mut devices: Vec<_> = own.map(|it| (it.id.clone(), address_of(&it.id))).collect();
        devices.sort_by_key(|(id, _)| (id.len(), id.clone()));
        (!devices.is_empty()).then(|| DeviceHolder {
            group: attempt.group.clone(),
            index: attempt.index,
            host: host.name.clone(),
            host_address: services::address_of(host).to_owned(),
            devices,
        })
    };
    let attempts = state.attempts_of_job(job).filter(|it| counts(it));
    attempts.filter_map(|it| holder(it)).take(MAX_HOLDERS).collect()
}
