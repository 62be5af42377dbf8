//! The run log.

use std::time::Duration;

use crate::dialect::array;
use crate::error::Result;
use crate::gate::{Reason, Route};
use crate::pg::session::Role;
use crate::pg::spi;

pub struct Run<'a> {
    pub duration: Duration,
    pub target: Option<String>,
    pub route: Route,
    pub reason: Reason,
    pub rows_processed: Option<u64>,
    pub anonymized_columns: &'a [String],
    pub message: &'a str,
}

/// Returns the run's ID. The row is part of the caller's transaction, as the load is.
pub fn record(run: &Run<'_>) -> Result<i64> {
    let milliseconds = run.duration.as_millis() as u64;
    spi::one(spi::values(spi::own(
        "INSERT INTO dsgate.runs (started_at, duration_ms, run_by, target, route, reason, status, rows_processed, anonymized_columns, message)
         VALUES (clock_timestamp() - $1::int8 * interval '1 ms', $1::int8, $2, $3, $4, $5, 'ok', $6::int8, $7::text[], $8)
         RETURNING run_id AS value",
        &[
            &milliseconds,
            &Role::current().name(),
            &run.target,
            &<&str>::from(run.route),
            &run.reason.to_string(),
            &run.rows_processed,
            &array(run.anonymized_columns),
            &run.message,
        ],
    )?))
}
