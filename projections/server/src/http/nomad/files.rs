//! An allocation's folders, laid out as Nomad's are: `alloc/`, with `logs/` in it, and one for each
//! task.

use axum::response::Response;
use orch_core::{
    Timestamp,
    protocol::{
        query::{FileInfo, FileQuestion, Question, Reply},
        session::OutputStream,
    },
};
use rustix::fs::FileType;
use serde_json::{Value, json};

use super::{
    allocations::Target,
    call::{Call, not_found},
    logs::{Content, Reader, unfitting},
    view::date,
};
use crate::{
    http::extract::{Answer, invalid},
    runtime::clock,
};

const FOLDER_MODE: u32 = 0o040_755;
const FILE_MODE: u32 = 0o100_644;
const STREAMS: [OutputStream; 2] = [OutputStream::Stdout, OutputStream::Stderr];

enum Place {
    Top,
    Logs,
    Content(Content),
}

/// The caller must be one who may run commands there.
pub(super) async fn entered(call: &Call) -> Answer<Target> {
    let target = Target::of(call).await?;
    if target.is_privileged && !call.identity.may_run_privileged() {
        return Err(call
            .identity
            .may_not(&format!("enter {}, a privileged job", target.job))
            .into());
    }
    Ok(target)
}

fn steps(call: &Call) -> Vec<&str> {
    let steps = call.param("path").unwrap_or_default().split('/');
    steps.filter(|it| !matches!(*it, "" | ".")).collect()
}

fn place(call: &Call, target: &Target) -> Answer<Place> {
    let file = |task, steps: &[&str]| {
        let (attempt, path) = (target.own.attempt, steps.join("/"));
        Ok(Place::Content(Content::File(FileQuestion { attempt, task, path, offset: None })))
    };
    let steps = steps(call);
    match &steps[..] {
        _ if steps.contains(&"..") => Err(invalid("the path leads out of the allocation")),
        [] => Ok(Place::Top),
        ["alloc", "logs"] => Ok(Place::Logs),
        ["alloc", "logs", name] => match logs(target).find(|(own, ..)| own == name) {
            Some((_, task, stream)) => Ok(Place::Content(Content::output(target, task, stream)?)),
            None => file(None, &steps[1..]),
        },
        ["alloc", rest @ ..] => file(None, rest),
        [_, "secrets", ..] => Err(call.identity.may_not("read a task's secrets folder").into()),
        [task, rest @ ..] => file(Some(target.task(task)?), rest),
    }
}

/// Each stream is one file, however often it has been rotated.
fn logs(target: &Target) -> impl Iterator<Item = (String, &str, OutputStream)> {
    let tasks = target.own.tasks.iter().map(|it| it.name.as_str());
    tasks.flat_map(|task| STREAMS.map(|stream| (format!("{task}.{stream}.0"), task, stream)))
}

/// With what is directly in it.
async fn described(call: &Call) -> Answer<(FileInfo, Vec<FileInfo>)> {
    let target = entered(call).await?;
    let (host, modified) = (&target.own.host, clock::now());
    let info = |name: &str, mode, bytes| FileInfo { name: name.into(), mode, bytes, modified };
    let name = steps(call).pop().unwrap_or("/");
    let mut entries = Vec::new();
    match place(call, &target)? {
        Place::Top => {
            let names = target.own.tasks.iter().map(|it| it.name.as_str()).chain(["alloc"]);
            entries.extend(names.map(|name| info(name, FOLDER_MODE, 0)));
        }
        Place::Logs => {
            for (name, task, stream) in logs(&target) {
                let size = Content::output(&target, task, stream)?.size(&call.node, host).await?;
                entries.push(info(&name, FILE_MODE, size));
            }
        }
        Place::Content(Content::File(file)) => {
            let Reply::File(own, inside) = target.ask(call, Question::File(file)).await? else {
                return Err(unfitting(host).into());
            };
            return Ok((FileInfo { name: name.into(), ..own }, inside));
        }
        Place::Content(output) => {
            return Ok((info(name, FILE_MODE, output.size(&call.node, host).await?), entries));
        }
    }
    Ok((info(name, FOLDER_MODE, 0), entries))
}

fn shown(info: &FileInfo) -> Value {
    let kind = FileType::from_raw_mode(info.mode);
    let letter = match kind {
        FileType::Directory => 'd',
        FileType::Symlink => 'L',
        FileType::Fifo => 'p',
        FileType::Socket => 'S',
        _ => '-',
    };
    let rights = (0..9).rev().zip("rwxrwxrwx".chars());
    let rights = rights.map(|(bit, letter)| if info.mode >> bit & 1 == 1 { letter } else { '-' });
    // Go reads no year beyond 9999, and a task can give its files any.
    let modified = info.modified.min(Timestamp(253_402_000_000_000));
    json!({
        "Name": info.name,
        "IsDir": kind.is_dir(),
        "Size": info.bytes,
        "FileMode": String::from_iter([letter].into_iter().chain(rights)),
        "ModTime": date(Some(modified)),
        "ContentType": "",
    })
}

pub(super) async fn stat(call: Call) -> Answer<Response> {
    call.done(shown(&described(&call).await?.0))
}

pub(super) async fn list(call: Call) -> Answer<Response> {
    let (own, mut entries) = described(&call).await?;
    if !FileType::from_raw_mode(own.mode).is_dir() {
        return Err(invalid(format!("{:?} is not a directory", own.name)));
    }
    entries.sort_by(|one, other| one.name.cmp(&other.name));
    call.done(entries.iter().map(shown).collect())
}

async fn reader(call: &Call) -> Answer<Reader> {
    let target = entered(call).await?;
    let Place::Content(content) = place(call, &target)? else {
        return Err(not_found("a file with this path is").into());
    };
    if let Content::File(file) = &content {
        target.ask(call, Question::File(file.clone())).await?;
    }
    Reader::of(call, target.own.host, content).await
}

pub(super) async fn read(call: Call) -> Answer<Response> {
    let limit = call.number::<i64>("limit")?.and_then(|it| u64::try_from(it).ok());
    Reader { limit: limit.filter(|it| *it > 0), ..reader(&call).await? }.sent(None).await
}

pub(super) async fn follow(call: Call) -> Answer<Response> {
    let follows = call.param("follow").is_none() || call.flag("follow")?;
    Reader { follows, ..reader(&call).await? }.sent(Some(steps(&call).join("/"))).await
}
