//! Commands in, events out. Each handler checks everything before it emits anything, so a refusal
//! leaves no trace.

mod access;
mod admission;
mod hosts;
mod jobs;
mod queues;
mod reports;
mod servers;

use orch_core::{Command, Outcome, Refusal, RefusalKind, Request};

use crate::draft::Draft;

pub(crate) fn decide(draft: &mut Draft, request: &Request) -> Result<Outcome, Refusal> {
    let stamp = request.stamp();
    if let Some(stamp) = stamp
        && let Some(earlier) = draft.state().request(&stamp.key)
    {
        return if earlier.fingerprint == stamp.fingerprint {
            Ok(Outcome { seq: Some(earlier.seq) })
        } else {
            Err(conflict("this idempotency key was already used for a different request"))
        };
    }
    let first = draft.state().next_seq();
    draft.set_stamp(stamp);
    let decided = dispatch(draft, request);
    draft.set_stamp(None);
    decided.map(|()| Outcome { seq: (draft.state().next_seq() > first).then_some(first) })
}

fn dispatch(draft: &mut Draft, Request { actor, command, .. }: &Request) -> Result<(), Refusal> {
    match command {
        Command::SubmitJob { spec, again, if_version } => {
            admission::check_version(draft.state(), &spec.key(), *if_version)?;
            jobs::submit(draft, actor, spec, *again)
        }
        Command::SetQueue { queue, spec } => queues::set(draft, actor, queue, spec),
        Command::DeleteQueue { queue } => queues::delete(draft, actor, queue),
        Command::CordonHost { host, cordoned } => hosts::cordon(draft, actor, host, *cordoned),
        Command::MarkHost { host, add, remove_labels, remove_taints } => {
            hosts::mark(draft, actor, host, add, remove_labels, remove_taints)
        }
        Command::StopJob { job, purge } => jobs::stop(draft, actor, job, *purge),
        Command::PurgeRetiredJob { job } => jobs::purge_retired(draft, actor, job),
        Command::JoinServer { server, understands } => {
            servers::join(draft, actor, server, *understands)
        }
        Command::CreateToken(token) => access::create_token(draft, actor, token),
        Command::RevokeToken { token } => access::revoke_token(draft, actor, token),
        Command::AdmitHost { host, secret_hash } => {
            access::admit_host(draft, actor, host, *secret_hash)
        }
        Command::RevokeHost { host } => access::revoke_host(draft, actor, host),
        Command::JoinHost { host, info, attempts } => {
            hosts::join(draft, actor, host, info, attempts)
        }
        Command::Report { host, report } => reports::take(draft, actor, host, report),
    }
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(RefusalKind::Invalid, message)
}

fn conflict(message: impl Into<String>) -> Refusal {
    Refusal::new(RefusalKind::Conflict, message)
}
