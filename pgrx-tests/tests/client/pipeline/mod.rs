//! Routers, transforms, load filters and mappings.

mod filters;
mod mappings;
mod masking;
mod rules;
mod transforms;
mod typing;

use dsgate_tests::{Value, Warehouse, json, literal};

use crate::customers;

/// The customers, on a gate that falls back.
pub fn importing() -> Warehouse {
    let warehouse = customers::warehouse();
    customers::empty_production(&warehouse);
    warehouse
}

fn add_filter(warehouse: &Warehouse, name: &str, table: &str, arguments: &str) {
    warehouse
        .dev
        .execute(&format!("SELECT dsgate.add_load_filter('{name}', '{table}', {arguments})"));
}

fn add_transform(warehouse: &Warehouse, name: &str, table: &str, columns: Value, arguments: &str) {
    let columns = literal(&columns.to_string());
    warehouse.dev.execute(&format!(
        "SELECT dsgate.add_transform('{name}', '{table}', {columns}, {arguments})"
    ));
}

/// A function `note(jsonb)`, which writes its argument into the table `notes`.
fn create_notebook(warehouse: &Warehouse) {
    warehouse.dev.execute(
        "CREATE TABLE notes (number serial, note jsonb);
         CREATE FUNCTION note(jsonb) RETURNS void LANGUAGE sql AS 'INSERT INTO notes (note) VALUES ($1)'",
    );
}

fn notes(warehouse: &Warehouse, items: &str) -> Vec<String> {
    warehouse.dev.rows(&format!("SELECT {items} FROM notes ORDER BY number"))
}

/// The customers' import with one transform.
fn transformed(point: &str, columns: Value) -> Value {
    customers::import_with(json!({"transforms": [{"point": point, "columns": columns}]}))
}
