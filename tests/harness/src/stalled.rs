use std::{
    fs::{self, File},
    io::Read,
    path::PathBuf,
    process::{Child, Stdio},
    thread,
};

use super::{Cli, wait_for};

/// A command whose standard output is a pipe that nobody reads yet. It is killed when dropped.
pub struct Stalled {
    child: Child,
    stderr: PathBuf,
}

impl Stalled {
    pub fn start(cli: &Cli, args: &[&str]) -> Self {
        let (mut command, stderr) = (cli.command(args), cli.new_file("stderr"));
        command.stdout(Stdio::piped()).stderr(File::create(&stderr).unwrap());
        Stalled { child: command.spawn().unwrap(), stderr }
    }

    /// Reads it all. Gives the exit code, standard output and standard error.
    #[track_caller]
    pub fn finish(mut self) -> (i32, Vec<u8>, String) {
        let (mut pipe, mut stdout) = (self.child.stdout.take().unwrap(), Vec::new());
        let reader = thread::spawn(move || pipe.read_to_end(&mut stdout).map(|_| stdout).unwrap());
        let stderr = || fs::read_to_string(&self.stderr).unwrap();
        let status = wait_for("its exit", || self.child.try_wait().unwrap().ok_or_else(stderr));
        (status.code().unwrap(), reader.join().unwrap(), stderr())
    }
}

impl Drop for Stalled {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
