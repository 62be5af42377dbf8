//! The comparison of the target with production's copy, and the columns left out of it.

use dsgate_tests::{Value, Warehouse, json};

use crate::customers::{self, *};

fn differences(answer: &Value) -> Vec<Value> {
    let mut differences = answer["differences"].as_array().unwrap().clone();
    differences.sort_by_key(|difference| difference["column"].to_string());
    differences
}

#[test]
fn a_mismatch_lists_every_difference_and_falls_back() {
    let warehouse = customers::warehouse();
    warehouse.dev.execute("ALTER TABLE stage.customer ADD COLUMN phone text, ALTER id TYPE bigint");
    warehouse.production.execute("ALTER TABLE stage.customer ADD COLUMN born date");

    let answer = assert_imports_from_source(&warehouse, "structure_mismatch");

    assert_eq!(
        differences(&answer),
        [
            json!({"column": "born", "target_type": null, "production_type": "date"}),
            json!({"column": "id", "target_type": "bigint", "production_type": "integer"}),
            json!({"column": "phone", "target_type": "text", "production_type": null}),
        ]
    );
}

#[test]
fn type_modifiers_count() {
    let warehouse = Warehouse::default();
    let pairs = [
        ("character varying(10)", "character varying(20)"),
        ("character varying(20)", "character varying"),
        ("text", "character varying"),
        ("numeric(10,2)", "numeric"),
        ("numeric(10,2)", "numeric(10,3)"),
        ("timestamp(0) without time zone", "timestamp without time zone"),
        ("timestamp with time zone", "timestamp without time zone"),
        ("integer[]", "integer"),
    ];
    for (target, production) in pairs {
        warehouse.execute_on_both("DROP TABLE IF EXISTS stage.fact");
        warehouse.dev.execute(&format!("CREATE TABLE stage.fact (value {target})"));
        warehouse
            .production
            .execute(&format!("CREATE TABLE stage.fact AS SELECT NULL::{production} AS value"));

        let answer = warehouse.dev.plan(&Warehouse::import("fact"));

        assert_original(&answer, "structure_mismatch");
        let expected =
            json!({"column": "value", "target_type": target, "production_type": production});
        assert_eq!(differences(&answer), [expected]);
    }
}

#[test]
fn order_collation_and_nullability_do_not_count() {
    customers::for_each_transport(|warehouse, _| {
        warehouse.dev.execute(
            r#"DROP TABLE stage.customer;
               CREATE TABLE stage.customer (email text COLLATE "POSIX", name text NOT NULL, id int)"#,
        );
        assert_staged(&warehouse.dev.run(&import()));
        assert_eq!(
            warehouse.dev.rows("SELECT id, name, email FROM stage.customer ORDER BY id"),
            PRODUCTION_ROWS
        );
    });
}

#[test]
fn column_names_may_differ_in_case() {
    customers::for_each_transport(|warehouse, _| {
        warehouse.production.execute(r#"ALTER TABLE stage.customer RENAME email TO "EMAIL""#);
        assert_staged(&warehouse.dev.run(&import()));
        assert_eq!(loaded(warehouse), PRODUCTION_ROWS);
    });
}

#[test]
fn sqdv_columns_are_neither_compared_nor_selected_and_get_their_defaults() {
    customers::for_each_transport(|warehouse, _| {
        warehouse.production.execute(
            "ALTER TABLE stage.customer ADD sqdv_run int DEFAULT 1, ADD sqdv_only_there date",
        );
        warehouse.dev.execute(
            r#"ALTER TABLE stage.customer ADD sqdv_run text DEFAULT 'local', ADD "SQDV_ONLY_HERE" int"#,
        );

        let answer = warehouse.dev.run(&import());

        assert_staged(&answer);
        assert_eq!(
            answer["action"]["code"],
            r#"SELECT "id", "name", "email" FROM "stage"."customer""#
        );
        assert_eq!(loaded(warehouse), PRODUCTION_ROWS.map(|row| format!("{row}|local|NULL")));
    });
}

#[test]
fn the_underscore_of_sqdv_is_no_wildcard() {
    let warehouse = customers::warehouse();
    warehouse.dev.execute("ALTER TABLE stage.customer ADD sqdvx int");
    assert_original(&warehouse.dev.plan(&import()), "structure_mismatch");
}

#[test]
fn zeitstempel_is_ignored_in_sap_ce10058_only() {
    let warehouse = Warehouse::default();
    for (table, expected) in [("sap_ce10058", "1|local"), ("sap_ce10059", "1|production")] {
        warehouse.create_table(table, "id int, zeitstempel text DEFAULT 'local'");
        warehouse
            .production
            .execute(&format!("INSERT INTO stage.{table} VALUES (1, 'production')"));
        assert_staged(&warehouse.dev.run(&Warehouse::import(table)));
        assert_eq!(warehouse.dev.table(&format!("stage.{table}")), [expected]);
        warehouse.production.execute(&format!("ALTER TABLE stage.{table} DROP zeitstempel"));
    }
    assert_staged(&warehouse.dev.plan(&Warehouse::import("sap_ce10058")));
    assert_original(&warehouse.dev.plan(&Warehouse::import("sap_ce10059")), "structure_mismatch");
}

#[test]
fn users_can_extend_the_ignored_columns() {
    let warehouse = customers::warehouse();
    customers::create(&warehouse, "prospect");
    warehouse.dev.execute(
        "ALTER TABLE stage.customer ADD etl_batch int DEFAULT 7;
         ALTER TABLE stage.prospect ADD etl_batch int DEFAULT 7;
         INSERT INTO dsgate.ignored_columns (table_pattern, column_pattern) VALUES ('cust*', 'ETL_*')",
    );

    assert_staged(&warehouse.dev.run(&import()));
    assert_eq!(loaded(&warehouse), PRODUCTION_ROWS.map(|row| format!("{row}|7")));
    assert_original(&warehouse.dev.plan(&Warehouse::import("prospect")), "structure_mismatch");
}
