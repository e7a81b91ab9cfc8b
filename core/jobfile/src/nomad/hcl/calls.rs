//! Calls, and the functions that need more than their arguments' values.

use std::io;

use base64::prelude::*;
use serde_json::Value;

use super::{
    crypto,
    evaluate::{At, Evaluator, Outcome, Stop},
    functions::{self, FUNCTIONS},
    syntax::Expr,
    value,
};
use crate::{
    MAX_FILE_BYTES,
    problem::{Fault, Position, closest, quoted},
};

const OF_PATHS: [&str; 5] = ["file", "filebase64", "fileexists", "abspath", "pathexpand"];
const SPECIAL: [&str; 6] = ["try", "can", "convert", "uuidv4", "bcrypt", "fileset"];
/// What reading a file or compiling a pattern counts for, as work.
pub(super) const SLOW_CALL_BYTES: usize = 16 << 10;

/// All that a file can call.
pub fn function_names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.iter().map(|(name, ..)| *name).chain(OF_PATHS).chain(SPECIAL)
}

impl Evaluator<'_> {
    pub(super) fn call(
        &mut self,
        name: &str,
        given: &[Expr],
        spread: bool,
        at: Position,
    ) -> Outcome {
        match (name, given) {
            ("try", [choices @ .., last]) => {
                for choice in choices {
                    match self.value(choice) {
                        Err(Stop::Failed(_)) => {}
                        outcome => return outcome,
                    }
                }
                self.value(last)
            }
            ("can", [tried]) => match self.value(tried) {
                Err(Stop::Reported) => Err(Stop::Reported),
                outcome => Ok(outcome.is_ok().into()),
            },
            ("convert", [value, kind]) => {
                self.value(value).and_then(|it| self.convert(it, kind, at))
            }
            ("uuidv4", []) => Ok(self.next_random(name, at).into()),
            ("bcrypt", [password]) => self.bcrypt(password, None, at),
            ("bcrypt", [password, cost]) => self.bcrypt(password, Some(cost), at),
            ("fileset", [root, pattern]) => {
                let (root, pattern) = (self.text(root)?, self.text(pattern)?);
                self.fileset(&root, &pattern, at)
            }
            (_, [path]) if OF_PATHS.contains(&name) => {
                self.text(path).and_then(|path| self.of_path(name, &path, at))
            }
            _ => self.plain_call(name, given, spread, at),
        }
    }

    fn plain_call(&mut self, name: &str, given: &[Expr], spread: bool, at: Position) -> Outcome {
        let Some((_, counts, function)) = FUNCTIONS.iter().find(|(known, ..)| *known == name)
        else {
            self.spend(SLOW_CALL_BYTES, at)?;
            return Err(self.abort(unknown(name, at)));
        };
        if ["regex_replace", "range", "setproduct"].contains(&name) {
            self.spend(SLOW_CALL_BYTES, at)?;
        }
        if name == "rsadecrypt" {
            self.spend(MAX_FILE_BYTES, at)?;
        }
        let mut arguments = given.iter().map(|it| self.value(it)).collect::<Outcome<Vec<_>>>()?;
        if let Some(last) = arguments.pop_if(|_| spread) {
            arguments.extend_from_slice(value::list(&last).at(at)?);
        }
        if !counts.contains(&arguments.len()) {
            return Err(format!("{name} cannot take {} arguments", arguments.len())).at(at);
        }
        match function(&arguments) {
            Err(why) if why == value::TOO_LARGE => {
                self.spend(MAX_FILE_BYTES, at)?;
                Err(self.abort(Fault::new(at, format!("in {name}, {why}"))))
            }
            result => result.map_err(|why| format!("in {name}, {why}")).at(at),
        }
    }

    /// A UUID.
    fn next_random(&mut self, name: &str, at: Position) -> String {
        if self.options.random.is_none() {
            let warning =
                Fault::new(at, format!("{name} gives the same value on every reading here"));
            self.warnings.push(warning.suggest("use a secret for what must not be guessed"));
        }
        // One value must not give the next away.
        self.seed = functions::uuid(b"seed", &self.seed, 4);
        functions::uuid(b"value", &self.seed, 4)
    }

    fn bcrypt(&mut self, password: &Expr, cost: Option<&Expr>, at: Position) -> Outcome {
        const USUAL_COST: u32 = 10;
        const MAX_COST: i64 = 12;
        let password = self.text(password)?;
        let cost = match cost.map(|it| value::whole(&self.value(it)?).at(at)).transpose()? {
            Some(cost @ 4..=MAX_COST) => cost as u32,
            Some(4..) => return Err(format!("bcrypt's cost is at most {MAX_COST}")).at(at),
            _ => USUAL_COST,
        };
        self.spend(2048 << cost, at)?;
        let salt = u128::from_str_radix(&self.next_random("bcrypt", at).replace('-', ""), 16);
        let hashed = crypto::hash_password(&password, cost, salt.unwrap_or(0).to_be_bytes());
        hashed.map_err(|why| format!("in bcrypt, {why}")).at(at)
    }

    /// Where Nomad's command looks for a relative path. The job file's own folder comes second.
    pub(super) fn in_working_folder(&self, path: &str) -> Option<String> {
        let folder = self.options.working_folder.as_ref().filter(|_| !path.starts_with('/'))?;
        Some(format!("{folder}/{path}"))
    }

    fn of_path(&mut self, name: &str, path: &str, at: Position) -> Outcome {
        let within = |folder: &Option<String>, rest: &str| match folder {
            Some(folder) => functions::clean_path(&format!("{folder}/{rest}")),
            None => path.to_owned(),
        };
        let home = path.strip_prefix("~/").or((path == "~").then_some(""));
        let expanded = home.map_or(path.into(), |rest| within(&self.options.home_folder, rest));
        match name {
            "pathexpand" => return Ok(expanded.into()),
            "abspath" if path.starts_with('/') => return Ok(functions::clean_path(path).into()),
            "abspath" => return Ok(within(&self.options.working_folder, path).into()),
            _ => self.spend(SLOW_CALL_BYTES, at)?,
        }
        let Some(include) = self.options.include else {
            let message = format!("the included file {} cannot be read from here", quoted(path));
            return Err(self.abort(Fault::new(at, message)));
        };
        let from_working_folder =
            self.in_working_folder(&expanded).and_then(|it| include(&it).ok());
        let read = from_working_folder.map_or_else(|| include(&expanded), Ok);
        self.spend(read.as_ref().map_or(0, Vec::len), at)?;
        let value = match (name, read) {
            ("fileexists", Ok(_)) => Ok(true.into()),
            ("fileexists", Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                Ok(false.into())
            }
            (_, Err(error)) => Err(error.to_string()),
            (_, Ok(bytes)) if bytes.len() > MAX_FILE_BYTES => Err("it is over 1 MiB".into()),
            ("filebase64", Ok(bytes)) => Ok(BASE64_STANDARD.encode(bytes).into()),
            (_, Ok(bytes)) => {
                String::from_utf8(bytes).map(Value::from).map_err(|_| "it is not UTF-8".into())
            }
        };
        value.map_err(|why| format!("cannot read the included file `{path}`: {why}")).at(at)
    }
}

fn unknown(name: &str, at: Position) -> Fault {
    if OF_PATHS.contains(&name) || SPECIAL.contains(&name) {
        return Fault::new(at, format!("{name} cannot take this many arguments"));
    }
    let known: Vec<&str> = function_names().collect();
    let fault = Fault::new(at, format!("unknown function {}", quoted(name)));
    match closest(name, &known) {
        Some(close) => fault.suggest(format!("did you mean `{close}`?")),
        None => fault,
    }
}
