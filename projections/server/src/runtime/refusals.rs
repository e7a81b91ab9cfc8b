//! The refusals that many parts of a server give.

use orch_core::{Refusal, RefusalKind};
use orch_record::LogError;

pub(crate) fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(RefusalKind::Invalid, message)
}

pub(crate) fn unavailable(message: impl Into<String>) -> Refusal {
    Refusal::new(RefusalKind::Unavailable, message)
}

pub(crate) fn stopping() -> Refusal {
    unavailable("the server is stopping")
}

pub(crate) fn storage(error: LogError) -> Refusal {
    let is_gone = error.is_absent();
    Refusal::new(
        if is_gone { RefusalKind::NotFound } else { RefusalKind::Storage },
        error.to_string(),
    )
}
