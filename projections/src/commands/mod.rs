//! Commands in, events out. Each handler checks everything before it emits anything, so a refusal
//! leaves no trace.

mod access;
mod admission;
pub(crate) mod admission_limits;
mod hosts;
pub(crate) mod inventory;
mod items;
mod jobs;
mod keys;
mod named_volumes;
mod namespaces;
mod orders;
mod premise;
mod queues;
mod reports;
pub(crate) mod reruns;
mod restore_sync;
mod retired;
mod retry;
mod runs;
mod secrets;
mod servers;
pub(crate) mod versions;
pub(crate) mod volume_guard;
pub(crate) mod volumes;
mod watches;
mod withdrawals;

use orch_core::{Command, Outcome, Refusal, RefusalKind, Request};
pub use premise::check as check_premise;
pub use withdrawals::{CarriedOver, Withdrawals};

use crate::engine::context::Context;

pub(crate) fn decide(context: &mut Context, request: &Request) -> Result<Outcome, Refusal> {
    let stamp = request.stamp();
    if let Some(stamp) = stamp
        && let Some(earlier) = context.state().request(&stamp.key)
    {
        return if earlier.fingerprint == stamp.fingerprint {
            Ok(Outcome { seq: Some(earlier.seq) })
        } else {
            Err(conflict("this idempotency key was already used for a different request"))
        };
    }
    let first = context.state().next_seq();
    premise::check(context.state(), request)?;
    context.set_request(stamp, request.premise.cause);
    let decided = dispatch(context, request);
    context.set_request(None, None);
    decided.map(|()| Outcome { seq: (context.state().next_seq() > first).then_some(first) })
}

fn dispatch(
    context: &mut Context,
    Request { actor, command, .. }: &Request,
) -> Result<(), Refusal> {
    if let Command::StopJob { job, purge: true } | Command::PurgeRetiredJob { job } = command {
        volume_guard::check_purge(context.state(), job)?;
    }
    match command {
        Command::SubmitJob { spec, again, if_version, if_finished, after, uncounted, screened } => {
            let spec = &versions::with_scaled_counts(context.state(), spec, uncounted);
            context.state().check_grants(actor, spec)?;
            admission::check_version(context.state(), &spec.key(), *if_version)?;
            runs::check_origin(context.state(), spec)?;
            if *if_finished {
                admission::check_finished(context.state(), &spec.key())?;
            }
            admission::check_room(context, spec, *again, after)?;
            match screened {
                true => {
                    items::check_stored(context.state(), spec)?;
                    admission::check_credentials(context.state(), spec, *again, after)?
                }
                false => spec.check()?,
            }
            jobs::submit_after(context, actor, spec, *again, after, None)
        }
        Command::StoreItems { job, page } => items::store(context, actor, job, page),
        Command::RetryRetiredJob { spec } => retry::retry_retired(context, actor, spec),
        Command::RememberJobs { jobs, as_of } => retired::remember(context, actor, jobs, *as_of),
        Command::SetSecret(set) => secrets::set(context, actor, set),
        Command::DeleteSecret { namespace, secret, if_version } => {
            secrets::delete(context, actor, namespace, secret, *if_version)
        }
        Command::OrderVolume { namespace, order } => {
            volumes::order(context, actor, namespace, order)
        }
        Command::DispatchJob { job, input } => runs::dispatch(context, actor, job, input),
        Command::AddWatch { watch, spec } => watches::add(context, actor, watch, spec),
        Command::RemoveWatch { watch, even_a_webhook } => {
            watches::remove(context, actor, watch, *even_a_webhook)
        }
        Command::ReportDelivery { watch, event, failure } => {
            watches::report_delivery(context, *watch, *event, failure)
        }
        // The leader hands it to the autoscaler.
        Command::ReportLoad(_) => Ok(()),
        Command::OrderJob { job, order, unprivileged } => {
            orders::order(context, actor, job, order, *unprivileged)
        }
        Command::DrainHost { host, within } => orders::drain(context, actor, host, *within),
        Command::MoveAttempts { attempts } => orders::move_attempts(context, actor, attempts),
        Command::SetQueue { queue, spec } => queues::set(context, actor, queue, spec),
        Command::GrantNamespace { namespace, change } => {
            namespaces::grant(context, actor, namespace, change)
        }
        Command::DeleteQueue { queue } => queues::delete(context, actor, queue),
        Command::CordonHost { host, cordoned } => hosts::cordon(context, actor, host, *cordoned),
        Command::MarkHost { host, add, remove_labels, remove_taints } => {
            hosts::mark(context, actor, host, add, remove_labels, remove_taints)
        }
        Command::StopJob { job, purge } => jobs::stop(context, actor, job, *purge),
        Command::PurgeRetiredJob { job } => jobs::purge_retired(context, actor, job),
        Command::JoinServer { server, understands, exchange_key } => {
            servers::join(context, actor, server, *understands, *exchange_key)
        }
        Command::RotateKey { rotated, after } => keys::rotate(context, actor, rotated, *after),
        Command::AdmitServer { member, founder } => {
            servers::admit(context, actor, member, founder.as_deref())
        }
        Command::RemoveServer { server, live } => servers::remove(context, actor, server, live),
        Command::Inventory(command) => inventory::decide(context, actor, command),
        Command::CreateToken(token) => access::create_token(context, actor, token),
        Command::RevokeToken { token } => access::revoke_token(context, actor, token),
        Command::AdmitHost { host, secret_hash } => {
            access::admit_host(context, actor, host, *secret_hash)
        }
        Command::RevokeHost { host } => access::revoke_host(context, actor, host),
        Command::RemoveHost { host } => hosts::remove(context, actor, host),
        Command::JoinHost { host, info, attempts } => {
            hosts::join(context, actor, host, info, attempts)
        }
        Command::Recall { host, page, lost_from } => {
            restore_sync::take(context, actor, host, page, *lost_from)
        }
        Command::BeginGeneration { after, generation } => {
            restore_sync::begin_generation(context, *after, *generation);
            Ok(())
        }
        Command::Report { host, report } => reports::take(context, actor, host, report),
    }
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(RefusalKind::Invalid, message)
}

fn conflict(message: impl Into<String>) -> Refusal {
    Refusal::new(RefusalKind::Conflict, message)
}
