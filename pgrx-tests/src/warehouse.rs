//! The three databases of an import: its source, the production warehouse and DEV.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::{Cluster, Database, Role};

static SHARED_SOURCE: LazyLock<Cluster> = LazyLock::new(Cluster::private);
static SHARED_PRODUCTION: LazyLock<Cluster> = LazyLock::new(Cluster::private);
static SHARED_DEV: LazyLock<Cluster> = LazyLock::new(Cluster::private);

/// The transport that `auto` picks: `Native` where production has dsgate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    Native,
    #[default]
    Copy,
}

impl Transport {
    pub const ALL: [Self; 2] = [Self::Native, Self::Copy];

    /// As the answer's `transport` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Copy => "copy",
        }
    }
}

/// Puts databases of a [`Warehouse`] on private clusters instead of the shared ones.
#[derive(Default)]
pub struct WarehouseBuilder {
    transport: Transport,
    source: Option<Database>,
    production: Option<Database>,
    dev: Option<Database>,
}

impl WarehouseBuilder {
    pub fn transport(mut self, transport: Transport) -> Self {
        self.transport = transport;
        self
    }

    pub fn source_on(mut self, cluster: &Cluster) -> Self {
        self.source = Some(cluster.create_database("source"));
        self
    }

    pub fn production_on(self, cluster: &Cluster) -> Self {
        self.production(cluster.create_database("production"))
    }

    pub fn dev_on(self, cluster: &Cluster) -> Self {
        self.dev(cluster.create_database("dev"))
    }

    /// Uses an empty database made by the caller, for example in another encoding.
    pub fn production(mut self, database: Database) -> Self {
        self.production = Some(database);
        self
    }

    /// As [`production`](Self::production), for DEV.
    pub fn dev(mut self, database: Database) -> Self {
        self.dev = Some(database);
        self
    }

    pub fn build(self) -> Warehouse {
        let source = self.source.unwrap_or_else(|| SHARED_SOURCE.create_database("source"));
        let production =
            self.production.unwrap_or_else(|| SHARED_PRODUCTION.create_database("production"));
        let dev = self.dev.unwrap_or_else(|| SHARED_DEV.create_database("dev"));

        if self.transport == Transport::Native {
            production.install_dsgate();
        }
        let source_reader = source.create_reader();
        let production_reader = production.create_reader();
        if self.transport == Transport::Native {
            production.execute(&format!("GRANT dsgate_reader TO {production_reader}"));
        }
        source.execute("CREATE SCHEMA crm");
        production.execute("CREATE SCHEMA stage");
        dev.execute("CREATE SCHEMA stage");
        dev.install_dsgate();
        dev.create_server("sqts_db_9", &production, &production_reader);
        dev.create_server("sqts_db_7", &source, &source_reader);
        dev.set_server_option("sqts_db_7", "stageFromDB", "9");
        Warehouse { dev, production, source, source_reader, production_reader }
    }
}

/// Fresh databases for one test. The source has an empty schema `crm`, the others `stage`.
///
/// DEV has dsgate, the server `sqts_db_9` for production, and `sqts_db_7` for the source, with
/// `stageFromDB 9`. On both, the superuser is mapped to that database's reader.
pub struct Warehouse {
    pub dev: Database,
    pub production: Database,
    pub source: Database,
    pub source_reader: Role,
    pub production_reader: Role,
}

impl Warehouse {
    pub fn builder() -> WarehouseBuilder {
        WarehouseBuilder::default()
    }

    pub fn new(transport: Transport) -> Self {
        Self::builder().transport(transport).build()
    }

    /// Runs `test` once for each transport, on fresh databases.
    pub fn for_each_transport(test: impl Fn(&Self, Transport)) {
        for transport in Transport::ALL {
            println!("transport {}", transport.name());
            test(&Self::new(transport), transport);
        }
    }

    /// The action that imports `crm.<table>` from connection 7 into `stage.<table>`.
    pub fn import(table: &str) -> Value {
        json!({
            "moduleClass": "DsModRemote",
            "sources": [{"connection": 7, "schema": "crm", "name": table}],
            "targets": [{"schema": "stage", "name": table}],
        })
    }

    /// Runs the same statements on production and on DEV.
    #[track_caller]
    pub fn execute_on_both(&self, sql: &str) {
        self.production.execute(sql);
        self.dev.execute(sql);
    }

    /// Creates `crm.<table>` on the source, and `stage.<table>` on production and DEV.
    #[track_caller]
    pub fn create_table(&self, table: &str, columns: &str) {
        self.source.execute(&format!("CREATE TABLE crm.{table} ({columns})"));
        self.execute_on_both(&format!("CREATE TABLE stage.{table} ({columns})"));
    }

    /// A DEV role in `dsgate_operator` that may use both servers and the schema `stage`, but has
    /// no privilege on any table.
    pub fn create_operator(&self) -> Role {
        let operator = self.dev.create_role("operator");
        self.dev.execute(&format!(
            "GRANT dsgate_operator TO {operator};
             GRANT USAGE ON SCHEMA stage TO {operator};
             GRANT USAGE ON FOREIGN SERVER sqts_db_7, sqts_db_9 TO {operator};
             CREATE USER MAPPING FOR {operator} SERVER sqts_db_7 OPTIONS ({});
             CREATE USER MAPPING FOR {operator} SERVER sqts_db_9 OPTIONS ({})",
            self.source_reader.mapping_options(),
            self.production_reader.mapping_options(),
        ));
        operator
    }
}

/// Production is stock PostgreSQL.
impl Default for Warehouse {
    fn default() -> Self {
        Self::builder().build()
    }
}
