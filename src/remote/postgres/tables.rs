//! Many tables of another server at once, in a number of round trips that does not grow with them.

use serde::de::DeserializeOwned;

use super::survey::{Facts, SURVEY_QUERY, begin_locked, filled, from_sql, parse};
use super::{RemoteTable, Session, Statement};
use crate::catalog::listing::{LISTING_QUERY, Listed, columns_sql, described_columns};
use crate::dialect::{CATALOG_PATH, TableName, array, list, literal, user_path};
use crate::error::Result;
use crate::gate::structure::Column;

#[derive(serde::Deserialize)]
struct Surveyed(#[serde(deserialize_with = "described_columns")] Vec<Column>, Facts);

impl Session {
    /// The relations that fit `patterns`, as `catalog::listing` has them here. `meanwhile` runs
    /// while the other side works.
    pub fn list<T>(
        &mut self,
        patterns: &[String],
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<(Vec<Listed>, T)> {
        self.begin(CATALOG_PATH, &[], &[], &[])?;
        let query = filled(&LISTING_QUERY.replace("$2", "true"), &literal(&array(patterns)));
        let (listed, value) = self.run_during(query, false, meanwhile)?;
        Ok((parse_all(&listed)?, value))
    }

    /// The JSON rows of a query file whose `$1` is an array of OIDs.
    pub fn ask_catalog<T: DeserializeOwned>(
        &mut self,
        query: &str,
        oids: &[u32],
    ) -> Result<Vec<T>> {
        parse_all(&self.begin(CATALOG_PATH, &[], &[filled(query, &literal(&array(oids)))], &[])?)
    }

    /// Begins the transaction on all `tables`, each with whether to read it under ONLY. Nothing
    /// asks whether they have rows.
    pub fn open_tables(&mut self, tables: &[(&TableName, bool)]) -> Result<Vec<RemoteTable>> {
        let from = |(name, only): &(&TableName, bool)| from_sql(name, *only);
        let names = literal(&array(tables.iter().map(|(name, _)| name.sql())));
        let each = format!(
            "SELECT json_build_array(({}), ({})) FROM unnest({names}::regclass[]) WITH ORDINALITY AS wanted(oid, place) ORDER BY place",
            filled(&columns_sql("wanted.oid"), ""),
            filled(SURVEY_QUERY, "wanted.oid"),
        );
        let path = user_path(tables.first().map(|(name, _)| name.schema.as_str()).as_slice());
        let touch: Vec<String> =
            tables.iter().map(|table| format!("SELECT FROM {} LIMIT 0", from(table))).collect();
        let (values, locked) =
            begin_locked(self, &path, &list(tables.iter().map(from)), &[each], &[], &touch)?;
        let table = |(index, wanted): (usize, &(&TableName, bool))| {
            let Surveyed(columns, facts) = parse(values.get(index))?;
            Ok(RemoteTable::new(wanted.0, wanted.1, columns, &facts, locked))
        };
        tables.iter().enumerate().map(table).collect()
    }

    /// Lets other sessions see what this one sees, for as long as its transaction lasts.
    pub fn export_snapshot(&mut self) -> Result<String> {
        Ok(self.run(Statement::Script("SELECT pg_catalog.pg_export_snapshot()".into()))?.concat())
    }

    /// Users' SQL finds its unqualified names in `schemas` from now on.
    pub fn use_schemas(&mut self, schemas: &[&str]) -> Result<()> {
        let path = user_path(schemas);
        if path != self.path {
            self.path = path;
            self.run(Statement::Script(self.path_sql()))?;
        }
        Ok(())
    }

    /// For joins over whole tables whose sizes the planner can only guess.
    pub fn avoid_nested_loops(&mut self) -> Result<()> {
        self.run(Statement::Script("SET LOCAL enable_nestloop = off".into())).map(drop)
    }
}

fn parse_all<T: DeserializeOwned>(values: &[String]) -> Result<Vec<T>> {
    values.iter().map(|value| parse(Some(value))).collect()
}
