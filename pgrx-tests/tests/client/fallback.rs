//! Production cannot serve: the original import runs, or what `onFallback` and `error_on` say.

use dsgate_tests::{Cluster, Warehouse, json};

use crate::customers::{self, *};

#[test]
fn a_dummy_connection_falls_back() {
    let warehouse = customers::warehouse();
    warehouse
        .dev
        .execute("CREATE SERVER sqts_db_0 FOREIGN DATA WRAPPER dsgate OPTIONS (driver 'dummy')");
    warehouse.dev.set_server_option("sqts_db_7", "stageFromDB", "0");
    assert_imports_from_source(&warehouse, "dummy_connection");
}

#[test]
fn a_production_that_is_down_falls_back() {
    let cluster = Cluster::private();
    let warehouse = Warehouse::builder().production_on(&cluster).build();
    customers::create(&warehouse, "customer");
    cluster.stop();
    assert_imports_from_source(&warehouse, "connection_failed");
}

#[test]
fn a_refused_sign_in_falls_back() {
    let warehouse = customers::warehouse();
    warehouse
        .production
        .execute(&format!("ALTER ROLE {} PASSWORD 'changed'", warehouse.production_reader));
    assert_imports_from_source(&warehouse, "connection_failed");
}

#[test]
fn a_missing_table_or_schema_falls_back() {
    customers::for_each_transport(|warehouse, _| {
        for removal in ["DROP TABLE stage.customer", "DROP SCHEMA stage"] {
            warehouse.production.execute(removal);
            assert_imports_from_source(warehouse, "table_missing");
        }
    });
}

#[test]
fn an_empty_table_falls_back() {
    customers::for_each_transport(|warehouse, _| {
        // Dead rows leave the table with pages and with statistics that count two rows.
        warehouse.production.execute("ANALYZE stage.customer; DELETE FROM stage.customer");
        assert_imports_from_source(warehouse, "table_empty");
    });
}

#[test]
fn an_unreadable_table_falls_back() {
    customers::for_each_transport(|warehouse, _| {
        let reader = &warehouse.production_reader;
        warehouse.production.execute(&format!("REVOKE SELECT ON stage.customer FROM {reader}"));
        assert_imports_from_source(warehouse, "permission_denied");
    });
}

#[test]
fn a_copy_that_fails_midway_is_rolled_back_before_the_original_runs() {
    Warehouse::for_each_transport(|warehouse, _| {
        customers::create(warehouse, "vv_kunde");
        warehouse.production.execute(
            "DROP TABLE stage.vv_kunde;
             CREATE VIEW stage.vv_kunde AS
                 SELECT n AS id, (1 / (50000 - n))::text AS name, repeat('x', 100) AS email
                 FROM generate_series(1, 50000) n",
        );
        let action = Warehouse::import("vv_kunde");
        assert_staged(&warehouse.dev.plan(&action));

        assert_original(&warehouse.dev.run(&action), "copy_failed");

        assert_eq!(
            warehouse.dev.table("stage.vv_kunde"),
            [&SOURCE_ROWS[..], &FORMER_ROWS].concat()
        );
    });
}

#[test]
fn the_original_action_is_passed_on_unchanged() {
    let warehouse = customers::warehouse();
    empty_production(&warehouse);
    register_recorder(&warehouse, "DsModSAP", Some(10));
    let action = json!({
        "module_class": "DsModSAP",
        "CODE": "KNA1",
        "attributes": {"Package Size": "500"},
        "sources": [{"connection": "SQTS_DB_7", "name": "KNA1"}],
        "targets": [{"schema": "STAGE", "name": "CUSTOMER"}],
    });

    let answer = warehouse.dev.run(&action);

    assert_original(&answer, "table_empty");
    assert_eq!(answer["action"], action);
    assert_eq!(recorded_actions(&warehouse), [action]);
}

#[test]
fn on_fallback_return_loads_nothing() {
    let warehouse = customers::warehouse();
    empty_production(&warehouse);

    let answer = warehouse.dev.run(&import_with(json!({"onFallback": "return"})));

    assert_original(&answer, "table_empty");
    assert_eq!(answer["on_fallback"], "return");
    assert_eq!(loaded(&warehouse), FORMER_ROWS);
}

#[test]
fn on_fallback_error_raises_in_run_but_not_in_plan() {
    let warehouse = customers::warehouse();
    empty_production(&warehouse);
    let action = import_with(json!({"onFallback": "error"}));

    let plan = warehouse.dev.plan(&action);
    assert_original(&plan, "table_empty");
    assert_eq!(plan["on_fallback"], "error");

    warehouse.dev.run_error(&action).assert_coded().assert_mentions("table_empty");
    assert_eq!(loaded(&warehouse), FORMER_ROWS);
}

#[test]
fn on_fallback_also_covers_an_import_that_is_not_configured() {
    let warehouse = customers::warehouse();
    warehouse.dev.execute("ALTER SERVER sqts_db_7 OPTIONS (DROP stageFromDB)");

    assert_original(
        &warehouse.dev.run(&import_with(json!({"onFallback": "return"}))),
        "not_configured",
    );
    warehouse
        .dev
        .run_error(&import_with(json!({"onFallback": "error"})))
        .assert_mentions("not_configured");
    assert_eq!(loaded(&warehouse), FORMER_ROWS);
}

#[test]
fn on_fallback_affects_neither_staging_nor_validate_nor_other_modules() {
    let warehouse = customers::warehouse();
    register_recorder(&warehouse, "Recorder", None);
    for choice in ["return", "error"] {
        assert_staged(&warehouse.dev.run(&import_with(json!({"onFallback": choice}))));
        let other_module = import_with(json!({"onFallback": choice, "moduleClass": "Recorder"}));
        assert_original(&warehouse.dev.run(&other_module), "no_source_object_type");
        let validate = import_with(json!({"onFallback": choice, "command": "Validate"}));
        assert_original(&warehouse.dev.run(&validate), "validate");
    }
    assert_eq!(warehouse.dev.count("calls"), 2);
}

#[test]
fn error_on_raises_for_the_listed_reasons_only() {
    let warehouse = customers::warehouse();
    warehouse.dev.set_server_option("sqts_db_7", "error_on", "connection_failed, table_missing");
    empty_production(&warehouse);
    assert_imports_from_source(&warehouse, "table_empty");

    warehouse.production.execute("DROP TABLE stage.customer");
    warehouse.dev.execute("TRUNCATE stage.customer");
    let plan = warehouse.dev.plan(&import());
    assert_original(&plan, "table_missing");
    assert_eq!(plan["on_fallback"], "error");
    for action in [import(), import_with(json!({"onFallback": "return"}))] {
        warehouse.dev.run_error(&action).assert_coded().assert_mentions("table_missing");
    }
    assert_eq!(warehouse.dev.count("stage.customer"), 0);
}

#[test]
fn a_violated_constraint_is_an_error_and_starts_no_import() {
    customers::for_each_transport(|warehouse, _| {
        warehouse
            .dev
            .execute("ALTER TABLE stage.customer ADD CHECK (email <> 'bob@production.example')");
        warehouse.dev.run_error(&import()).assert_sqlstate("23514");
        assert_eq!(loaded(warehouse), FORMER_ROWS);
    });
}
