//! Routines as original imports, through `dsgate.register_module`.

use dsgate_tests::{Value, Warehouse, json};

use crate::customers::{self, *};

/// A warehouse that falls back to the module `Custom`, a function with this result and SQL body.
fn warehouse_with_function(returns: &str, body: &str) -> Warehouse {
    let warehouse = customers::warehouse();
    empty_production(&warehouse);
    warehouse.dev.execute(&format!(
        "CREATE FUNCTION custom(action jsonb) RETURNS {returns} LANGUAGE sql AS $${body}$$;
         SELECT dsgate.register_module('Custom', 'custom(jsonb)', 1)"
    ));
    warehouse
}

fn custom() -> Value {
    import_with(json!({"moduleClass": "Custom"}))
}

#[test]
fn a_staged_import_does_not_call_its_module() {
    let warehouse = customers::warehouse();
    register_recorder(&warehouse, "Custom", Some(1));
    assert_staged(&warehouse.dev.run(&custom()));
    assert_eq!(warehouse.dev.count("calls"), 0);
}

#[test]
fn a_function_that_does_the_work_reports_its_row_count() {
    for count_type in ["integer", "bigint"] {
        let warehouse = warehouse_with_function(
            count_type,
            "INSERT INTO stage.customer VALUES (5, 'Own', 'work'); SELECT 41",
        );
        assert_eq!(warehouse.dev.run(&custom())["rows_processed"], 41);
        assert_eq!(loaded(&warehouse), ["5|Own|work", FORMER_ROWS[0]]);
    }
}

#[test]
fn a_jsonb_answer_comes_back() {
    let warehouse = warehouse_with_function(
        "jsonb",
        "SELECT jsonb_build_object('class', action -> 'moduleClass')",
    );
    let answer = warehouse.dev.run(&custom());
    assert_original(&answer, "table_empty");
    assert_eq!(answer["module_answer"], json!({"class": "Custom"}));
}

#[test]
fn returned_rows_are_loaded_by_name() {
    let warehouse =
        warehouse_with_function("TABLE (email text, id bigint)", "VALUES ('a', 1), ('b', 2)");
    assert_eq!(warehouse.dev.run(&custom())["rows_processed"], 2);
    assert_eq!(loaded(&warehouse), ["1|NULL|a", "2|NULL|b"]);
}

#[test]
fn returned_rows_follow_truncate_before() {
    let warehouse = warehouse_with_function("SETOF stage.customer", "VALUES (5, 'Set', 'of')");
    warehouse.dev.run(&import_with(
        json!({"moduleClass": "Custom", "attributes": {"Truncate Before": "N"}}),
    ));
    assert_eq!(loaded(&warehouse), ["5|Set|of", FORMER_ROWS[0]]);
}

#[test]
fn validate_loads_no_returned_row() {
    let warehouse = warehouse_with_function("SETOF stage.customer", "VALUES (5, 'Set', 'of')");
    let action = import_with(json!({"moduleClass": "Custom", "command": "Validate"}));
    assert_original(&warehouse.dev.run(&action), "validate");
    assert_eq!(loaded(&warehouse), FORMER_ROWS);
}

#[test]
fn a_modules_error_reaches_the_caller_and_undoes_its_work() {
    let warehouse = customers::warehouse();
    empty_production(&warehouse);
    warehouse.dev.execute(
        "CREATE PROCEDURE failing(jsonb) LANGUAGE plpgsql AS $$
         BEGIN
             DELETE FROM stage.customer;
             RAISE 'SAP is down' USING ERRCODE = '08006', DETAIL = 'RFC failed', HINT = 'Try later';
         END $$;
         SELECT dsgate.register_module('Custom', 'failing(jsonb)', 1)",
    );

    let error = warehouse.dev.run_error(&custom());

    error.assert_sqlstate("08006");
    assert_eq!(
        [error.message, error.detail, error.hint],
        ["SAP is down", "RFC failed", "Try later"]
    );
    assert_eq!(loaded(&warehouse), FORMER_ROWS);
}

#[test]
fn a_module_runs_as_the_caller_who_cannot_register_one() {
    let warehouse = customers::warehouse();
    register_recorder(&warehouse, "Custom", None);
    let operator = warehouse.create_operator();
    let session = warehouse.dev.connect_as(&operator);
    session.run_error(&custom()).assert_sqlstate("42501");

    warehouse.dev.execute(&format!("GRANT INSERT ON calls TO {operator}"));
    session.run(&custom());

    assert_eq!(warehouse.dev.value("SELECT caller FROM calls"), operator.name);
    session
        .error("SELECT dsgate.register_module('Mine', 'record_call(jsonb)')")
        .assert_sqlstate("42501");
}

#[test]
fn registering_again_replaces_a_module() {
    let warehouse = warehouse_with_function("int", "SELECT 1");
    register_recorder(&warehouse, "Custom", None);
    assert_original(&warehouse.dev.run(&custom()), "no_source_object_type");
    assert_eq!(warehouse.dev.count("calls"), 1);
}

#[test]
fn a_replaced_built_in_module_keeps_its_object_type() {
    let warehouse = customers::warehouse();
    empty_production(&warehouse);
    register_recorder(&warehouse, "DsModRemote", None);

    assert_original(&warehouse.dev.run(&import()), "table_empty");

    assert_eq!(recorded_actions(&warehouse), [import()]);
    assert_eq!(loaded(&warehouse), FORMER_ROWS);
}

#[test]
fn a_web_service_import_from_a_database_needs_a_routine_to_fall_back_on() {
    let warehouse = customers::warehouse();
    empty_production(&warehouse);
    let action = import_with(json!({"moduleClass": "DsModWebServiceClient"}));
    assert_original(&warehouse.dev.plan(&action), "table_empty");
    warehouse.dev.run_error(&action).assert_coded().assert_mentions("register_module");
}

#[test]
fn a_routine_of_another_signature_is_refused() {
    let warehouse = Warehouse::default();
    warehouse
        .dev
        .execute("CREATE FUNCTION unnamed(jsonb) RETURNS SETOF int LANGUAGE sql AS 'SELECT 1'");
    for routine in ["lower(text)", "now()", "unnamed(jsonb)"] {
        let error =
            warehouse.dev.error(&format!("SELECT dsgate.register_module('Custom', '{routine}')"));
        error.assert_coded().assert_mentions("jsonb");
    }
}

#[test]
fn the_routine_is_found_on_any_search_path_and_missed_once_dropped() {
    let warehouse = warehouse_with_function("int", "SELECT 41");
    warehouse.dev.execute("SET search_path = ''");
    assert_eq!(warehouse.dev.run(&custom())["rows_processed"], 41);

    warehouse.dev.execute("DROP FUNCTION public.custom");
    warehouse.dev.run_error(&custom()).assert_sqlstate("42").assert_mentions("custom");
}
