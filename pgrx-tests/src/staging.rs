//! A warehouse fixed on one transport and one loader, with the three ways a staged load can end.

use std::ops::Deref;

use serde_json::{Value, json};

use crate::{Proxy, Session, SqlError, Transport, Warehouse, WarehouseBuilder, with_keys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loader {
    Heap,
    Planner,
}

impl Loader {
    pub const ALL: [Self; 2] = [Self::Heap, Self::Planner];

    /// As the answer's `loader` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Heap => "heap",
            Self::Planner => "planner",
        }
    }
}

/// Methods take the bare name of a table in the schema `stage`.
pub struct Staging {
    warehouse: Warehouse,
    pub transport: Transport,
    /// `None` leaves the choice to dsgate.
    pub loader: Option<Loader>,
}

impl Staging {
    /// The rows that [`create_large_table`](Self::create_large_table) gives production.
    pub const LARGE_ROWS: u64 = 20_000;
    /// About half of their bytes.
    pub const HALFWAY: usize = 2_500_000;

    pub fn new(builder: WarehouseBuilder, transport: Transport, loader: Option<Loader>) -> Self {
        println!("transport {transport:?}, loader {loader:?}");
        let warehouse = builder.transport(transport).build();
        warehouse.dev.execute(
            "CREATE EXTENSION amcheck;
             CREATE FUNCTION keep_row() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN RETURN NEW; END'",
        );
        Self { warehouse, transport, loader }
    }

    /// Runs `test` on fresh databases for each pair of transport and loader.
    pub fn for_each_path(test: impl Fn(&Self)) {
        Self::for_each_path_on(Warehouse::builder, test);
    }

    pub fn for_each_path_on(place: impl Fn() -> WarehouseBuilder, test: impl Fn(&Self)) {
        for transport in Transport::ALL {
            for loader in Loader::ALL {
                test(&Self::new(place(), transport, Some(loader)));
            }
        }
    }

    pub fn for_each_transport(test: impl Fn(&Self)) {
        Self::for_each_transport_on(Warehouse::builder, test);
    }

    pub fn for_each_transport_on(place: impl Fn() -> WarehouseBuilder, test: impl Fn(&Self)) {
        for transport in Transport::ALL {
            test(&Self::new(place(), transport, None));
        }
    }

    pub fn for_each_loader(test: impl Fn(&Self)) {
        for loader in Loader::ALL {
            test(&Self::new(Warehouse::builder(), Transport::Copy, Some(loader)));
        }
    }

    /// Creates a table everywhere, and fills it on production and DEV from two VALUES lists.
    #[track_caller]
    pub fn create_filled(&self, table: &str, columns: &str, production: &str, dev: &str) {
        let table = quoted(table);
        self.create_table(&table, columns);
        self.production.execute(&format!("INSERT INTO stage.{table} VALUES {production}"));
        self.dev.execute(&format!("INSERT INTO stage.{table} VALUES {dev}"));
    }

    /// A table `(id, note)` with two rows on production, and one other on DEV and on the source.
    #[track_caller]
    pub fn create_small_table(&self, table: &str) {
        self.create_filled(table, "id int, note text", "(1, 'new'), (2, 'new')", "(-1, 'old')");
        self.source.execute(&format!("INSERT INTO crm.{} VALUES (-2, 'source')", quoted(table)));
    }

    /// As [`create_small_table`](Self::create_small_table), but several batches long on production.
    #[track_caller]
    pub fn create_large_table(&self, table: &str) {
        self.create_small_table(table);
        self.production.execute(&format!(
            "INSERT INTO stage.{table}
             SELECT n, repeat(md5(n::text), 8) FROM generate_series(3, {}) n",
            Self::LARGE_ROWS
        ));
    }

    /// Sets an option of the server for production.
    #[track_caller]
    pub fn set_option(&self, option: &str, value: &str) {
        self.dev.set_server_option("sqts_db_9", option, value);
    }

    /// From now on, DEV reaches production through the returned proxy.
    pub fn insert_proxy(&self) -> Proxy {
        let proxy = Proxy::to(self.production.cluster.port());
        self.set_option("port", &proxy.port().to_string());
        proxy
    }

    /// The import of `table` with the keys of `extra`, once the target is set up for this loader.
    #[track_caller]
    pub fn action_with(&self, table: &str, extra: Value) -> Value {
        if self.loader == Some(Loader::Planner) {
            self.dev.execute(&format!(
                "CREATE OR REPLACE TRIGGER needs_the_planner BEFORE INSERT ON {}
                 FOR EACH ROW EXECUTE FUNCTION keep_row()",
                qualified(table)
            ));
        }
        with_keys(Warehouse::import(table), extra)
    }

    #[track_caller]
    pub fn action(&self, table: &str) -> Value {
        self.action_with(table, json!({}))
    }

    /// Loads `table` from production, and asserts that both then hold the same rows.
    #[track_caller]
    pub fn copy(&self, table: &str) -> Value {
        let answer = self.stage(table);
        self.assert_same_rows(table);
        answer
    }

    /// Loads `table`, and asserts that it came from production by this path.
    #[track_caller]
    pub fn stage(&self, table: &str) -> Value {
        self.stage_with(table, json!({}))
    }

    #[track_caller]
    pub fn stage_with(&self, table: &str, extra: Value) -> Value {
        let answer = self.dev.run(&self.action_with(table, extra));
        self.assert_staged(&answer);
        answer
    }

    /// Asserts that the load fails with a coded error and leaves the target as it was.
    #[track_caller]
    pub fn refuse(&self, table: &str) -> SqlError {
        self.refuse_with(table, json!({}))
    }

    #[track_caller]
    pub fn refuse_with(&self, table: &str, extra: Value) -> SqlError {
        self.refuse_in(&self.dev, table, extra)
    }

    #[track_caller]
    pub fn refuse_in(&self, caller: &Session, table: &str, extra: Value) -> SqlError {
        let before = self.dev.checksum(&qualified(table));
        let error = caller.run_error(&self.action_with(table, extra));
        error.assert_coded();
        assert_eq!(self.dev.checksum(&qualified(table)), before, "changed despite {error:#?}");
        error
    }

    /// Asserts that production does not serve, for `reason`, and leaves the target as it was.
    #[track_caller]
    pub fn decline(&self, table: &str, reason: &str) -> Value {
        let before = self.dev.checksum(&qualified(table));
        let answer = self.dev.run(&self.action_with(table, json!({"onFallback": "return"})));
        assert_eq!([&answer["route"], &answer["reason"]], ["original", reason], "{answer}");
        assert_eq!(self.dev.checksum(&qualified(table)), before, "changed despite {answer}");
        answer
    }

    /// Starts a load in DEV's own session, and calls `meanwhile` with that backend's process ID.
    pub fn run_while(&self, table: &str, meanwhile: impl FnOnce(u32)) -> Result<Value, SqlError> {
        let (action, caller) = (self.action(table), self.dev.backend_pid());
        std::thread::scope(|scope| {
            let run = scope.spawn(|| self.dev.try_run(&action));
            meanwhile(caller);
            run.join().unwrap()
        })
    }

    /// Asserts that a [small table](Self::create_small_table) still has its first row.
    #[track_caller]
    pub fn assert_untouched(&self, table: &str) {
        assert_eq!(self.dev.table(&qualified(table)), ["-1|old"]);
    }

    /// Asserts that the original import ran, for `reason`, and that only its row is there.
    #[track_caller]
    pub fn assert_fell_back(&self, table: &str, answer: &Value, reason: &str) {
        assert_eq!([&answer["route"], &answer["reason"]], ["original", reason], "{answer}");
        assert_eq!(self.dev.table(&qualified(table)), ["-2|source"]);
    }

    /// Waits until DEV has written some of a load's rows, in whichever file.
    #[track_caller]
    pub fn wait_for_written_rows(&self, size_before: u64) {
        crate::wait_until("rows are written", || self.dev_size() > size_before + 500_000);
    }

    /// The bytes of DEV's files.
    pub fn dev_size(&self) -> u64 {
        self.dev.connect().value("SELECT pg_database_size(current_database())").parse().unwrap()
    }

    #[track_caller]
    pub fn assert_staged(&self, answer: &Value) {
        assert_eq!(answer["route"], "stage", "{answer}");
        assert_eq!(answer["transport"], self.transport.name(), "{answer}");
        if let Some(loader) = self.loader {
            assert_eq!(answer["loader"], loader.name(), "{answer}");
        }
    }

    #[track_caller]
    pub fn assert_same_rows(&self, table: &str) {
        let table = qualified(table);
        assert_eq!(self.dev.checksum(&table), self.production.checksum(&table), "rows of {table}");
    }

    /// Has amcheck read the heap, its TOAST values, and each B-tree against the heap.
    #[track_caller]
    pub fn assert_sound(&self, table: &str) {
        let table = crate::literal(&qualified(table));
        let damage = self.dev.rows(&format!("SELECT * FROM verify_heapam({table}, false, true)"));
        assert_eq!(damage, [""; 0]);
        self.dev.execute(&format!(
            "SELECT bt_index_parent_check(indexrelid, heapallindexed => true)
             FROM pg_index JOIN pg_class ON oid = indexrelid
             WHERE indrelid = {table}::regclass
               AND relam = (SELECT oid FROM pg_am WHERE amname = 'btree')"
        ));
    }

    /// dsgate's sessions on production, as the FROM clause of a query there.
    pub fn sessions_on_production(&self) -> String {
        format!(
            "pg_stat_activity WHERE datname = '{}' AND application_name LIKE 'dsgate%'",
            self.production.name
        )
    }

    #[track_caller]
    pub fn wait_until_production_is_left(&self) {
        let sessions = self.sessions_on_production();
        self.production.wait_for(&format!("SELECT count(*) = 0 FROM {sessions}"));
    }
}

/// For a test that depends on neither the transport nor the loader.
impl Default for Staging {
    fn default() -> Self {
        Self::new(Warehouse::builder(), Transport::Copy, None)
    }
}

impl Deref for Staging {
    type Target = Warehouse;

    fn deref(&self) -> &Warehouse {
        &self.warehouse
    }
}

/// `name` as an SQL identifier.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn qualified(table: &str) -> String {
    format!("stage.{}", quoted(table))
}
