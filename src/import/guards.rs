//! Targets that an import must not load, though the caller could write them.

use crate::action::parameters::Parameters;
use crate::catalog::tables::{Kind, Table};
use crate::catalog::{approvals, connections};
use crate::connection::{Connection, Driver};
use crate::dialect::{array, list, same_name};
use crate::error::{Error, Result, SqlState};
use crate::gate::structure::Column;
use crate::pg::{foreign, spi};
use crate::pipeline::Masks;

/// A filter or transform that sends rows past the first target must not send them past its rules.
pub fn refuse_unruled_branches(targets: &[(Table, Masks)]) -> Result<()> {
    let Some(((first, ruled), others)) = targets.split_first() else { return Ok(()) };
    for (table, masks) in others.iter().filter(|_| !ruled.is_empty()) {
        let approvals = approvals::of(table)?;
        let stays_raw = |column: &&Column| {
            column.generated_from.is_none()
                && ruled.iter().any(|mask| same_name(&mask.column, &column.name))
                && masks.get(&column.name).is_none()
                && approvals.iter().all(|approval| approval.column != column.name)
        };
        let raw = list(table.columns.iter().filter(stays_raw).map(|column| &column.name));
        if !raw.is_empty() {
            return Err(Error::new(
                SqlState::NOT_IN_PREREQUISITE_STATE,
                format!("{} would store raw what {} masks: {raw}", table.name, first.name),
            )
            .with_detail("This load sends rows to both, and each row gets the masks of its own table.")
            .with_hint("Call dsgate.add_rule for those columns, or dsgate.approve_columns if they are not personal there."));
        }
    }
    Ok(())
}

/// Through a foreign table, a load would change the very database that `sources` stage from.
pub fn refuse_writing_production(
    target: &Table,
    sources: &[Option<Connection>],
    parameters: &Parameters,
) -> Result<()> {
    let productions: Vec<_> =
        sources.iter().flatten().filter_map(Connection::stage_from_db).collect();
    if target.kind == Kind::Plain || target.snowflake.is_some() || productions.is_empty() {
        return Ok(());
    }
    let stored = target.origins.iter().flatten().map(|origin| origin.table).chain([target.oid]);
    let servers: Vec<String> = spi::values(spi::catalog(
        "SELECT DISTINCT srvname AS value FROM pg_foreign_table JOIN pg_foreign_server s ON s.oid = ftserver
         WHERE ftrelid = ANY ($1::oid[] || ARRAY(SELECT relid::oid FROM unnest($1::oid[]) AS t, pg_partition_tree(t)))",
        &[&array(stored.collect::<std::collections::BTreeSet<_>>())],
    )?);
    for server in servers.iter().filter_map(|name| foreign::server(name)) {
        let option = |name: &str| {
            server.options.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
        };
        for id in productions.iter().filter(|_| server.wrapper == "postgres_fdw") {
            let production = connections::find_for(id, parameters)?;
            if production.driver() == Driver::Postgres
                && address(option) == address(|name| production.options.get(name))
            {
                return Err(Error::new(
                    SqlState::NOT_IN_PREREQUISITE_STATE,
                    format!("loading {} would write to production", target.name),
                )
                .with_detail(format!(
                    "Its rows are on server {}, the same database as {}.",
                    server.name, production.name
                ))
                .with_hint("Load a table of this database."));
            }
        }
    }
    Ok(())
}

fn address<'a>(option: impl Fn(&str) -> Option<&'a str>) -> (String, &'a str, Option<&'a str>) {
    let host = option("host").or(option("hostaddr")).unwrap_or_default().to_lowercase();
    (host, option("port").unwrap_or("5432"), option("dbname"))
}
