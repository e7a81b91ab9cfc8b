//! Calls the provisioning hook while this server leads.
//!
//! What is due follows from the committed state, and a call stays due until its outcome is logged.
//! So a hook is called at least once, and one leader makes one call at a time for each machine. A
//! join token's secret lives in this memory and the hook's input alone; the log gets its hash.

use std::{collections::BTreeMap, process::Stdio, sync::Arc, time::Duration};

use orch_client::Token;
use orch_core::{
    Command, InventoryCommand, MemberProvisioned, Millis, Name, NewToken, Refusal, State,
    model::inventory::{Hook, HookAction, HookCall, HookTarget},
    state::{Grant, TokenRole},
};
use orch_projections::controllers::membership::{
    due_call, due_serials, join_token_name, marks_of, server_addresses,
};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{give, tell};
use crate::{
    integrations::webhooks::{Post, unseal_url},
    runtime::{clock, node::Node},
};

const MAX_CALLS_AT_ONCE: usize = 16;
const FIRST_DELAY: Millis = Millis(500);
const MAX_DELAY: Millis = Millis::seconds(300);
/// A machine that has left may be gone for good. Other calls are tried for as long as they are due.
const MAX_REMOVAL_TRIES: u32 = 12;
/// For the agent to start, beyond the hook's own timeout.
const TOKEN_LIFETIME: Millis = Millis::seconds(3600);
/// Between looks at what is due.
const PAUSE: Duration = Duration::from_millis(200);

/// Runs until it is dropped.
pub(super) async fn provision(node: &Arc<Node>) {
    let (mut commits, mut elected) = (node.commits(), node.tenure.elected.subscribe());
    let slots = Arc::new(Semaphore::new(MAX_CALLS_AT_ONCE));
    let mut under_way: BTreeMap<Name, AbortOnDropHandle<()>> = BTreeMap::new();
    loop {
        let leads = *elected.borrow_and_update();
        under_way.retain(|_, task| leads && !task.is_finished());
        let inventory = node.committed().state.inventory().clone();
        let seen = inventory.changed_seq;
        if leads && inventory.config().is_some_and(|config| config.hook.is_some()) {
            let due = tokio::task::spawn_blocking(move || due_serials(&inventory)).await;
            for serial in due.unwrap_or_default() {
                under_way.entry(serial.clone()).or_insert_with(|| {
                    let pin = crate::security::tls::authority(&node.key()).pin;
                    let calls = settle(node.clone(), slots.clone(), serial, Token::generate(pin));
                    AbortOnDropHandle::new(tokio::spawn(calls))
                });
            }
        }
        let changed = commits.wait_for(|it| it.state.inventory().changed_seq != seen);
        tokio::select! {
            _ = elected.changed() => {}
            () = async { drop(changed.await); sleep(PAUSE).await } => {}
            // A task may have ended just as its machine got a new call.
            () = sleep(PAUSE * 5), if !under_way.is_empty() => {}
        }
    }
}

/// Makes a machine's calls until none is due.
async fn settle(node: Arc<Node>, slots: Arc<Semaphore>, serial: Name, token: Token) {
    let mut failures = 0;
    loop {
        let slot = slots.acquire().await;
        let state = node.committed().state.clone();
        let Some((call, waits_for)) = due_call(&state, &serial) else { return };
        if waits_for.is_some() || !node.tenure.leads() {
            drop((slot, state));
            sleep(PAUSE).await;
            continue;
        }
        let called = try_once(&node, state, &call, &token).await;
        drop(slot);
        let (action, failure) = (call.action, called.err());
        failures = if failure.is_some() { failures + 1 } else { 0 };
        if let Some(why) = &failure {
            tracing::warn!("the hook failed to {action} machine {serial}: {why}");
        }
        let forget = action == HookAction::Remove && !(1..MAX_REMOVAL_TRIES).contains(&failures);
        let report = MemberProvisioned { call: Arc::new(call), failure, forget };
        while tell(&node, InventoryCommand::ReportHook(report.clone())).await.is_err() {
            sleep(PAUSE).await;
        }
        if failures == 0 || forget {
            return;
        }
        if back_off(&node, &report.call, FIRST_DELAY.doubled(failures - 1, MAX_DELAY)).await {
            failures = 0;
        }
    }
}

/// True if it is cut short, by another configuration or because the call is no longer wanted.
async fn back_off(node: &Node, failed: &HookCall, delay: Millis) -> bool {
    let configured = node.committed().state.inventory().configured_seq;
    let is_outdated = || {
        let state = &node.committed().state;
        let due = due_call(state, &failed.machine.serial);
        state.inventory().configured_seq != configured
            || due.is_none_or(|(due, _)| due.action != failed.action || !due.sets_up_like(failed))
    };
    let outdated = async {
        while !is_outdated() {
            sleep(PAUSE * 5).await;
        }
    };
    timeout(delay.into(), outdated).await.is_ok()
}

async fn try_once(node: &Node, state: State, call: &HookCall, token: &Token) -> Result<(), String> {
    let hook = state.inventory().config().and_then(|config| config.hook.clone());
    let Hook { target, timeout } = hook.ok_or("there is no hook")?;
    let token = Some(token).filter(|_| call.action != HookAction::Remove);
    if let Some(token) = token {
        let registered = register(node, &call.machine.serial, token, timeout).await;
        registered.map_err(|why| format!("cannot make a join token: {why}"))?;
    }
    let input = input(&state, call, token);
    drop(state);
    match target {
        HookTarget::Command(words) => run(&words, &input, timeout).await,
        HookTarget::Webhook(endpoint) => {
            let (url, body) =
                (unseal_url(&node.key(), &endpoint.sealed)?, input.to_string().into());
            let post = Post { url, headers: Vec::new(), body, timeout: timeout.into() };
            let (status, _) = post.send(0).await?;
            if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
        }
    }
}

/// A machine has one token at a time. Tries share it until it is near its end.
async fn register(node: &Node, serial: &Name, token: &Token, wait: Millis) -> Result<(), Refusal> {
    let (name, secret_hash) = (join_token_name(serial), token.secret_hash());
    let known = node.committed().state.access().token(&name).cloned();
    if let Some(known) = known {
        let needed_until = clock::now() + wait + Millis(TOKEN_LIFETIME.0 / 2);
        if known.secret_hash == secret_hash && !known.has_expired(needed_until) {
            return Ok(());
        }
        give(node, Command::RevokeToken { token: name.clone() }).await?;
    }
    let grant = Grant::of(TokenRole::Agent);
    let ttl_ms = Some(Millis(wait.0 + TOKEN_LIFETIME.0));
    let new = NewToken { name: Some(name), secret_hash, grant, ttl_ms };
    give(node, Command::CreateToken(Box::new(new))).await.map(drop)
}

fn input(state: &State, call: &HookCall, token: Option<&Token>) -> Value {
    let (inventory, machine) = (state.inventory(), &call.machine);
    let member = inventory.member(&machine.serial);
    let marks = member.map(|member| marks_of(inventory, member)).unwrap_or_default();
    let mut addresses = machine.addresses.clone();
    if call.action == HookAction::Remove {
        // A hook that went to such an address would take down the member that has it now.
        addresses.retain(|it| !inventory.members().any(|now| now.machine.addresses.contains(it)));
    }
    json!({
        "action": call.action,
        "machine": {
            "serial": machine.serial, "role": machine.role, "rack": machine.known_rack(),
            "index_in_rack": machine.index_in_rack, "addresses": addresses,
            "labels": machine.labels, "state": machine.state,
            "register_date": machine.register_date, "retire_date": machine.retire_date,
        },
        "control_plane": call.control_plane,
        "user": call.user,
        "annotations": call.annotations,
        "labels": marks.labels,
        "taints": marks.taints,
        "servers": server_addresses(state, false),
        "server_port": inventory.config().map(|config| config.server_port),
        "token": token,
    })
}

/// What a script needs most, so that it can do without a JSON parser.
fn variables(input: &Value) -> impl Iterator<Item = (String, String)> {
    fn text(value: &Value) -> String {
        match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
            other => other.to_string(),
        }
    }
    let own = ["action", "control_plane", "user", "servers", "server_port", "token"];
    let machine = &input["machine"];
    let of_machine = [("serial", &machine["serial"]), ("address", &machine["addresses"][0])];
    let all = own.map(|name| (name, &input[name])).into_iter().chain(of_machine);
    all.map(|(name, value)| (format!("ORCH_HOOK_{}", name.to_uppercase()), text(value)))
}

/// Ends a command that has not ended by itself, with all that it started.
struct Unfinished(Option<Pid>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// What it prints may hold the token, so that goes to the server's own error output, not the log.
async fn run(words: &[String], input: &Value, limit: Millis) -> Result<(), String> {
    let (program, arguments) = words.split_first().ok_or("its command is empty")?;
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).envs(variables(input)).process_group(0);
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
    let mut child = spawned.map_err(|why| format!("cannot start {program}: {why}"))?;
    let mut unfinished = Unfinished(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let ended = timeout(limit.into(), async {
        if let Some(mut stdin) = child.stdin.take() {
            // It need not read its input.
            let _ = stdin.write_all(format!("{input}\n").as_bytes()).await;
        }
        child.wait().await
    });
    let status = ended.await.map_err(|_| format!("it did not end in {limit}"))?;
    unfinished.0 = None;
    match status.map_err(|why| why.to_string())? {
        status if status.success() => Ok(()),
        status => Err(format!("it ended with {status}")),
    }
}
