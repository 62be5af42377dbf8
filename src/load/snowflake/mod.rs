//! Puts rows into Snowflake tables. One statement changes the target, whole or not at all, and no
//! ROLLBACK here undoes it.

pub mod clone;
mod scratch;

use super::{Loaded, Loader, Mapping, Target};
use crate::action::LoadMode;
use crate::catalog::snowflake::SnowflakeTable;
use crate::dialect::snowflake::SnowflakeType;
use crate::dialect::{ident, list};
use crate::error::{Error, Result, SqlState};
use crate::pg::convert::Converted;
use crate::pipeline::Masks;
use crate::remote::snowflake::{OUTCOME_UNKNOWN, Query, Statement};
use crate::wire::Rows;

/// A column of the target, and the field that it takes.
struct Slot<'a> {
    /// As SQL.
    name: String,
    own_type: &'a SnowflakeType,
    field: usize,
}

/// The statement that changes the target, but for the SELECT of its rows.
struct Change<'a> {
    target: &'a SnowflakeTable,
    mode: LoadMode,
    slots: Vec<Slot<'a>>,
    /// As SQL, and only for a merge.
    key: Vec<String>,
    masks: &'a Masks,
}

pub fn insert(
    target: &Target,
    remote: &SnowflakeTable,
    rows: Box<dyn Rows + '_>,
    masks: &Masks,
) -> Result<Loaded> {
    let mapping = Mapping::by_name(&target.table, rows.fields())?;
    let mut change = Change::new(remote, target.mode, &mapping, masks)?;
    let (rows, loader) = match rows.source().and_then(|source| source.downcast_ref::<Query>()) {
        Some(query) if change.can_run(query)? => {
            (change.run_in_account(query, rows.fields().len())?, Loader::InsertSelect)
        }
        Some(query) => {
            let mut texts =
                super::local::MapErrors(Box::new(query.as_text()), |error| masks.conceal(error));
            (scratch::load(&change, &mut texts, |_, _| {})?, Loader::ScratchTable)
        }
        None => {
            let outputs = mapping.columns().map(|column| mapping.output(column, masks)).collect();
            change.slots.iter_mut().enumerate().for_each(|(index, slot)| slot.field = index);
            let mut converted = Converted::new(rows, outputs)?;
            (scratch::load(&change, &mut converted, SnowflakeType::respell)?, Loader::ScratchTable)
        }
    };
    Ok(Loaded { rows, loader })
}

impl<'a> Change<'a> {
    fn new(
        target: &'a SnowflakeTable,
        mode: LoadMode,
        mapping: &Mapping<'_>,
        masks: &'a Masks,
    ) -> Result<Self> {
        let slots = mapping.columns().filter_map(|column| {
            let exact = target.table.columns.iter().find(|exact| exact.number == column.number)?;
            Some(Slot {
                name: ident(&exact.name),
                own_type: exact.snowflake_type.as_ref()?,
                field: mapping.field_of(column)?,
            })
        });
        let mut change = Self { target, mode, slots: slots.collect(), key: Vec::new(), masks };
        if mode == LoadMode::Merge {
            let key = target
                .account
                .primary_key(&target.table.path)
                .map_err(|error| target.blame(error))?;
            change.key = key.iter().map(|name| ident(name)).collect();
            if key.is_empty()
                || !change.key.iter().all(|name| change.names().any(|loaded| loaded == name))
            {
                return Err(Error::new(
                    SqlState::NOT_IN_PREREQUISITE_STATE,
                    format!(
                        "cannot merge into {}: it has no primary key that is loaded",
                        target.table.path
                    ),
                )
                .with_hint("Add one, or choose the stageMode replace or append."));
            }
        }
        Ok(change)
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.slots.iter().map(|slot| &slot.name)
    }

    /// `value` is a slot's SQL over `from`.
    fn sql(&self, value: impl Fn(usize, &Slot<'_>) -> String, from: &str) -> String {
        let (table, names) = (self.target.table.path.sql(), list(self.names()));
        let item = |(index, slot)| format!("{} AS {}", value(index, slot), slot.name);
        let select =
            format!("SELECT {} FROM {from}", list(self.slots.iter().enumerate().map(item)));
        match self.mode {
            LoadMode::Replace => format!("INSERT OVERWRITE INTO {table} ({names}) {select}"),
            LoadMode::Append => format!("INSERT INTO {table} ({names}) {select}"),
            LoadMode::Merge => {
                let same: Vec<String> =
                    self.key.iter().map(|name| format!("T.{name} = S.{name}")).collect();
                format!(
                    "MERGE INTO {table} AS T USING ({select}) AS S ON {} WHEN MATCHED THEN UPDATE SET {} \
                     WHEN NOT MATCHED THEN INSERT ({names}) VALUES ({})",
                    same.join(" AND "),
                    list(self.names().map(|name| format!("{name} = S.{name}"))),
                    list(self.names().map(|name| format!("S.{name}"))),
                )
            }
        }
    }

    /// For the statement that changes the target, whose errors may quote values.
    fn failed(&self, error: Error) -> Error {
        self.target.blame(if error.state == OUTCOME_UNKNOWN {
            error
        } else {
            self.masks.conceal(error)
        })
    }

    /// Whether the target's role can read what the query reads.
    fn can_run(&self, query: &Query) -> Result<bool> {
        if !self.target.account.is_same(&query.account) {
            return Ok(false);
        }
        let sql = format!("SELECT COUNT(*) FROM ({}) AS Q WHERE FALSE", query.statement.sql);
        match self.target.account.run(Statement { sql, ..query.statement.clone() }) {
            Ok(_) => Ok(true),
            Err(error) if error.is_remote() && !error.state.is_operational() => Ok(false),
            Err(error) => Err(self.failed(error)),
        }
    }

    fn run_in_account(&self, query: &Query, width: usize) -> Result<u64> {
        let mut select = query.statement.sql.clone();
        if let Some(table) = &query.checked_table {
            // Adds no row. But '' is no number, so it fails if the table is empty by now.
            select += &format!(
                " UNION ALL SELECT {} FROM (SELECT COUNT(*) AS N FROM {table}) WHERE CAST(LEFT('0', SIGN(N)) AS INT) = 1",
                list(vec!["NULL"; width])
            );
        }
        let from =
            format!("({select}) AS Q ({})", list((0..width).map(|field| format!("F{field}"))));
        let sql = self.sql(|_, slot| format!("Q.F{}", slot.field), &from);
        match self.target.account.run(Statement { sql, writes: true, ..query.statement.clone() }) {
            Ok(outcome) => outcome.count().map_err(|error| self.failed(error)),
            Err(error) => Err(match &query.checked_table {
                Some(table)
                    if !error.state.is_operational() && !query.account.has_rows(table)? =>
                {
                    Query::emptied_meanwhile(table)
                }
                _ => self.failed(error),
            }),
        }
    }
}
