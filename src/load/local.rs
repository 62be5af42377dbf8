//! Rows that this database produces or reworks on their way to a loader.

use super::Mapping;
use crate::catalog::tables::Table;
use crate::dialect::{FIXED_SETTINGS, Field, ident, list, user_path};
use crate::error::{Error, Result};
use crate::gate::structure::Column;
use crate::pg::catch;
use crate::pg::convert::{Converted, Input};
use crate::pg::cursor::{Cursor, Query};
use crate::pg::session::with_settings;
use crate::pg::tuples::{self, Spool};
use crate::pipeline::{Masks, probe};
use crate::wire::{Batch, Rows};

/// The result of a SELECT here, run as the caller.
pub struct LocalRows {
    query: Query,
    cursor: Cursor,
    first: Option<Batch>,
}

impl LocalRows {
    /// Fetches ahead, so that a function which reads the target sees it before it is emptied.
    pub fn start(query: Query) -> Self {
        let (mut cursor, mut first) = (query.open(), Batch::default());
        cursor.fill(&mut first);
        Self { query, cursor, first: Some(first) }
    }
}

impl Rows for LocalRows {
    fn fields(&self) -> &[Field] {
        self.query.fields()
    }

    fn next_batch(&mut self, batch: &mut Batch) -> Result<bool> {
        *batch = self.first.take().unwrap_or_else(|| {
            let mut next = std::mem::take(batch);
            next.clear();
            self.cursor.fill(&mut next);
            next
        });
        Ok(!batch.is_empty())
    }
}

/// Rows whose errors pass through a function.
pub struct MapErrors<'a, F>(pub Box<dyn Rows + 'a>, pub F);

impl<F: Fn(Error) -> Error> Rows for MapErrors<'_, F> {
    fn fields(&self) -> &[Field] {
        self.0.fields()
    }

    fn is_packed(&self, field: usize) -> bool {
        self.0.is_packed(field)
    }

    fn next_batch(&mut self, batch: &mut Batch) -> Result<bool> {
        catch(|| self.0.next_batch(batch)).map_err(&self.1)
    }
}

/// Raw rows, masked a batch at a time in memory, before anything of the target sees them.
pub struct MaskedRows<'a> {
    raw: Converted<'a>,
    masks: &'a Masks,
    spool: Spool,
    query: Query,
    fields: Vec<Field>,
    /// As on production, so that a mask gives the same value on every route.
    path: String,
}

impl<'a> MaskedRows<'a> {
    /// `masks` are of columns that `rows` supply.
    pub fn new(rows: Box<dyn Rows + 'a>, table: &Table, masks: &'a Masks) -> Result<Self> {
        let mapping = Mapping::by_name(table, rows.fields())?;
        // A mask sees the table's types, but no length limit or domain check may refuse a raw value.
        let as_mask_input = |column: &Column| {
            let mut output = mapping.output(column, masks);
            if output.secret || output.input == Input::Null {
                output.field.data_type = tuples::base_type(column.data_type).without_length_limit();
            }
            output
        };
        let rows = Box::new(MapErrors(rows, |error| masks.conceal(error)));
        let raw = Converted::new(rows, table.columns.iter().map(as_mask_input).collect())?;

        let spool = Spool::in_memory(raw.fields());
        let from = format!("{} AS {}", Spool::NAME, ident(&table.name.name));
        let path = user_path(&[&table.name.schema]);
        let item = |name: &&str| {
            masks.get(name).map_or_else(|| ident(name), |expression| expression.sql())
        };
        let query = as_on_production(&path, || {
            for mask in masks.iter() {
                catch(|| Query::plan(&probe(&[&mask.expression], &from), Some(&spool)))
                    .map_err(|error| mask.is_broken(&table.name, error))?;
            }
            Query::plan(
                &format!("SELECT {} FROM {from}", list(mapping.names().iter().map(item))),
                Some(&spool),
            )
        })?;
        let named =
            |(field, name): (&Field, &str)| Field { name: name.into(), data_type: field.data_type };
        let fields = query.fields().iter().zip(mapping.names()).map(named).collect();
        Ok(Self { raw, masks, spool, query, fields, path })
    }
}

fn as_on_production<T>(path: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    with_settings(&[&FIXED_SETTINGS[..], &[("search_path", path)]].concat(), work)
}

impl Rows for MaskedRows<'_> {
    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn next_batch(&mut self, batch: &mut Batch) -> Result<bool> {
        self.spool.clear();
        if !self.raw.next_batch(batch)? {
            return Ok(false);
        }
        self.spool.add(batch);
        batch.clear();
        let mask = || {
            let mut cursor = self.query.open();
            while cursor.fill(batch) {}
            Ok(true)
        };
        catch(|| as_on_production(&self.path, mask)).map_err(|error| self.masks.conceal(error))
    }
}
