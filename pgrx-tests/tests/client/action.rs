//! Reading the action: spellings that are accepted, and input that is refused.

use dsgate_tests::{SqlError, Value, Warehouse, json};

use crate::customers::{self, *};

/// `plan` and `run` refuse alike, with a SQLSTATE, the JSON path and a hint.
#[track_caller]
fn assert_refused(warehouse: &Warehouse, action: &Value, sqlstate: &str, path: &str) -> SqlError {
    let error = warehouse.dev.run_error(action);
    error.assert_sqlstate(sqlstate);
    assert!(error.message.contains(path), "{action} should name {path}: {error:#?}");
    assert!(!error.hint.is_empty(), "{action} has no hint: {error:#?}");
    assert_eq!(warehouse.dev.plan_error(action).text(), error.text());
    assert_eq!(loaded(warehouse), FORMER_ROWS);
    error
}

fn into(schema: &str, name: &str) -> Value {
    import_with(json!({"targets": [{"schema": schema, "name": name}]}))
}

#[test]
fn the_fully_spelt_action_runs() {
    let warehouse = customers::warehouse();
    let answer = warehouse.dev.run(&json!({
        "command": "Run",
        "moduleClass": "DsModRemote",
        "doAnonymize": "N",
        "code": "SELECT id, name, email FROM crm.customer",
        "attributes": {"Truncate Before": "Y"},
        "sources": [{"connection": 7, "objectTypeId": 1, "schema": "crm", "name": "customer"}],
        "targets": [{"objectTypeId": 1, "schema": "stage", "name": "customer"}],
    }));
    assert_staged(&answer);
    assert_eq!(loaded(&warehouse), PRODUCTION_ROWS);
}

#[test]
fn keys_ignore_case_and_underscores() {
    let warehouse = customers::warehouse();
    assert_staged(&warehouse.dev.plan(&json!({
        "MODULE_CLASS": "DsModRemote",
        "do_anonymize": "n",
        "source_object_type_id": 3,
        "Sources": [{"CONNECTION": 7, "object_type_id": 3, "Schema": "crm", "NAME": "customer"}],
        "TARGETS": [{"SCHEMA": "stage", "Name": "customer"}],
    })));
}

#[test]
fn an_unknown_key_is_refused_with_the_nearest_one() {
    let warehouse = customers::warehouse();
    let error = assert_refused(
        &warehouse,
        &import_with(json!({"doAnonymise": "Y"})),
        "22023",
        "$.doAnonymise",
    );
    assert!(error.hint.contains("doAnonymize"), "{error:?}");

    let action = import_with(json!({"targets": [{"shema": "stage", "name": "customer"}]}));
    let error = assert_refused(&warehouse, &action, "22023", "$.targets[0].shema");
    assert!(error.hint.contains("schema"), "{error:?}");
}

#[test]
fn two_spellings_of_one_key_are_refused() {
    let warehouse = customers::warehouse();
    let action = import_with(json!({"doAnonymize": "Y", "do_anonymize": "N"}));
    assert_refused(&warehouse, &action, "22023", "$.do");
}

#[test]
fn a_value_of_the_wrong_shape_is_refused_with_its_path() {
    let warehouse = customers::warehouse();
    let cases = [
        (json!({"command": "Walk"}), "$.command"),
        (json!({"moduleClass": 5}), "$.moduleClass"),
        (json!({"sourceObjectTypeId": "table"}), "$.sourceObjectTypeId"),
        (json!({"sourceObjectTypeId": 1e30}), "$.sourceObjectTypeId"),
        (json!({"doAnonymize": "maybe"}), "$.doAnonymize"),
        (json!({"callerMasks": []}), "$.callerMasks"),
        (json!({"code": ["SELECT 1"]}), "$.code"),
        (json!({"attributes": []}), "$.attributes"),
        (json!({"onFallback": "ignore"}), "$.onFallback"),
        (json!({"stageMode": "upsert"}), "$.stageMode"),
        (json!({"stageWhere": true}), "$.stageWhere"),
        (json!({"sources": {"connection": 7}}), "$.sources"),
        (json!({"sources": [{"connection": 7}, 7]}), "$.sources[1]"),
        (json!({"sources": [{"connection": [7]}]}), "$.sources[0].connection"),
        (json!({"targets": [{"schema": "stage", "name": 5}]}), "$.targets[0].name"),
        (json!({"targets": [{"schema": "stage"}]}), "$.targets[0]"),
    ];
    for (keys, path) in cases {
        assert_refused(&warehouse, &import_with(keys), "22023", path);
    }
}

#[test]
fn an_action_that_is_no_object_is_refused() {
    let warehouse = customers::warehouse();
    for action in [json!(null), json!(7), json!("Run"), json!([import()])] {
        assert_refused(&warehouse, &action, "22023", "$");
    }
    warehouse.dev.error("SELECT dsgate.run(NULL)").assert_sqlstate("22");
}

#[test]
fn unknown_connections_modules_and_targets_are_refused() {
    let warehouse = customers::warehouse();
    assert_refused(&warehouse, &import_from(json!(8)), "42704", "$.sources[0].connection")
        .assert_mentions("sqts_db_8");
    assert_refused(
        &warehouse,
        &import_with(json!({"moduleClass": "DsModNone"})),
        "42704",
        "$.moduleClass",
    )
    .assert_mentions("DsModNone");
    assert_refused(&warehouse, &into("stage", "nothing"), "42P01", "$.targets[0]")
        .assert_mentions("nothing");
    assert_refused(&warehouse, &into("nowhere", "customer"), "42P01", "$.targets[0]")
        .assert_mentions("nowhere");
}

#[test]
fn a_target_that_cannot_hold_rows_is_refused() {
    let warehouse = customers::warehouse();
    warehouse.dev.execute("CREATE SEQUENCE stage.counter");
    warehouse
        .dev
        .run_error(&into("stage", "counter"))
        .assert_sqlstate("42")
        .assert_mentions("counter");
}

#[test]
fn names_match_ignoring_case_on_every_side() {
    let warehouse = customers::warehouse();
    warehouse.production.execute(r#"ALTER TABLE stage.customer RENAME TO "Customer""#);
    let action = import_with(json!({
        "sources": [{"connection": 7, "schema": "CRM", "name": "CUSTOMER"}],
        "targets": [{"schema": "STAGE", "name": "CUSTOMER"}],
    }));
    assert_staged(&warehouse.dev.run(&action));
    assert_eq!(loaded(&warehouse), PRODUCTION_ROWS);

    warehouse.production.execute(r#"TRUNCATE stage."Customer""#);
    assert_original(&warehouse.dev.run(&action), "table_empty");
    assert_eq!(loaded(&warehouse), SOURCE_ROWS);
}

#[test]
fn an_exact_name_wins_and_two_inexact_ones_are_an_error() {
    let warehouse = customers::warehouse();
    customers::create(&warehouse, r#""Customer""#);
    warehouse.production.execute(r#"DELETE FROM stage."Customer" WHERE id = 2"#);

    warehouse
        .dev
        .run_error(&into("stage", "CUSTOMER"))
        .assert_sqlstate("42")
        .assert_mentions("CUSTOMER");

    assert_staged(&warehouse.dev.run(&into("stage", "Customer")));
    assert_eq!(warehouse.dev.table(r#"stage."Customer""#), PRODUCTION_ROWS[..1]);
    assert_eq!(loaded(&warehouse), FORMER_ROWS);
}

#[test]
fn no_odd_value_anywhere_causes_a_panic() {
    let warehouse = customers::warehouse();
    let odd_values = [
        json!(null),
        json!(""),
        json!(-1),
        json!(u64::MAX),
        json!("ä\"'.\\"),
        json!("x".repeat(300)),
        json!([[]]),
        json!({"": {}}),
    ];
    let action = import_with(json!({
        "command": "Run", "sourceObjectTypeId": 1, "doAnonymize": "N", "stageMode": "replace",
        "stageWhere": "true", "code": "TABLE crm.customer", "attributes": {"Truncate Before": "Y"},
    }));
    let mut places: Vec<String> =
        action.as_object().unwrap().keys().map(|key| format!("/{key}")).collect();
    places.extend(
        [
            "/sources/0",
            "/sources/0/connection",
            "/sources/0/name",
            "/targets/0/schema",
            "/targets/0/name",
            "/attributes/Truncate Before",
        ]
        .map(String::from),
    );

    for place in &places {
        for value in &odd_values {
            let mut odd = action.clone();
            *odd.pointer_mut(place).unwrap() = value.clone();
            println!("{place} = {value}");
            match warehouse.dev.try_run(&odd) {
                Ok(answer) => assert!(answer["route"].is_string(), "{answer:#}"),
                Err(error) => _ = error.assert_coded(),
            }
        }
    }
}
