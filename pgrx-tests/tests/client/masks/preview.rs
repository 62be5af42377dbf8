//! `dsgate.preview`.

use dsgate_tests::{Transport, Value, Warehouse, json, literal};

use super::{add_rules, close_gate, fill, masked_import};

fn preview(action: &Value, more: &str) -> String {
    format!("SELECT * FROM dsgate.preview({}{more})", literal(&action.to_string()))
}

#[test]
fn it_shows_what_a_run_stores_and_neither_writes_nor_waits() {
    let warehouse = Warehouse::new(Transport::Native);
    let dev = &warehouse.dev;
    let rows =
        "SELECT i, i || '@corp.test', 12345678901234567890.125 FROM generate_series(1, 20000) i";
    fill(&warehouse, "t", "id int, email text, amount numeric(30,3)", rows);
    add_rules(dev, "t", &[("email", "email")]);
    dev.run(&masked_import("t"));
    let stored = dev.rows("SELECT to_jsonb(t) FROM stage.t t ORDER BY id LIMIT 10");

    let reader = dev.connect();
    reader.execute("BEGIN; LOCK stage.t IN SHARE MODE");
    let look = || {
        dev.execute("BEGIN READ ONLY; SET LOCAL lock_timeout = '5s'");
        assert_eq!(dev.rows(&preview(&masked_import("t"), "")), stored);
        assert_eq!(dev.rows(&preview(&masked_import("t"), ", 10000")).len(), 10000);
        dev.execute("COMMIT");
    };
    look();
    close_gate(&warehouse);
    look();
    assert_eq!(dev.count("dsgate.runs"), 1);
    dev.error(&preview(&masked_import("t"), ", -1")).assert_sqlstate("22023");
    dev.connect_as(&warehouse.create_operator())
        .error(&preview(&masked_import("t"), ""))
        .assert_sqlstate("42501");
}

#[test]
fn a_routine_is_previewed_only_if_it_returns_its_rows() {
    let warehouse = Warehouse::default();
    let dev = &warehouse.dev;
    dev.execute(
        "CREATE TABLE stage.t (id int);
         CREATE FUNCTION gives(jsonb) RETURNS SETOF stage.t LANGUAGE sql AS 'SELECT generate_series(1, 100000)';
         CREATE PROCEDURE writes(jsonb) LANGUAGE sql AS 'INSERT INTO stage.t VALUES (1)';
         SELECT dsgate.register_module('Gives', 'gives(jsonb)'), dsgate.register_module('Writes', 'writes(jsonb)')",
    );
    let action = |class| json!({"moduleClass": class, "targets": [{"name": "stage.t"}]});
    assert_eq!(dev.rows(&preview(&action("Gives"), ", 1")), [r#"{"id": 1}"#]);
    dev.error(&preview(&action("Writes"), "")).assert_sqlstate("0A000");
    assert_eq!(dev.count("stage.t"), 0);
    assert!(dev.take_notices().iter().all(|notice| notice.severity == "NOTICE"));
}
