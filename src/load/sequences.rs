//! Moves sequences past the keys that a load brought, so that the next INSERT does not collide.

use serde::Deserialize;

use crate::catalog::tables::Table;
use crate::dialect::ident;
use crate::error::Result;
use crate::pg::relation::Privilege;
use crate::pg::session::Role;
use crate::pg::spi;

#[derive(Deserialize)]
struct Sequence {
    column: String,
    oid: u32,
    /// As SQL.
    name: String,
    ascending: bool,
    min: i64,
    max: i64,
}

/// Only ever forwards, because another table may draw from the same sequence.
pub fn advance(table: &Table) -> Result<()> {
    for sequence in
        spi::catalog::<Sequence>(include_str!("../../sql/queries/sequences.sql"), &[&table.oid])?
    {
        let Sequence { oid, name, min, max, .. } = &sequence;
        let column = ident(&sequence.column);
        let (furthest, reached) = if sequence.ascending { ("max", "<=") } else { ("min", ">=") };
        let select = format!(
            "SELECT pg_catalog.{furthest}({column})::int8 AS value FROM {} WHERE {column} BETWEEN {min} AND {max}",
            table.name.sql()
        );
        let Some(key) = table.owner.maintain(|| {
            spi::one(spi::values(spi::query::<spi::Single<Option<i64>>>(&select, &[])?))
        })?
        else {
            continue;
        };
        // An INSERT advances the table's own sequences without any grant, and so does a load.
        let role = if Privilege::Update.on_table(*oid, table.owner) {
            table.owner
        } else {
            Role::current()
        };
        let set = format!(
            "SELECT pg_catalog.setval({oid}::oid, $1::int8) FROM {name} WHERE last_value {reached} $1::int8"
        );
        role.maintain(|| spi::execute(&set, &[&key]))?;
    }
    Ok(())
}
