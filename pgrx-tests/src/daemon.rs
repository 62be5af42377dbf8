//! Server processes that do not outlive the run.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use crate::{HOST, sandbox, wait_until};

/// A server that ends when dropped, or else when `scripts/sandbox` cleans up.
pub struct Daemon {
    child: Child,
}

impl Daemon {
    /// Starts a [`sandbox::command`] that stays in the foreground, appending its output to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let log = File::options().create(true).append(true).open(log).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        // A shell's background job ignores this signal, and so would every server that it starts.
        // SAFETY: signal is safe to call between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGQUIT, libc::SIG_DFL);
                Ok(())
            })
        };
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let daemon = Self { child };
        File::create(daemon.pid_file()).unwrap();
        daemon
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Sends `signal` and waits for the process to end.
    pub fn end(&mut self, signal: i32) {
        if self.is_running() {
            // SAFETY: kill takes no pointers. The child is not reaped, so the number is still its.
            unsafe { libc::kill(self.pid() as i32, signal) };
            wait_until("the server has ended", || !self.is_running());
        }
    }

    fn pid_file(&self) -> PathBuf {
        sandbox::root().join("pids").join(self.pid().to_string())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.end(libc::SIGQUIT);
        let _ = fs::remove_file(self.pid_file());
    }
}

/// A loopback port that nothing listens on. It lies below the range of outgoing connections, so
/// none of those takes it while its server restarts.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(15_000..32_000))
        .take(1000)
        .find(|port| TcpListener::bind((HOST, *port)).is_ok())
        .expect("no free port on the loopback interface")
}
