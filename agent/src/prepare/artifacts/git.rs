//! Fetches a repository with the host's `git`.
//!
//! A repository is input that `git` acts on. So for an unprivileged job it gets nothing of the
//! agent's: no settings, no keys, and where the agent is root, not its user either. The same user
//! packs the result, so that the agent never walks a folder that another could change.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs, io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use orch_core::spec::{Artifact, GitSource};
use orch_reconciler::run::NOBODY;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use tempfile::TempDir;
use tokio::{io::AsyncReadExt, process::Command, time::sleep};

use super::{
    Fetched, blocking,
    download::{Failure, MAX_BYTES, PATIENCE, is_loopback, new_file, parse, take_login},
};
use crate::host::disk::walk;

const TIME_LIMIT: Duration = Duration::from_secs(1800);
const MEASURE_EVERY: Duration = Duration::from_secs(2);
const MAX_COMPLAINT_BYTES: u64 = 64 << 10;
const FOR_ALL: &str =
    "PATH http_proxy https_proxy HTTPS_PROXY all_proxy ALL_PROXY no_proxy NO_PROXY";
const FOR_PRIVILEGED: &str = "HOME XDG_CONFIG_HOME SSH_AUTH_SOCK";
/// What `git` says when another try may succeed.
const PASSING: [&str; 8] = [
    "could not resolve",
    "failed to connect",
    "connection re",
    "timed out",
    "too slow",
    "early eof",
    "error: 5",
    "error: 429",
];

pub(super) fn names_a_commit(source: &GitSource) -> bool {
    source.reference.as_ref().is_some_and(|it| [40, 64].contains(&it.len()) && is_hex(it))
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|it| it.is_ascii_hexdigit())
}

pub(super) async fn fetch(
    artifact: &Artifact,
    source: &GitSource,
    is_confined: bool,
    to: &Path,
) -> Result<Fetched, Failure> {
    let user = (is_confined && geteuid().is_root()).then_some(NOBODY);
    // No other user gets into the agent's folder.
    let beside = match user {
        Some(_) => env::var_os("TMPDIR").map_or("/var/tmp".into(), PathBuf::from),
        None => to.with_file_name(""),
    };
    let scratch = TempDir::with_prefix_in("orch-git-", beside).map_err(Failure::unstored)?;
    let mut git = Git { scratch, user, env: BTreeMap::new(), began: Instant::now() };
    let url = git.prepare(artifact, source, is_confined)?;
    let fetched = git.clone_and_pack(&url, source, artifact.subdir.is_some(), to).await;
    tokio::task::spawn_blocking(move || drop(git));
    fetched.map(|()| Fetched::Tree)
}

struct Git {
    scratch: TempDir,
    user: Option<u32>,
    env: BTreeMap<String, OsString>,
    began: Instant,
}

/// Ends the helpers that `git` has started too, if the work is given up.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|it| kill_process_group(it, Signal::KILL));
    }
}

impl Git {
    fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    /// Gives the URL without its login, which would stay in `.git/config` and show in `ps`.
    fn prepare(
        &mut self,
        artifact: &Artifact,
        source: &GitSource,
        is_confined: bool,
    ) -> Result<String, Failure> {
        let inherited =
            FOR_ALL.split(' ').chain(FOR_PRIVILEGED.split(' ').filter(|_| !is_confined));
        let renamed = [
            ("HTTP_PROXY", "http_proxy"),
            ("SSL_CERT_FILE", "GIT_SSL_CAINFO"),
            ("SSL_CERT_DIR", "GIT_SSL_CAPATH"),
        ];
        for (name, as_name) in renamed.into_iter().chain(inherited.map(|it| (it, it))) {
            env::var_os(name).into_iter().for_each(|value| self.set(as_name, value));
        }
        let folder = self.scratch.path().to_owned();
        self.set("ORCH_GIT", &folder);
        self.set("GIT_ALLOW_PROTOCOL", "https:http:ssh:git");
        self.set("GIT_TERMINAL_PROMPT", "0");
        self.set("LC_ALL", "C");
        let mut settings = vec![
            ("http.lowSpeedLimit".to_owned(), "1".to_owned()),
            ("http.lowSpeedTime".into(), PATIENCE.as_secs().to_string()),
            ("core.hooksPath".into(), "/dev/null".into()),
        ];
        if is_confined {
            self.set("HOME", &folder);
            self.set("GIT_CONFIG_NOSYSTEM", "1");
        }
        if artifact.skip_verify {
            self.set("GIT_SSL_NO_VERIFY", "1");
        }
        let mut url = artifact.url.clone();
        if url.starts_with("http") && url.contains("://") {
            let mut parsed = parse(&url)?;
            let (login, origin) = (take_login(&mut parsed), parsed.origin().ascii_serialization());
            if let Some([user, password]) = login {
                self.set("ORCH_GIT_LOGIN", format!("username={user}\npassword={password}"));
                // The first empties the list, so that no helper of the host's stores the login.
                for helper in ["", "!printf '%s\\n' \"$ORCH_GIT_LOGIN\" #"] {
                    settings.push((format!("credential.{origin}.helper"), helper.into()));
                }
            }
            for (name, value) in &artifact.headers {
                settings.push((format!("http.{origin}.extraHeader"), format!("{name}: {value}")));
                // They would go to the other server too.
                settings.push((format!("http.{origin}.followRedirects"), "false".into()));
            }
            settings.extend(
                is_loopback(&parsed).then(|| (format!("http.{origin}.proxy"), String::new())),
            );
            url = parsed.into();
        }
        self.set("GIT_CONFIG_COUNT", settings.len().to_string());
        for (number, (key, value)) in settings.into_iter().enumerate() {
            self.set(&format!("GIT_CONFIG_KEY_{number}"), key);
            self.set(&format!("GIT_CONFIG_VALUE_{number}"), value);
        }
        self.prepare_ssh(source, is_confined).map_err(Failure::unstored)?;
        Ok(url)
    }

    fn prepare_ssh(&mut self, source: &GitSource, is_confined: bool) -> io::Result<()> {
        let folder = self.scratch.path();
        fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
        let write = |name: &str, bytes: &[u8]| {
            let mut file = fs::File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(folder.join(name))?;
            io::Write::write_all(&mut file, &[bytes.trim_ascii(), b"\n"].concat())?;
            chown(folder.join(name), self.user, self.user)
        };
        let mut ssh = format!("ssh -o BatchMode=yes -o ConnectTimeout={}", PATIENCE.as_secs());
        if is_confined {
            ssh += " -F /dev/null -o IdentitiesOnly=yes -o IdentityAgent=none";
        }
        if let Some(key) = &source.ssh_key {
            let decoded = BASE64_STANDARD.decode(String::from_iter(key.split_whitespace()));
            write("key", decoded.as_deref().unwrap_or(key.as_bytes()))?;
            ssh += r#" -i "$ORCH_GIT/key""#;
        } else if is_confined {
            ssh += " -o IdentityFile=none";
        }
        if let Some(lines) = &source.known_hosts {
            write("known_hosts", lines.as_bytes())?;
            ssh += r#" -o "UserKnownHostsFile=\"$ORCH_GIT/known_hosts\"""#;
        }
        chown(folder, self.user, self.user)?;
        self.set("GIT_SSH_COMMAND", ssh);
        Ok(())
    }

    async fn clone_and_pack(
        &self,
        url: &str,
        source: &GitSource,
        is_part: bool,
        to: &Path,
    ) -> Result<(), Failure> {
        let reference = source.reference.as_deref();
        if reference.is_some_and(|it| it.starts_with('-')) {
            return Err(Failure::lasting("its `ref` is no branch, tag or commit"));
        }
        // A part of a tree has no history.
        let depth =
            if is_part && source.depth == 0 && reference.is_none() { 1 } else { source.depth };
        let depth = (depth > 0).then(|| format!("--depth={depth}"));
        let is_named = |it: &&str| !(it.starts_with("refs/") || (it.len() >= 7 && is_hex(it)));
        let branch = reference
            .filter(|it| depth.is_some() && is_named(it))
            .map(|it| format!("--branch={it}"));
        let shallow = depth.as_deref().filter(|_| reference.is_none() || branch.is_some());
        let clone = |options: Vec<&str>| {
            let words = [&["git", "clone", "--quiet"], &options[..], &["--", url, "tree"]].concat();
            Vec::from_iter(words.into_iter().map(str::to_owned))
        };
        let cloned = self
            .run(&clone(shallow.into_iter().chain(branch.as_deref()).collect()), Stdio::null())
            .await;
        match cloned {
            // A server of plain files cannot leave out history.
            Err(Failure::Lasting(why)) if why.contains("shallow") => {
                self.run(&clone(Vec::from_iter(branch.as_deref())), Stdio::null()).await?;
            }
            other => other?,
        }
        if let Some(reference) = reference.filter(|_| branch.is_none())
            && self.in_tree(&["checkout", "--quiet", reference, "--"]).await.is_err()
        {
            // A clone has only branches and tags.
            self.in_tree(&["fetch", "--quiet", "origin", reference]).await?;
            self.in_tree(&["checkout", "--quiet", "FETCH_HEAD", "--"]).await?;
        }
        let update = ["submodule", "--quiet", "update", "--init", "--recursive"];
        self.in_tree(&Vec::from_iter(
            update.into_iter().chain(depth.as_deref().filter(|_| source.depth > 0)),
        ))
        .await?;
        let pack = ["tar", "-c", "-f", "-", "-C", "tree"]
            .into_iter()
            .chain(is_part.then_some("--exclude=.git"));
        self.run(&Vec::from_iter(pack.chain(["."])), new_file(to)?.into()).await
    }

    async fn in_tree(&self, words: &[&str]) -> Result<(), Failure> {
        self.run(&[&["git", "-C", "tree"], words].concat(), Stdio::null()).await
    }

    async fn run(&self, words: &[impl AsRef<str> + Sync], output: Stdio) -> Result<(), Failure> {
        let program = words[0].as_ref();
        let mut command = Command::new(program);
        command.args(words[1..].iter().map(AsRef::as_ref)).env_clear().envs(&self.env);
        command.current_dir(self.scratch.path()).process_group(0).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(output).stderr(Stdio::piped());
        self.user.into_iter().for_each(|user| _ = command.uid(user).gid(user));
        let unrun = |error| Failure::Lasting(format!("cannot run {program} on this host: {error}"));
        let mut child = command.spawn().map_err(unrun)?;
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
        let (mut said, stderr) = (Vec::new(), child.stderr.take());
        let finish = async {
            if let Some(stderr) = stderr {
                let mut start = stderr.take(MAX_COMPLAINT_BYTES);
                start.read_to_end(&mut said).await?;
                tokio::io::copy(&mut start.into_inner(), &mut tokio::io::sink()).await?;
            }
            child.wait().await
        };
        let status = tokio::select! {
            status = finish => status.map_err(unrun)?,
            over = self.until_over_limits() => return Err(over),
        };
        group.0 = None;
        if status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&said);
        let lines = said
            .lines()
            .map(|it| it.trim().trim_start_matches("fatal: "))
            .filter(|it| !it.is_empty());
        let why = format!(
            "{program} failed: {}",
            Vec::from_iter(lines.take(2)).join(" ").replace(char::is_control, " ")
        );
        let is_passing = PASSING.iter().any(|it| said.to_lowercase().contains(it));
        Err(if is_passing { Failure::Passing(why) } else { Failure::Lasting(why) })
    }

    async fn until_over_limits(&self) -> Failure {
        while self.began.elapsed() < TIME_LIMIT {
            sleep(MEASURE_EVERY).await;
            let folder = self.scratch.path().to_owned();
            let measured = blocking(move || {
                let mut bytes = 0;
                walk(&folder, |file| {
                    bytes += file.len().max(4096);
                    bytes <= MAX_BYTES
                });
                Ok(bytes)
            });
            if measured.await.is_ok_and(|bytes| bytes > MAX_BYTES) {
                return Failure::too_large();
            }
        }
        Failure::Lasting(format!("it takes over {} minutes", TIME_LIMIT.as_secs() / 60))
    }
}
