use serde::{Deserialize, Serialize};

use crate::{AttemptId, Name};

/// Where one instance of a service is reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceInstance {
    pub attempt: AttemptId,
    pub host: Name,
    pub address: String,
    pub port: u16,
    pub tags: Vec<String>,
}
