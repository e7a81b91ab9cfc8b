//! The clusters that the CLI remembers by name, in a file that only its user can read.

use std::{
    collections::BTreeMap,
    env,
    fs::{DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, Result};
use orch_client::Token;
use serde::{Deserialize, Serialize};

use crate::{exit::usage, input::args::Globals, render};

/// Stands for the server of the data folder.
pub(crate) const LOCAL: &str = "local";
const MAX_FILE_BYTES: usize = 1 << 20;
/// For the look at the cluster's CA, which the command does not depend on.
const PIN_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Contexts {
    #[serde(default)]
    pub current: Option<String>,
    #[serde(default)]
    pub contexts: BTreeMap<String, Context>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Context {
    /// As `--server` takes it.
    pub server: String,
    pub token: Token,
}

fn path() -> Option<PathBuf> {
    // The XDG specification says to ignore a relative path.
    let xdg = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Some(xdg.or_else(|| Some(env::home_dir()?.join(".config")))?.join("orch/contexts.json"))
}

impl Contexts {
    pub(crate) fn read() -> Result<Self> {
        path().map_or_else(|| Ok(Self::default()), |path| Self::read_from(&path))
    }

    fn read_from(path: &Path) -> Result<Self> {
        let unreadable = || format!("cannot read {}", path.display());
        let file = match File::open(path) {
            Ok(file) => file,
            // The home folder may be another user's, as under `sudo -u`.
            Err(_) if path.symlink_metadata().is_err() => return Ok(Self::default()),
            Err(error) => return Err(error).with_context(unreadable),
        };
        if file.metadata().is_ok_and(|it| it.mode() & 0o044 != 0) {
            let path = path.display();
            render::warn(format!(
                "other users can read the tokens in {path}; run `chmod 600` on it"
            ));
        }
        let bytes = super::up_to(MAX_FILE_BYTES, file).with_context(unreadable)?;
        // A byte order mark makes this read UTF-16.
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        // The parser's message could quote a token.
        serde_json::from_str(&text).map_err(|error| {
            let (path, line) = (path.display(), error.line());
            usage(format!("{path} is damaged at line {line}; mend it, or remove it"))
        })
    }

    /// Two commands at once take turns, and a crash leaves the file as it was.
    pub(crate) fn change<T>(change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let path = path().ok_or_else(|| usage("there is no home folder; set XDG_CONFIG_HOME"))?;
        let path = path.canonicalize().unwrap_or(path);
        let folder = path.parent().unwrap_or(&path);
        let unwritable = || format!("cannot write {}", path.display());
        let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let lock = created.and_then(|()| File::open(folder)).with_context(unwritable)?;
        lock.lock().with_context(unwritable)?;
        let mut contexts = Self::read_from(&path)?;
        let result = change(&mut contexts)?;
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(file, "{}", serde_json::to_string_pretty(&contexts)?)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            io::Result::Ok(())
        };
        write().with_context(unwritable).map(|()| result)
    }

    pub(crate) fn get(&self, name: &str) -> Result<&Context> {
        self.contexts.get(name).ok_or_else(|| {
            usage(format!("there is no context named {name}; `orch context list` shows them"))
        })
    }
}

/// Puts a context's servers and token in the options, and gives its name if its token is used.
///
/// A flag counts for more than a variable, and a variable for more than the current context.
pub(crate) fn apply(globals: &mut Globals, flag: Option<String>) -> Result<Option<String>> {
    let variable = |name| env::var(name).ok().filter(|it| !it.is_empty());
    let is_flag = |value: &Option<String>, name| value.is_some() && *value != env::var(name).ok();
    let has_folder_flag = globals.data_dir != env::var_os("ORCH_DATA_DIR").map(PathBuf::from);
    let name = match flag {
        Some(_) if is_flag(&globals.server, "ORCH_SERVER") => {
            return Err(usage("give --context or --server, and not both"));
        }
        Some(name) => {
            globals.server = None;
            globals.token = globals.token.clone().filter(|_| is_flag(&globals.token, "ORCH_TOKEN"));
            Some(name)
        }
        None if !globals.is_local() || has_folder_flag => return Ok(None),
        None => variable("ORCH_CONTEXT"),
    };
    if name.as_deref() == Some(LOCAL) || name.is_none() && globals.data_dir.is_some() {
        return Ok(None);
    }
    let contexts = Contexts::read()?;
    let Some(name) = name.or(contexts.current.clone()) else { return Ok(None) };
    let Context { server, token } = contexts.get(&name)?.clone();
    globals.server = Some(server);
    if globals.token()?.is_some() {
        return Ok(None);
    }
    globals.token = Some(token.to_string());
    Ok(Some(name))
}

/// After a rotation of the cluster key, makes the context trust the new CA alone.
pub(crate) async fn follow_pin(globals: &Globals, name: &str) -> Result<()> {
    let (client, Some(token)) = (globals.client_now()?, globals.token()?) else { return Ok(()) };
    let pin = tokio::time::timeout(PIN_PATIENCE, client.authority()).await??.pin;
    if pin == token.pin() {
        return Ok(());
    }
    Contexts::change(|all| {
        let same = all.contexts.get_mut(name).filter(|context| context.token == token);
        same.into_iter().for_each(|context| context.token = token.with_pin(pin));
        Ok(())
    })
}
