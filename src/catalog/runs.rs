//! The run log. A good run's row is part of the caller's transaction, as its load is. A failed
//! run's row is written by a worker, so that it survives the rollback.

use std::cell::RefCell;
use std::ffi::CStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::dialect::array;
use crate::error::{Error, Result, SqlState};
use crate::gate::Reason;
use crate::pg::channel::{Channel, Duty};
use crate::pg::process::worker_function;
use crate::pg::session::{self, Role};
use crate::pg::transactions::{Identity, Transactions};
use crate::pg::{self, catch, spi, subtransaction};
use crate::remote::link;

/// For a slot, and again for the row, before the error is raised.
const PATIENCE: Duration = Duration::from_secs(3);
const PATIENCE_AFTER_CANCEL: Duration = Duration::from_millis(300);
/// The row must fit into the worker's queue at once, however it is escaped.
pub const LONGEST_ERROR: usize = 2000;

worker_function!(dsgate_log_worker = write_failure);

thread_local! {
    /// The runs of a transaction whose owner will log its failures.
    static GATHERED: RefCell<Option<Vec<Run>>> = const { RefCell::new(None) };
}

/// A row of `dsgate.runs`. A load fills in what it knows as it learns it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    started: SystemTime,
    duration: Duration,
    run_by: String,
    error: Option<SqlState>,
    pub target: Option<String>,
    pub route: Option<String>,
    pub reason: Option<String>,
    pub rows_processed: Option<u64>,
    pub anonymized_columns: Vec<String>,
    pub message: String,
    pub refresh_id: Option<i64>,
}

impl Run {
    /// Starts its clock.
    pub fn of(target: Option<String>) -> Self {
        Self {
            started: SystemTime::now(),
            duration: Duration::ZERO,
            run_by: Role::current().name(),
            error: None,
            target,
            route: None,
            reason: None,
            rows_processed: None,
            anonymized_columns: Vec::new(),
            message: String::new(),
            refresh_id: None,
        }
    }

    pub fn decided(&mut self, reason: Reason) {
        self.route = Some(<&str>::from(reason.route()).into());
        self.reason = Some(reason.to_string());
    }

    pub fn ended(mut self) -> Self {
        self.duration = self.started.elapsed().unwrap_or_default();
        self
    }

    /// Keeps only the error's message: its detail may quote rows that the log's readers cannot see.
    pub fn failed(self, error: &Error) -> Self {
        Self {
            error: Some(error.state),
            message: error.message.chars().filter(|c| *c != '\0').take(LONGEST_ERROR).collect(),
            rows_processed: None,
            anonymized_columns: Vec::new(),
            ..self.ended()
        }
    }

    /// Adds the row within this transaction, and returns its ID.
    pub fn insert(&self) -> Result<i64> {
        spi::one(spi::values(spi::own(
            "INSERT INTO dsgate.runs (started_at, duration_ms, run_by, target, route, reason, status, sqlstate,
                                      rows_processed, anonymized_columns, message, refresh_id)
             VALUES (to_timestamp($1::float8), $2::int8, $3, $4, $5, $6, CASE WHEN $7 IS NULL THEN 'ok' ELSE 'failed' END, $7,
                     $8::int8, $9::text[], $10, $11::int8)
             RETURNING run_id AS value",
            &[
                &self.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
                &(self.duration.as_millis() as u64),
                &self.run_by,
                &self.target,
                &self.route,
                &self.reason,
                &self.error.map(|state| state.to_string()),
                &self.rows_processed,
                &array(&self.anonymized_columns),
                &self.message,
                &self.refresh_id,
            ],
        )?))
    }
}

/// Runs a load, and logs it whether it succeeds or fails. Returns its value and the run's ID.
pub fn logged<T>(mut run: Run, load: impl FnOnce(&mut Run) -> Result<T>) -> Result<(T, i64)> {
    let outcome = subtransaction(|| {
        let value = load(&mut run)?;
        Ok((value, run.clone().ended().insert()?))
    });
    match outcome {
        Ok(_) => drop(gather(run)),
        Err(error) => return Err(log_failure(run, error)),
    }
    outcome
}

/// Logs a run that has been rolled back, or never began, and gives the error to raise.
pub fn log_failure(run: Run, error: Error) -> Error {
    let is_read_only = || session::setting("transaction_read_only").is_some_and(|on| on == "on");
    let Some(run) = gather(run.failed(&error)).filter(|_| !is_read_only()) else { return error };
    let worker = (c"dsgate_log_worker", "dsgate run log");
    match catch(|| send_errand::<()>(worker, &(Identity::of_login(), run), &error).map(drop)) {
        Err(cancel) if cancel.is_cancel() => return cancel,
        Err(cause) => pg::warning(Error::new(
            SqlState::WARNING,
            format!("this failure is not in dsgate.runs: {cause}"),
        )),
        Ok(()) => {}
    }
    error
}

/// Gives the run back unless `gathering_failures` has taken it.
fn gather(run: Run) -> Option<Run> {
    GATHERED.with_borrow_mut(|gathered| match gathered {
        Some(runs) => {
            runs.push(run);
            None
        }
        None => Some(run),
    })
}

/// For a caller that can commit, and so needs no worker: gives the runs of `transaction` that
/// failed, by themselves or with it, for the caller to insert.
pub fn gathering_failures<T>(transaction: impl FnOnce() -> Result<T>) -> (Result<T>, Vec<Run>) {
    let outer = GATHERED.replace(Some(Vec::new()));
    let outcome = catch(transaction);
    let failure = |run: Run| match &outcome {
        _ if run.error.is_some() => Some(run),
        Err(error) => Some(run.failed(error)),
        Ok(_) => None,
    };
    let failed = GATHERED.replace(outer).into_iter().flatten().filter_map(failure).collect();
    (outcome, failed)
}

/// Has a worker, named by its symbol and title, do something about `failure` in a transaction of
/// its own. Without an answer in time, the worker finishes by itself.
pub fn send_errand<T: DeserializeOwned>(
    (symbol, title): (&CStr, &str),
    errand: &impl Serialize,
    failure: &Error,
) -> Result<Option<T>> {
    let patience = if failure.is_cancel() { PATIENCE_AFTER_CANCEL } else { PATIENCE };
    let start = |patience| Channel::start_for(Duty::Errand, symbol, title, patience);
    let mut channel = start(Duration::ZERO).or_else(|_| {
        link::dismiss_worker();
        start(patience)
    })?;
    channel.tell(errand)?;
    Ok(channel.hear(patience)?)
}

fn write_failure(mut channel: Channel) -> Result<()> {
    let Ok(Some((identity, run))) = channel.hear::<(Identity, Run)>(Duration::MAX) else {
        return Ok(());
    };
    channel.take_over();
    let transactions = Transactions::of_worker(&identity)?;
    let write = |lock_timeout| {
        let settings = [("lock_timeout", lock_timeout)];
        subtransaction(|| session::with_settings(&settings, || run.insert()))?;
        transactions.commit()
    };
    let first = write("50ms");
    let _ = channel.tell(&());
    // The lock may be the caller's own, which goes once the caller has raised its error. Any other
    // error means that the caller has not committed CREATE EXTENSION, and so there is no log.
    if first.is_err_and(|error| error.state == SqlState::LOCK_NOT_AVAILABLE) {
        write("10min")?;
    }
    transactions.close();
    Ok(())
}
