//! Many tables and their keys, described in one query.

use std::sync::LazyLock;

use serde::{Deserialize, Deserializer};

use super::tables::{COLUMN_DETAILS_QUERY, COLUMNS_QUERY, Kind};
use crate::dialect::{TableName, array};
use crate::error::{Error, Result};
use crate::gate::structure::{Column, describe_columns};
use crate::pg::spi;

pub static LISTING_QUERY: LazyLock<String> = LazyLock::new(|| {
    include_str!("../../sql/queries/listing.sql").replace("$columns", &columns_sql("c.oid"))
});

/// A JSON value for `described_columns`, of the relation that `oid` stands for in a larger query.
pub fn columns_sql(oid: &str) -> String {
    // Most tables have only these types, which have no parts.
    let plain = "{16,17,20,21,23,25,700,701,1042,1043,1082,1083,1114,1184,1700,2950,3802}";
    let has_details = format!(
        "SELECT FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND (attgenerated <> '' OR atttypid <> ALL ('{plain}'))"
    );
    format!("json_build_array(ARRAY(\n{COLUMNS_QUERY}), CASE WHEN EXISTS ({has_details}) THEN (\n{COLUMN_DETAILS_QUERY}) END)").replace("$1", oid)
}

pub fn described_columns<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<Column>, D::Error> {
    let (rows, details) = <(_, Option<_>)>::deserialize(json)?;
    describe_columns(rows, || Ok(details.unwrap_or_default())).map_err(serde::de::Error::custom)
}

/// A relation on either side. The privileges are those of the role that asked.
#[derive(Clone, Debug, Deserialize)]
pub struct Listed {
    pub oid: u32,
    pub name: TableName,
    pub kind: Kind,
    /// Of a partition.
    pub parent: Option<u32>,
    /// The topmost partitioned table above it, or itself.
    pub root: u32,
    pub is_logged: bool,
    pub schema_usable: bool,
    pub replaceable: bool,
    pub has_policies: bool,
    /// Estimates, without those of its partitions.
    pub rows: u64,
    pub bytes: u64,
    #[serde(deserialize_with = "described_columns")]
    pub columns: Vec<Column>,
}

impl Listed {
    /// A table of which only the name is known.
    pub fn plain(oid: u32, name: TableName) -> Self {
        Self {
            oid,
            name,
            kind: Kind::Plain,
            parent: None,
            root: oid,
            is_logged: true,
            schema_usable: true,
            replaceable: true,
            has_policies: false,
            rows: 0,
            bytes: 0,
            columns: Vec::new(),
        }
    }
}

/// `patterns` are ILIKE patterns for `schema.name`.
pub fn tables(patterns: &[String]) -> Result<Vec<Listed>> {
    let listed: Vec<String> =
        spi::values(spi::catalog(&LISTING_QUERY, &[&array(patterns), &false])?);
    listed.iter().map(|json| serde_json::from_str(json).map_err(Error::internal)).collect()
}

/// One end of a foreign key.
#[derive(Clone, Debug, Deserialize)]
pub struct End {
    pub name: TableName,
    pub root: u32,
    pub is_partition: bool,
    pub is_partitioned: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Reference {
    pub from: End,
    pub to: End,
    /// Each referencing column with the one that it references.
    pub columns: Vec<(String, String)>,
}

pub fn references() -> Result<Vec<Reference>> {
    spi::catalog(include_str!("../../sql/queries/references.sql"), &[])
}
