//! Waiting for a standby.

use crate::Cluster;

impl Cluster {
    /// Waits until this standby has replayed all that `primary` has committed.
    #[track_caller]
    pub fn wait_for_replay_of(&self, primary: &Cluster) {
        let written = primary.connect("postgres").value("SELECT pg_current_wal_flush_lsn()");
        self.connect("postgres")
            .wait_for(&format!("SELECT pg_last_wal_replay_lsn() >= '{written}'"));
    }
}
