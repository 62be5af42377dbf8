//! Masks, the tools that find and prove them, and the ways in which a raw value could get through.

mod ready;

use dsgate_tests::{Database, Value, Warehouse, json, literal};

/// Writes rules for `stage.<table>` as a user would by hand, unchecked.
fn write_rules(dev: &Database, table: &str, rules: &[(&str, &str)]) {
    dev.execute(
        "CREATE SCHEMA IF NOT EXISTS dws_konfig;
         CREATE TABLE IF NOT EXISTS dws_konfig.vv_anonymisierung
             (schema_name text, tabellen_name text, spalten_name text, ausdruck text)",
    );
    for (column, expression) in rules {
        let values = [table, column, expression].map(literal).join(", ");
        dev.execute(&format!(
            "INSERT INTO dws_konfig.vv_anonymisierung VALUES ('stage', {values})"
        ));
    }
}

fn masked_import(table: &str) -> Value {
    let mut action = Warehouse::import(table);
    action["doAnonymize"] = json!("Y");
    action
}

/// Creates the table everywhere, and gives production and the source the same rows.
fn fill(warehouse: &Warehouse, table: &str, columns: &str, rows: &str) {
    warehouse.create_table(table, columns);
    warehouse.production.execute(&format!("INSERT INTO stage.{table} {rows}"));
    warehouse.source.execute(&format!("INSERT INTO crm.{table} {rows}"));
}

fn close_gate(warehouse: &Warehouse) {
    warehouse.dev.execute("ALTER SERVER sqts_db_7 OPTIONS (DROP stageFromDB)");
}
