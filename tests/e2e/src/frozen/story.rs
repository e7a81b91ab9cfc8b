//! Writes a log from a script. `tests/fixtures/source/story` explains its lines.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use orch_core::{
    Actor, AttemptId, Event, Fact, Generation, Hash, Millis, Request, Timestamp, state::invariants,
};
use orch_harness::{Cli, files_under};
use orch_log::RocksLog;
use orch_projections::{Leader, Settings};
use orch_record::{Fold, StoredRecord};
use serde_json::{Value, from_value, json};

/// 2024-01-01. It is in the past, since a server's clock never runs behind its log.
const START: Timestamp = Timestamp(1_704_067_200_000);
const TIME_PER_LINE: Millis = Millis(50);

pub(super) struct Story<'a> {
    server: &'a Cli,
    /// What each `$NAME` stands for.
    names: BTreeMap<String, Value>,
    fold: Fold,
    unwritten: Vec<StoredRecord>,
    /// It lasts until an event is written without it.
    leader: Option<Leader>,
    actor: Actor,
    now: Timestamp,
}

impl<'a> Story<'a> {
    pub(super) fn new(source: &Path, server: &'a Cli, recorded: &[Fact]) -> Result<Self> {
        let mut names = BTreeMap::new();
        for file in files_under(&source.join("jobs")) {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            for spec in
                orch_jobfile::read(&name, &fs::read(&file)?).map_err(|it| anyhow!("{it}"))?
            {
                names.insert(format!("job:{}", spec.name), json!(spec.key()));
                names.insert(format!("hash:{}", spec.name), json!(spec.hash()));
                names.insert(format!("spec:{}", spec.name), json!(spec));
            }
        }
        for fact in recorded {
            names.insert(format!("recorded:{}", fact.kind()), json!(fact)[fact.kind()].take());
        }
        let (fold, unwritten) = Default::default();
        Ok(Story { server, names, fold, unwritten, leader: None, actor: Actor::LEADER, now: START })
    }

    pub(super) fn tell(mut self, script: &str) -> Result<()> {
        let script = script.replace("\n  ", " ");
        for line in script.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            self.follow(line).with_context(|| format!("in the story's line `{line}`"))?;
        }
        self.write().map(drop)
    }

    fn follow(&mut self, line: &str) -> Result<()> {
        self.now = self.now + TIME_PER_LINE;
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        match word {
            "as" => self.actor = from_value(json!(rest))?,
            "each" => {
                let (words, line) = rest.split_once(" | ").context("it has no `|`")?;
                words.split(' ').try_for_each(|word| self.follow(&line.replace("$each", word)))?;
            }
            "do" => self.decide(rest)?,
            "archive" => {
                self.write()?;
                self.server.ok(&["store", "compact"]);
            }
            "snapshot" => self.write()?.save_snapshot(&self.fold)?,
            _ => {
                let (fact, cause) = (
                    from_value::<orch_core::Fact>(self.tagged(line)?)?,
                    self.fold.state.last_seq(),
                );
                self.leader = None;
                self.commit(&[Event { cause, ..Event::new(self.actor.clone(), fact) }])?;
            }
        }
        Ok(())
    }

    fn decide(&mut self, line: &str) -> Result<()> {
        let (state, now, server) = (self.fold.state.clone(), self.now, "first".parse()?);
        let key = self.actor.as_str().starts_with("user:").then(|| now.to_string());
        let command = from_value(self.tagged(line)?)?;
        let leader = self.leader.get_or_insert_with(|| {
            Leader::new(state, server, Generation(1), &Settings::default(), now)
        });
        leader.decide(Request { key, ..Request::new(self.actor.clone(), command) }, now)?;
        while leader.step(now) {}
        leader.seal().map_or(Ok(()), |batch| self.commit(&batch.events))
    }

    /// `TAG FIELDS` as serde reads an enum, with each `$NAME` replaced.
    fn tagged(&mut self, line: &str) -> Result<Value> {
        let (seq, generation) = (self.fold.head.next_seq, self.fold.state.generation());
        self.names.insert("new_attempt".into(), json!(AttemptId { seq, generation }));
        self.names.insert("new_hash".into(), json!(Hash::of(&seq.to_be_bytes())));
        let (tag, fields) = line.split_once(' ').context("it has no fields")?;
        let mut pieces = fields.split('$');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_at(piece.find([',', '}', ']']).unwrap_or(piece.len()));
            let value = self.names.get(name).with_context(|| format!("${name} is not known"))?;
            text += &format!("{value}{rest}");
        }
        Ok(json!({ tag: serde_json::from_str::<Value>(&text)? }))
    }

    fn commit(&mut self, events: &[Event]) -> Result<()> {
        let mut epoch = self.fold.head.epoch;
        for (seq, event) in (self.fold.head.next_seq..).zip(events) {
            self.names.insert(event.fact.kind().into(), json!(seq));
            match &event.fact {
                Fact::LeaderElected(elected) => epoch = elected.epoch,
                Fact::JobScheduled(it) => {
                    drop(self.names.insert("attempt".into(), json!(it.attempt)))
                }
                _ => {}
            }
        }
        let record = StoredRecord::seal(&self.fold.head, epoch, self.now, events)?;
        self.fold.push(&record)?;
        self.unwritten.push(record);
        let broken = invariants::check(&self.fold.state);
        ensure!(broken.is_empty(), "{}", broken.join("; "));
        Ok(())
    }

    fn write(&mut self) -> Result<RocksLog> {
        let log = RocksLog::open(self.server.data_dir())?;
        self.unwritten.drain(..).try_for_each(|record| log.append_blocking(&record))?;
        Ok(log)
    }
}
