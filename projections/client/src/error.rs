use std::{io, time::Duration};

use orch_core::{Refusal, RefusalKind};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// Nothing listens there, so nothing was sent.
    #[error("no server is running at {address}")]
    NoServer { address: String },
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    /// Nothing was sent.
    #[error("cannot reach {address}: {cause}")]
    Unreachable { address: String, cause: io::Error },
    /// Nothing was sent.
    #[error("{address} is not a server of the cluster that the token is for")]
    Untrusted { address: String },
    /// Why each of several servers could not be used. Nothing was sent.
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))]
    NoneReachable(Vec<ClientError>),
    #[error("the connection to the server broke: {0}")]
    Broken(String),
    #[error("the server did not answer in {} seconds", .0.as_secs())]
    Silent(Duration),
    /// A command was sent, and no answer to it came.
    #[error("{0}; the request may or may not have taken effect")]
    Unconfirmed(Box<ClientError>),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot understand the server's reply: {0}")]
    BadReply(String),
}

impl ClientError {
    /// The kind of refusal, if the server answered with one.
    pub fn refusal(&self) -> Option<RefusalKind> {
        match self {
            ClientError::Refused(refusal) => Some(refusal.kind),
            _ => None,
        }
    }

    /// Whether the same request may succeed once a server is back.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::NoServer { .. } | Self::Broken(_) | Self::Silent(_) => true,
            Self::Unreachable { .. } => true,
            Self::NoneReachable(errors) => errors.iter().any(Self::is_transient),
            // A Unix socket's full backlog.
            Self::Connect { cause, .. } => cause.kind() == io::ErrorKind::WouldBlock,
            Self::Refused(refusal) => refusal.kind == RefusalKind::Unavailable,
            Self::Untrusted { .. } | Self::Unconfirmed(_) | Self::BadReply(_) => false,
        }
    }

    /// Whether no server can have seen the request.
    pub(crate) fn is_unheard(&self) -> bool {
        matches!(
            self,
            Self::NoServer { .. }
                | Self::Connect { .. }
                | Self::Unreachable { .. }
                | Self::Untrusted { .. }
                | Self::NoneReachable(_)
        )
    }

    pub(crate) fn broken(error: hyper::Error) -> Self {
        ClientError::Broken(error.to_string())
    }

    pub(crate) fn bad_reply(error: impl ToString) -> Self {
        ClientError::BadReply(error.to_string())
    }
}
