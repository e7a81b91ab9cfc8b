//! Commands in, events out. Each handler checks everything before it emits anything, so a refusal
//! leaves no trace.

mod access;
mod admission;
mod hosts;
mod jobs;
pub(crate) mod keep_data;
mod life;
mod namespaces;
mod queues;
mod recall;
mod reports;
pub(crate) mod reruns;
mod retired;
mod runs;
mod secrets;
mod servers;
pub(crate) mod volumes;
mod watches;
mod withdrawals;

use orch_core::{Command, Outcome, Refusal, RefusalKind, Request};
pub use withdrawals::{CarriedOver, Withdrawals};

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
    if let Command::StopJob { job, purge: true } | Command::PurgeRetiredJob { job } = command {
        keep_data::check_purge(draft.state(), job)?;
    }
    match command {
        Command::SubmitJob { spec, again, if_version, if_finished, after, screened } => {
            draft.state().check_grants(actor, spec)?;
            admission::check_version(draft.state(), &spec.key(), *if_version)?;
            runs::check_origin(draft.state(), spec)?;
            if *if_finished {
                admission::check_finished(draft.state(), &spec.key())?;
            }
            admission::check_room(draft, spec, *again, after)?;
            match screened {
                true => admission::check_credentials(draft.state(), spec, *again, after)?,
                false => spec.check()?,
            }
            jobs::submit_after(draft, actor, spec, *again, after)
        }
        Command::RememberJobs { jobs, as_of } => retired::remember(draft, actor, jobs, *as_of),
        Command::SetSecret(set) => secrets::set(draft, actor, set),
        Command::DeleteSecret { namespace, secret } => {
            secrets::delete(draft, actor, namespace, secret)
        }
        Command::OrderVolume { namespace, order } => volumes::order(draft, actor, namespace, order),
        Command::DispatchJob { job, input } => runs::dispatch(draft, actor, job, input),
        Command::AddWatch { watch, spec } => watches::add(draft, actor, watch, spec),
        Command::RemoveWatch { watch, even_a_webhook } => {
            watches::remove(draft, actor, watch, *even_a_webhook)
        }
        Command::ReportDelivery { watch, event, failure } => {
            watches::report_delivery(draft, *watch, *event, failure)
        }
        Command::OrderJob { job, order, unprivileged } => {
            life::order(draft, actor, job, order, *unprivileged)
        }
        Command::DrainHost { host, within } => life::drain(draft, actor, host, *within),
        Command::MoveAttempts { attempts } => life::move_attempts(draft, actor, attempts),
        Command::SetQueue { queue, spec } => queues::set(draft, actor, queue, spec),
        Command::GrantNamespace { namespace, change } => {
            namespaces::grant(draft, actor, namespace, change)
        }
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
        Command::Inventory(command) => crate::inventory::decide(draft, actor, command),
        Command::CreateToken(token) => access::create_token(draft, actor, token),
        Command::RevokeToken { token } => access::revoke_token(draft, actor, token),
        Command::AdmitHost { host, secret_hash } => {
            access::admit_host(draft, actor, host, *secret_hash)
        }
        Command::RevokeHost { host } => access::revoke_host(draft, actor, host),
        Command::JoinHost { host, info, attempts } => {
            hosts::join(draft, actor, host, info, attempts)
        }
        Command::Recall { host, page, lost_from } => {
            recall::take(draft, actor, host, page, *lost_from)
        }
        Command::BeginGeneration { after, generation } => {
            recall::begin_generation(draft, *after, *generation);
            Ok(())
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
