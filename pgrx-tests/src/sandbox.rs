//! The directory and the private PostgreSQL installation that `scripts/sandbox` provides.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// User and group for servers when the tests run as root, which PostgreSQL refuses.
static SERVER_USER: LazyLock<Option<(u32, u32)>> = LazyLock::new(|| {
    let id = |arguments: &[&str]| -> u32 {
        output_of(Command::new("id").args(arguments)).trim().parse().unwrap()
    };
    (id(&["-u"]) == 0).then(|| (id(&["-u", "nobody"]), id(&["-g", "nobody"])))
});

fn path_from_environment(variable: &str) -> PathBuf {
    let value = std::env::var_os(variable);
    value.unwrap_or_else(|| panic!("{variable} is not set: run this through make")).into()
}

pub fn root() -> PathBuf {
    path_from_environment("DSGATE_SANDBOX")
}

/// `prefix` with a number that no other call in this process gets.
pub fn unique_name(prefix: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    format!("{prefix}_{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A new directory that servers can write.
pub fn new_directory(prefix: &str) -> PathBuf {
    let directory = root().join(unique_name(prefix));
    fs::create_dir(&directory).unwrap();
    give_to_server_user(&directory, 0o700);
    directory
}

/// Writes a file that only the servers' user can read, as keys and password files must be.
pub fn write_file(path: &Path, content: impl AsRef<[u8]>) {
    fs::write(path, content).unwrap();
    give_to_server_user(path, 0o600);
}

fn give_to_server_user(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    if let Some((user, group)) = *SERVER_USER {
        chown(path, Some(user), Some(group)).unwrap();
    }
}

/// The path of `psql`, `pg_dump` or another program of the private installation.
pub fn postgres_program(name: &str) -> PathBuf {
    path_from_environment("DSGATE_BINDIR").join(name)
}

/// A command that runs as the servers' user, inside the sandbox.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root()).stdin(Stdio::null());
    // Debian keeps pgbouncer in /usr/sbin, which an ordinary user's PATH lacks.
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
    command.env("HOME", root()).env("LC_ALL", "C");
    if let Some((user, group)) = *SERVER_USER {
        command.uid(user).gid(group);
    }
    command
}

/// [`command`] for a program of the private installation.
pub fn postgres_command(name: &str) -> Command {
    command(postgres_program(name))
}

/// The same for the installation of an enclosing sandbox.
pub fn other_postgres_command(name: &str) -> Command {
    command(path_from_environment("DSGATE_OUTER_BINDIR").join(name))
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout
}
