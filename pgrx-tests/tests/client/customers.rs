//! The example that the gate's tests share: a customer table whose rows show where they came from.

use dsgate_tests::{Transport, Value, Warehouse, json, with_keys};

pub const COLUMNS: &str = "id int, name text, email text";
pub const SOURCE_ROWS: [&str; 3] =
    ["1|Ada|ada@source.example", "2|Bob|bob@source.example", "3|Cy|cy@source.example"];
pub const PRODUCTION_ROWS: [&str; 2] =
    ["1|Ada|ada@production.example", "2|Bob|bob@production.example"];
pub const FORMER_ROWS: [&str; 1] = ["9|Old|old@dev.example"];

/// A warehouse whose production is stock PostgreSQL, with the customers in place.
pub fn warehouse() -> Warehouse {
    let warehouse = Warehouse::default();
    create(&warehouse, "customer");
    warehouse
}

pub fn for_each_transport(test: impl Fn(&Warehouse, Transport)) {
    Warehouse::for_each_transport(|warehouse, transport| {
        create(warehouse, "customer");
        test(warehouse, transport);
    });
}

/// Creates and fills the table in all three databases.
pub fn create(warehouse: &Warehouse, table: &str) {
    warehouse.create_table(table, COLUMNS);
    warehouse.source.execute(&insert(&format!("crm.{table}"), &SOURCE_ROWS));
    warehouse.production.execute(&insert(&format!("stage.{table}"), &PRODUCTION_ROWS));
    warehouse.dev.execute(&insert(&format!("stage.{table}"), &FORMER_ROWS));
}

fn insert(table: &str, rows: &[&str]) -> String {
    let tuples: Vec<String> =
        rows.iter().map(|row| format!("('{}')", row.replace('|', "', '"))).collect();
    format!("INSERT INTO {table} VALUES {}", tuples.join(", "))
}

/// The action that imports the customers.
pub fn import() -> Value {
    Warehouse::import("customer")
}

/// [`import`] with further or other keys.
pub fn import_with(keys: Value) -> Value {
    with_keys(import(), keys)
}

/// [`import`] from another connection.
pub fn import_from(connection: Value) -> Value {
    import_with(
        json!({"sources": [{"connection": connection, "schema": "crm", "name": "customer"}]}),
    )
}

/// The rows of DEV's `stage.customer`.
pub fn loaded(warehouse: &Warehouse) -> Vec<String> {
    warehouse.dev.table("stage.customer")
}

/// Makes the gate fall back with `table_empty`.
pub fn empty_production(warehouse: &Warehouse) {
    warehouse.production.execute("TRUNCATE stage.customer");
}

/// Registers a module that only records the actions it gets, in the table `calls`.
pub fn register_recorder(warehouse: &Warehouse, class: &str, object_type: Option<i32>) {
    let object_type = object_type.map_or("NULL".to_owned(), |id| id.to_string());
    warehouse.dev.execute(&format!(
        "CREATE TABLE IF NOT EXISTS public.calls (action jsonb, caller text DEFAULT current_user);
         CREATE OR REPLACE PROCEDURE public.record_call(action jsonb) LANGUAGE sql
             AS 'INSERT INTO public.calls VALUES (action)';
         SELECT dsgate.register_module('{class}', 'public.record_call(jsonb)', {object_type})"
    ));
}

pub fn recorded_actions(warehouse: &Warehouse) -> Vec<Value> {
    let actions = warehouse.dev.rows("SELECT action FROM calls");
    actions.iter().map(|action| action.parse().unwrap()).collect()
}

#[track_caller]
pub fn assert_staged(answer: &Value) {
    assert!(answer["route"] == "stage" && answer["reason"] == "stage_from_db", "{answer:#}");
}

#[track_caller]
pub fn assert_original(answer: &Value, reason: &str) {
    assert!(
        answer["route"] == "original" && answer["reason"] == reason,
        "not {reason}: {answer:#}"
    );
}

/// `plan` and `run` both give `reason`, and the rows then come from the source.
#[track_caller]
pub fn assert_imports_from_source(warehouse: &Warehouse, reason: &str) -> Value {
    assert_original(&warehouse.dev.plan(&import()), reason);
    let answer = warehouse.dev.run(&import());
    assert_original(&answer, reason);
    assert_eq!(answer["on_fallback"], "run");
    assert_eq!(answer["rows_processed"], SOURCE_ROWS.len());
    assert_eq!(
        warehouse.dev.rows("SELECT id, name, email FROM stage.customer ORDER BY id"),
        SOURCE_ROWS
    );
    answer
}

/// Its source has no stageFromDB, so every import is the original one.
pub fn ungated_warehouse() -> Warehouse {
    let warehouse = warehouse();
    warehouse.dev.execute("ALTER SERVER sqts_db_7 OPTIONS (DROP stageFromDB)");
    warehouse
}
