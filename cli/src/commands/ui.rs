use std::{
    env,
    io::Write,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context as _, Result};
use clap::Args;
use orch_server::LoopbackPage;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::{commands::daemon, exit::Exit, input::args::Globals, render};

const EXAMPLES: &str = "\
Examples:
  orch ui                                  Open the page for this machine's server
  ORCH_TOKEN=$TOKEN orch ui --server s1,s2,s3
                                           Open it for a cluster, with that token's rights
  orch ui --allow-changes                  Also stop, restart, scale and drain from it
  orch ui --no-open --port 7480            Print the link, as for `ssh -L 7480:127.0.0.1:7480`

It runs until Ctrl-C. A link lets one browser in; the next is printed once it has been used.
The browser is $BROWSER, or else the desktop's own.";

/// Open the web page, through a loopback address
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Ui {
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// Print the link, and start no browser
    #[arg(long)]
    no_open: bool,
    /// Let the page stop, restart, scale, promote, revert, cordon and drain, if this command may
    #[arg(long)]
    allow_changes: bool,
}

impl Ui {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let client = globals.client()?;
        // A server or token that does not work is better reported here than in the browser.
        client.read_raw("/v1/status?limit=0").await?;
        let port = self.port.unwrap_or(0);
        let page = LoopbackPage::bind(client, port, self.allow_changes).await;
        let page = page.with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?;
        let close = daemon::cancel_on_signal()?;
        let (mut is_first, mut launcher) = (true, None);
        let show = |link: &str| {
            render::note(if is_first {
                "This link works once, and the page until Ctrl-C:"
            } else {
                "A browser has come in. For another:"
            });
            let line = if globals.json { json!({"url": link}).to_string() } else { link.into() };
            render::print_line(line)?;
            drop(launcher.take());
            if std::mem::take(&mut is_first) && !self.no_open {
                launcher = open(link).unwrap_or_else(|error| {
                    render::warn(format!("{error:#}; open the link yourself"));
                    None
                });
            }
            anyhow::Ok(())
        };
        page.serve(close, show).await?;
        Ok(Exit::DONE)
    }
}

/// Every user can read a command line, so the browser is given a private file that leads to the
/// link. Without a desktop or `$BROWSER` nothing is started.
fn open(link: &str) -> Result<Option<NamedTempFile>> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let desktop = variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).map(|_| "xdg-open".into());
    let Some(program) = variable("BROWSER").or(desktop) else { return Ok(None) };
    let file = tempfile::Builder::new().prefix("orch-ui-").suffix(".html").tempfile();
    let mut file = file.context("cannot make a file for the browser")?;
    writeln!(file, r#"<!doctype html><meta http-equiv="refresh" content="0; url={link}">"#)?;
    let mut command = Command::new(&program);
    command.arg(file.path()).env_remove("ORCH_TOKEN");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // In a group of its own, a browser outlives Ctrl-C.
    command.process_group(0);
    let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    thread::spawn(move || child.wait());
    Ok(Some(file))
}
