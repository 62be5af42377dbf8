//! The general loader: one INSERT ... SELECT over the arriving rows.

use serde::Deserialize;

use super::Target;
use crate::action::LoadMode;
use crate::catalog::tables::{Kind, Table};
use crate::dialect::{ident, ident_list, list};
use crate::error::{Error, Result, SqlState};
use crate::pg::{feed, spi};
use crate::wire::Rows;

/// The fields of `rows` are columns of the target, under their exact names.
pub fn insert(target: &Target, rows: &mut dyn Rows, has_rules: bool) -> Result<u64> {
    let names: Vec<String> = rows.fields().iter().map(|field| field.name.clone()).collect();
    let columns =
        if names.is_empty() { String::new() } else { format!("({})", ident_list(&names)) };
    let on_conflict = if target.mode == LoadMode::Merge {
        on_conflict(&target.table, &names)?
    } else {
        String::new()
    };
    let statement = |select: &str| {
        format!(
            "INSERT INTO {} AS t {columns} OVERRIDING SYSTEM VALUE {select} {on_conflict}",
            target.table.name.sql()
        )
    };
    if has_rules { feed::spool(rows, statement) } else { feed::stream(rows, statement) }
}

#[derive(Deserialize)]
struct KeyFacts {
    primary_key: Vec<String>,
    /// An UPDATE may not set these.
    always_identity: Vec<String>,
}

/// Updates the rows whose primary key is there already, unless they are the same to the byte.
fn on_conflict(table: &Table, loaded: &[String]) -> Result<String> {
    let stored = table
        .origins
        .iter()
        .flatten()
        .next()
        .filter(|_| table.kind == Kind::View)
        .map_or(table.oid, |origin| origin.table);
    let facts: KeyFacts = spi::one(spi::catalog(
        "SELECT ARRAY(SELECT attname FROM pg_attribute JOIN pg_constraint ON conrelid = attrelid AND attnum = ANY (conkey)
                      WHERE attrelid = $1::oid AND contype = 'p') AS primary_key,
                ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = $1::oid AND attidentity = 'a') AS always_identity",
        &[&stored],
    )?)?;
    let own_name = |name: &String| {
        let mut columns = table.columns.iter().zip(&table.origins);
        let shown = columns.find(|(_, origin)| {
            origin.as_ref().is_some_and(|origin| origin.table == stored && origin.column == *name)
        });
        shown.map(|(column, _)| &column.name)
    };
    let key: Option<Vec<&String>> = facts.primary_key.iter().map(own_name).collect();
    let Some(key) = key.filter(|key| !key.is_empty()) else {
        return Err(Error::new(
            SqlState::NOT_IN_PREREQUISITE_STATE,
            format!("cannot merge into {}: it has no primary key", table.name),
        )
        .with_hint("Add one, or choose the stageMode replace or append."));
    };
    let fixed: Vec<&String> =
        facts.always_identity.iter().filter_map(own_name).chain(key.iter().copied()).collect();
    let updated: Vec<String> =
        loaded.iter().filter(|name| !fixed.contains(name)).map(|name| ident(name)).collect();
    if updated.is_empty() {
        return Ok(format!("ON CONFLICT ({}) DO NOTHING", ident_list(key)));
    }
    let row =
        |of: &str| format!("ROW({})", list(updated.iter().map(|name| format!("{of}.{name}"))));
    Ok(format!(
        "ON CONFLICT ({}) DO UPDATE SET ({}) = {new} WHERE pg_catalog.record_image_ne({}, {new})",
        ident_list(key),
        list(&updated),
        row("t"),
        new = row("excluded"),
    ))
}
