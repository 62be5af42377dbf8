//! A cluster's CPU time and memory, read from /proc.

use std::fs;
use std::time::Duration;

use dsgate_tests::{Database, wait_until};

/// A postmaster and its children.
pub struct ProcessTree {
    postmaster: u32,
    /// The server's own helpers and the benchmark's controlling session.
    residents: Vec<u32>,
}

impl ProcessTree {
    /// `database`'s own session must be the cluster's only client.
    pub fn at_rest(database: &Database) -> Self {
        database.wait_for(
            "SELECT count(*) = 1 FROM pg_stat_activity WHERE backend_type = 'client backend'",
        );
        let pids = database.rows("SELECT pid FROM pg_stat_activity");
        let residents = pids.iter().map(|pid| pid.parse().unwrap()).collect();
        Self { postmaster: database.cluster.postmaster_pid(), residents }
    }

    /// Waits until the backends and workers of the last measurement have left.
    pub fn wait_for_rest(&self) {
        wait_until("the last measurement's processes have ended", || self.visitors().is_empty());
    }

    /// User and system time since the start, of living and of ended processes.
    pub fn cpu_time(&self) -> Duration {
        // SAFETY: sysconf only returns a number.
        let ticks_per_second = unsafe { libc::sysconf(libc::_SC_CLK_TCK) } as f64;
        loop {
            let children = self.children();
            let ticks: u64 =
                children.iter().chain([&self.postmaster]).map(|pid| cpu_ticks(*pid)).sum();
            // A child that was reaped meanwhile could have been counted twice.
            if children == self.children() {
                return Duration::from_secs_f64(ticks as f64 / ticks_per_second);
            }
        }
    }

    /// The anonymous resident memory of backends and workers, which leaves out shared buffers.
    pub fn private_kilobytes(&self) -> u64 {
        self.visitors().into_iter().filter_map(anonymous_kilobytes).sum()
    }

    fn children(&self) -> Vec<u32> {
        let path = format!("/proc/{0}/task/{0}/children", self.postmaster);
        let children = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
        children.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
    }

    fn visitors(&self) -> Vec<u32> {
        self.children().into_iter().filter(|pid| !self.residents.contains(pid)).collect()
    }
}

/// utime, stime, cutime and cstime: the last two hold the children that the process has reaped.
fn cpu_ticks(pid: u32) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    after_name.split_whitespace().skip(11).take(4).map(|field| field.parse::<u64>().unwrap()).sum()
}

fn anonymous_kilobytes(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    line.split_whitespace().next()?.parse().ok()
}
