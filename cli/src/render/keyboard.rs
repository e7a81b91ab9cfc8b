//! Standard input and its terminal, handed over to a command that runs elsewhere.

use std::io::{self, Read};

use anyhow::{Context, Result};
use orch_core::protocol::query::TerminalSize;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::sync::mpsc;

const CHUNK_BYTES: usize = 64 * 1024;
const USUAL_SIZE: TerminalSize = TerminalSize { rows: 24, columns: 80 };

/// While it lives, every key is passed on as it is, Ctrl-C too.
pub(crate) struct Raw(Termios);

impl Raw {
    pub(crate) fn new() -> Result<Raw> {
        let before = tcgetattr(io::stdin()).context("cannot read the terminal's settings")?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw).context("cannot set up the terminal")?;
        Ok(Raw(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

pub(crate) fn size() -> TerminalSize {
    let size = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stdin())).ok();
    let known = size.filter(|size| size.ws_row > 0 && size.ws_col > 0);
    known.map_or(USUAL_SIZE, |size| TerminalSize { rows: size.ws_row, columns: size.ws_col })
}

/// On a thread of its own, since a runtime would not end while one of its threads waits for a key.
pub(crate) fn read_into(chunks: mpsc::Sender<Result<Vec<u8>>>) {
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let chunk = match io::stdin().read(&mut buffer) {
                Ok(0) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map(|count| buffer[..count].to_vec()),
            };
            if chunks.blocking_send(chunk.context("cannot read standard input")).is_err() {
                return;
            }
        }
    });
}
