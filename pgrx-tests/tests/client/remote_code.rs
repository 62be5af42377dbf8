//! DsModRemote's code: loops, what Validate says of it, and how it is read.

use dsgate_tests::{Value, json};

use crate::customers::{self, *};

fn looping(query: &str, code: &str) -> Value {
    import_with(json!({"code": code, "attributes": {"Loop Query": query}}))
}

#[test]
fn a_loop_empties_the_target_once_and_runs_for_each_row() {
    let warehouse = ungated_warehouse();
    let action = looping(
        "SELECT id AS key, name || '''s' AS \"Whose\", NULL AS nothing FROM crm.customer WHERE id > 1",
        "SELECT id, '${whose}' AS name, ${nothing} AS email FROM crm.customer WHERE id = ${key}",
    );
    let answer = warehouse.dev.run(&action);
    assert_eq!(
        (&answer["rows_processed"], &answer["module_answer"]["rounds"]),
        (&json!(2), &json!(2))
    );
    assert_eq!(loaded(&warehouse), ["2|Bob's|NULL", "3|Cy's|NULL"]);

    assert_eq!(
        warehouse.dev.run(&looping("SELECT 1 AS key WHERE false", "SELECT ${key} AS id"))["rows_processed"],
        0
    );
    assert!(loaded(&warehouse).is_empty());
}

#[test]
fn a_loop_may_run_here_append_and_name_the_sources_tables() {
    let warehouse = ungated_warehouse();
    warehouse.source.execute("CREATE TABLE crm.c_9 AS SELECT 90 AS id");
    let attributes = json!({"Loop Query": "SELECT id FROM stage.customer", "Loop Connection": "target", "Truncate Before": "N"});
    let sources = json!([{"connection": 7, "schema": "crm", "name": "c_${id}"}]);
    warehouse.dev.run(&import_with(json!({"attributes": attributes, "sources": sources})));
    assert_eq!(warehouse.dev.rows("SELECT id FROM stage.customer ORDER BY 1"), ["9", "90"]);
}

#[test]
fn a_failed_round_undoes_the_whole_loop() {
    let warehouse = ungated_warehouse();
    let failing = looping("SELECT generate_series(1, 3) AS n", "SELECT 6 / (${n} - 2) AS id");
    warehouse.dev.run_error(&failing).assert_sqlstate("22012").assert_mentions("round 2 of 3");
    warehouse
        .dev
        .run_error(&looping("SELECT 1 AS n", "SELECT ${m} AS id"))
        .assert_sqlstate("42P02");
    warehouse
        .dev
        .run_error(&looping("SELECT 1 AS n, 2 AS n", "SELECT ${n} AS id"))
        .assert_sqlstate("42701");
    warehouse
        .dev
        .run_error(&looping("SELECT generate_series(1, 1e7::int) AS n", "SELECT 1 AS id"))
        .assert_sqlstate("54000");
    assert_eq!(loaded(&warehouse), FORMER_ROWS);
}

#[test]
fn every_round_is_masked() {
    let warehouse = ungated_warehouse();
    warehouse.dev.execute(
        "CREATE SCHEMA dws_konfig;
         CREATE TABLE dws_konfig.vv_anonymisierung (schema_name, tabellen_name, spalten_name, ausdruck)
             AS VALUES ('stage', 'customer', 'name', $$'masked'$$)",
    );
    let mut action = looping("SELECT name FROM crm.customer", "SELECT ${name} AS name");
    action["doAnonymize"] = json!("Y");
    warehouse.dev.run(&action);
    assert_eq!(warehouse.dev.rows("SELECT name FROM stage.customer"), ["masked"; 3]);

    action["code"] = json!("SELECT ${name}::int AS id");
    let error = warehouse.dev.run_error(&action).text();
    assert!(!error.contains("Ada"), "{error}");
}

#[test]
fn validate_gives_the_position_as_written_and_the_sources_used() {
    let warehouse = customers::warehouse();
    let tables = "CREATE TABLE crm.hidden (id int); CREATE VIEW crm.vip AS TABLE crm.hidden";
    warehouse.source.execute(tables);
    warehouse
        .dev
        .execute(&format!("CREATE SCHEMA crm; CREATE TABLE crm.customer ({COLUMNS}); {tables}"));
    warehouse.dev.execute("SET search_path = crm; CREATE SERVER here FOREIGN DATA WRAPPER dsgate OPTIONS (driver 'local')");
    for (connection, server) in [(json!(7), "sqts_db_7"), (json!("here"), "here")] {
        let validate = |code: &str| {
            let mut action = import_from(connection.clone());
            (action["command"], action["code"]) = (json!("Validate"), json!(code));
            action["parameters"] = json!({"v": "a rather long value"});
            action
        };
        let answer = warehouse
            .dev
            .run(&validate("SELECT id, ${v} AS name FROM crm.customer JOIN vip USING (id)"));
        let source = |name, declared| json!({"connection": server, "schema": "crm", "name": name, "declared": declared});
        assert_eq!(
            answer["module_answer"]["sources"],
            json!([source("customer", true), source("vip", false)])
        );
        assert_eq!(answer["module_answer"]["columns"][0], json!({"name": "id", "type": "integer"}));

        for (code, sqlstate) in [
            ("SELECT ${v},\n  oops FROM crm.customer", "42703"),
            ("SELECT ${v},\n  FROM crm.customer", "42601"),
        ] {
            let error = warehouse.dev.run_error(&validate(code));
            error
                .assert_sqlstate(sqlstate)
                .assert_mentions("$.code, at character 16")
                .assert_mentions("Line 2, column 3");
        }
    }
    assert_eq!(loaded(&warehouse), FORMER_ROWS);
}

#[test]
fn a_list_of_one_tables_columns_is_split_like_the_table() {
    let warehouse = ungated_warehouse();
    warehouse.source.execute(&format!(
        "INSERT INTO crm.customer SELECT i, 'n' || i, repeat('x', 99) FROM generate_series(10, 9999) i;
         ALTER ROLE {} SET log_statement = 'all'",
        warehouse.source_reader
    ));
    warehouse.dev.set_server_option("sqts_db_7", "streams", "2");
    let rows = |code: &str| {
        warehouse.dev.run(&import_with(json!({"code": code})))["rows_processed"].clone()
    };
    assert_eq!(rows("SELECT id FROM crm.customer WHERE id > 9 ORDER BY id LIMIT 5"), 5);
    assert!(!warehouse.source.log().contains("ctid"));

    assert_eq!(
        rows("SELECT email AS name, ID FROM crm.customer WHERE id % 2 = 0 OR id = 1 -- some"),
        4997
    );
    assert!(warehouse.source.log().contains("ctid"));
    assert_eq!(
        warehouse.dev.value("SELECT count(DISTINCT id), min(name) FROM stage.customer"),
        "4997|ada@source.example"
    );
}

#[test]
fn a_source_that_is_being_reloaded_is_not_read_as_empty() {
    let warehouse = ungated_warehouse();
    let reloading = warehouse.source.connect();
    reloading
        .execute("BEGIN; TRUNCATE crm.customer; INSERT INTO crm.customer VALUES (4, 'New', 'new')");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            warehouse
                .dev
                .run(&import_with(json!({"code": "SELECT id + 0 AS id FROM crm.customer"})))
        });
        warehouse.source.wait_for("SELECT count(*) > 0 FROM pg_locks WHERE relation = 'crm.customer'::regclass AND NOT granted");
        reloading.execute("COMMIT");
    });
    assert_eq!(loaded(&warehouse), ["4|NULL|NULL"]);
}
