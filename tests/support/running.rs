//! `dynamerge` in the background.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::{Run, Sandbox, wait_for};

/// A running `dynamerge` process, which is killed when this is dropped.
pub struct Running {
    process: Child,
    output: TempDir,
}

impl Running {
    pub fn start(sandbox: &Sandbox, arguments: &[&str]) -> Self {
        let output = TempDir::new().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let mut command = sandbox.command(Sandbox::CLI);
        command.args(arguments).stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr"));
        Self { process: command.spawn().unwrap(), output }
    }

    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        wait_for(text, || {
            let (ended, log) = (self.process.try_wait().unwrap(), self.read("stderr"));
            assert!(ended.is_none() || log.contains(text), "it ended without {text:?}:\n{log}");
            log.contains(text).then_some(())
        });
    }

    /// Sends SIGINT, as Ctrl-C does, and waits for the process to end.
    pub fn interrupt(self) -> Run {
        self.signal("INT")
    }

    /// Sends SIGTERM. A command that handles no signal needs this, since it inherits from a shell's background job
    /// that SIGINT is ignored.
    pub fn terminate(self) -> Run {
        self.signal("TERM")
    }

    fn signal(self, name: &str) -> Run {
        let kill = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        self.finish()
    }

    pub fn finish(mut self) -> Run {
        let status = wait_for("dynamerge to end", || self.process.try_wait().unwrap());
        Run { code: status.code(), stdout: self.read("stdout"), stderr: self.read("stderr") }
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.output.path().join(name)).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
