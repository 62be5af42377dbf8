//! Rows from outside the account. The SQL API has no PUT, so they go as bound values into a scratch
//! table, each batch as one JSON array of arrays of text.

use std::time::{Duration, SystemTime};

use super::Change;
use crate::catalog::snowflake::SnowflakeTable;
use crate::dialect::FIXED_SETTINGS;
use crate::dialect::snowflake::{SnowflakeType, TablePath};
use crate::error::{Error, Result, SqlState};
use crate::pg::session::with_settings;
use crate::pg::texts::TextReader;
use crate::remote::snowflake::{self, Lease, OUTCOME_UNKNOWN, Statement};
use crate::wire::{Batch, Rows};

const PREFIX: &str = "DSGATE_SCRATCH_";
/// Snowflake cannot retry a statement past 1 MB, values included.
const BATCH_BYTES: usize = 900_000;
/// Only a crash leaves a scratch table behind, and no load takes this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// A name beside `table` that nothing else has, and that tells when it was made.
pub fn name_beside(table: &TablePath) -> Result<TablePath> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let unique = snowflake::unique_id()?.replace('-', "").to_uppercase();
    Ok(table.sibling(format!("{PREFIX}{now}_{unique}")))
}

pub fn drop_statement(table: &TablePath) -> Statement {
    Statement::change(format!("DROP TABLE IF EXISTS {}", table.sql()))
}

/// `respell` turns a field's text into what Snowflake reads.
pub(super) fn load(
    change: &Change<'_>,
    rows: &mut dyn Rows,
    respell: impl Fn(&SnowflakeType, &mut String),
) -> Result<u64> {
    let mut scratch = Scratch::create(change)?;
    let (reader, mut batch, mut count) = (TextReader::new(rows.fields()), Batch::default(), 0);
    while rows.next_batch(&mut batch)? {
        for mut row in with_settings(&FIXED_SETTINGS, || reader.read(&mut batch))? {
            let cell = |slot: &super::Slot<'_>| {
                let mut text = row.get_mut(slot.field)?.take()?;
                respell(slot.own_type, &mut text);
                Some(text)
            };
            scratch.add(&change.slots.iter().map(cell).collect::<Vec<_>>())?;
            count += 1;
        }
    }
    scratch.move_to_target()?;
    Ok(count)
}

struct Scratch<'a> {
    change: &'a Change<'a>,
    lease: Lease<'a>,
    table: String,
    /// The rows not yet sent, with commas between.
    pending: String,
    batches: u64,
}

impl<'a> Scratch<'a> {
    fn create(change: &'a Change<'a>) -> Result<Self> {
        let target = change.target;
        drop_abandoned(target).map_err(|error| target.blame(error))?;
        let path = name_beside(&target.table.path)?;
        let lease = target.account.lease(drop_statement(&path))?;
        let mut scratch =
            Self { change, lease, table: path.sql(), pending: String::new(), batches: 0 };
        let create = format!(
            "CREATE TRANSIENT TABLE {} (BATCH VARCHAR) DATA_RETENTION_TIME_IN_DAYS = 0",
            scratch.table
        );
        scratch.run(Statement::query(create))?;
        Ok(scratch)
    }

    /// None of these statements touches the target, so their outcome is never in doubt.
    fn run(&mut self, statement: Statement) -> Result<snowflake::Outcome> {
        self.lease.run(statement).map_err(|error| self.change.target.blame(error))
    }

    fn add(&mut self, row: &[Option<String>]) -> Result<()> {
        let row = serde_json::to_string(row).map_err(Error::internal)?;
        if self.pending.len() + row.len() > BATCH_BYTES {
            self.send()?;
        }
        if !self.pending.is_empty() {
            self.pending.push(',');
        }
        self.pending.push_str(&row);
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        if !self.pending.is_empty() {
            let batch = format!("[{}]", std::mem::take(&mut self.pending));
            let insert = format!("INSERT INTO {} VALUES (?)", self.table);
            self.run(Statement::query(insert).with_values(vec![batch]))?;
            self.batches += 1;
        }
        Ok(())
    }

    fn move_to_target(mut self) -> Result<()> {
        self.send()?;
        let stored =
            self.run(Statement::query(format!("SELECT COUNT(*) FROM {}", self.table)))?.count();
        if stored.ok() != Some(self.batches) {
            let problem =
                Error::new(SqlState::DATA_CORRUPTED, "a batch of rows was lost or stored twice");
            return Err(self
                .change
                .target
                .blame(problem.with_hint("Nothing was loaded, so the call can be repeated.")));
        }
        let sql = self.change.sql(
            |index, slot| slot.own_type.read_sql(&format!("F.VALUE[{index}]::VARCHAR")),
            &format!("{} AS B, LATERAL FLATTEN(INPUT => PARSE_JSON(B.BATCH)) AS F", self.table),
        );
        let outcome = self.lease.run(Statement::change(sql));
        if !outcome.as_ref().is_err_and(|error| error.state == OUTCOME_UNKNOWN) {
            self.lease.end();
        }
        outcome.map(drop).map_err(|error| self.change.failed(error))
    }
}

fn drop_abandoned(target: &SnowflakeTable) -> Result<()> {
    let TablePath { database, table } = &target.table.path;
    let pattern = crate::dialect::loose_pattern(&table.schema);
    for other in target.account.tables(database, &pattern, &format!("{PREFIX}%"))? {
        let age = || {
            let (seconds, _) = other.path.table.name.strip_prefix(PREFIX)?.split_once('_')?;
            SystemTime::UNIX_EPOCH
                .checked_add(Duration::from_secs(seconds.parse().ok()?))?
                .elapsed()
                .ok()
        };
        if other.path.table.schema == table.schema && age() > Some(ABANDONED_AFTER) {
            // It may be another role's.
            let _ = target.account.run(drop_statement(&other.path));
        }
    }
    Ok(())
}
