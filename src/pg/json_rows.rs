//! A few rows of any source, as JSON.

use super::convert::{Converted, Input, Output};
use super::spi;
use super::tuples::Spool;
use crate::error::{Error, Result, SqlState};
use crate::wire::{Batch, Rows};

/// The text of an object for each of the first `limit` rows.
pub fn first(rows: Box<dyn Rows + '_>, limit: usize) -> Result<Vec<String>> {
    let mut names = std::collections::HashSet::new();
    if let Some(twice) = rows.fields().iter().find(|field| !names.insert(&field.name)) {
        let message = format!("the result has two columns named \"{}\"", twice.name);
        return Err(Error::new(SqlState::DUPLICATE_COLUMN, message)
            .with_hint("Give each column an alias of its own."));
    }
    let as_it_is = |(index, field)| Output {
        field,
        input: Input::Field(index),
        secret: false,
        search_path: None,
    };
    let outputs = rows.fields().iter().cloned().enumerate().map(as_it_is).collect();
    let mut rows = Converted::new(rows, outputs)?;
    let spool = Spool::spilling(rows.fields());
    let (mut batch, mut count) = (Batch::default(), 0);
    // One batch past the limit, so that a source which stops there by itself is read to its end.
    while count <= limit && rows.next_batch(&mut batch)? {
        count += batch.len();
        spool.add(&mut batch);
    }
    let select = format!(
        "SELECT pg_catalog.to_json(r.*)::pg_catalog.text AS value \
         FROM (SELECT * FROM {} LIMIT {limit}) AS r",
        Spool::NAME
    );
    let objects = spi::values(spi::query_over(&select, &spool)?);
    spool.close();
    Ok(objects)
}
