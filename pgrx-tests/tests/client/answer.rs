//! What `plan` and `run` return and log.

use dsgate_tests::{Value, json};

use crate::customers::{self, *};

fn outcomes(answer: &Value) -> Vec<bool> {
    let checks = answer["checks"].as_array().unwrap();
    assert!(checks.iter().all(|check| check["check"].is_string()), "{answer:#}");
    checks.iter().map(|check| check["ok"].as_bool().unwrap()).collect()
}

#[test]
fn plan_changes_nothing_and_works_in_a_read_only_transaction() {
    customers::for_each_transport(|warehouse, transport| {
        warehouse.dev.execute("BEGIN READ ONLY");
        let plan = warehouse.dev.plan(&import());
        assert_eq!(warehouse.dev.value("SELECT pg_current_xact_id_if_assigned()"), "NULL");
        warehouse.dev.execute("COMMIT");

        assert_staged(&plan);
        assert_eq!(plan["transport"], transport.name());
        assert_eq!(plan["anonymized_columns"], json!([]));
        assert_eq!(loaded(warehouse), FORMER_ROWS);
    });
}

#[test]
fn plan_calls_no_module_and_logs_nothing() {
    let warehouse = customers::warehouse();
    empty_production(&warehouse);
    register_recorder(&warehouse, "Recorder", Some(1));
    warehouse.dev.take_notices();

    assert_original(
        &warehouse.dev.plan(&import_with(json!({"moduleClass": "Recorder"}))),
        "table_empty",
    );

    assert_eq!(warehouse.dev.count("calls"), 0);
    assert_eq!(warehouse.dev.take_notices().len(), 0);
}

#[test]
fn run_answers_as_plan_does_and_adds_its_own_keys() {
    let warehouse = customers::warehouse();
    let plan = warehouse.dev.plan(&import());
    let run = warehouse.dev.run(&import());

    for key in [
        "route",
        "reason",
        "message",
        "checks",
        "action",
        "truncate_before",
        "anonymized_columns",
        "transport",
    ] {
        assert!(!plan[key].is_null(), "{key} is missing from {plan:#}");
        assert_eq!(run[key], plan[key], "{key}");
    }
    for key in ["rows_processed", "duration_ms", "run_id", "loader"] {
        assert!(plan[key].is_null(), "{key} is in {plan:#}");
        assert!(!run[key].is_null(), "{key} is missing from {run:#}");
    }
    assert!(run["duration_ms"].is_number());
    assert_ne!(warehouse.dev.run(&import())["run_id"], run["run_id"]);
}

#[test]
fn checks_end_at_the_first_that_fails() {
    let warehouse = customers::warehouse();
    let passed = outcomes(&warehouse.dev.plan(&import()));
    assert!(passed.len() >= 7 && passed.iter().all(|ok| *ok), "{passed:?}");

    empty_production(&warehouse);
    let mut stopped = outcomes(&warehouse.dev.plan(&import()));
    assert!(stopped.len() < passed.len());
    assert_eq!(stopped.pop(), Some(false));
    assert!(stopped.iter().all(|ok| *ok));
}

#[test]
fn run_logs_that_stage_from_db_will_be_used() {
    let warehouse = customers::warehouse();
    warehouse.dev.take_notices();

    let answer = warehouse.dev.run(&import());

    assert_eq!(answer["message"], "stageFromDB 9 will be used");
    let notices = warehouse.dev.take_notices();
    assert_eq!(notices.len(), 1, "{notices:?}");
    assert_eq!(notices[0].severity, "NOTICE");
    assert_eq!(answer["message"], notices[0].message);
}

#[test]
fn a_configured_gate_that_falls_back_warns_and_an_inactive_one_does_not() {
    let warehouse = customers::warehouse();
    let assert_logged_as = |severity: &str, word: &str| {
        warehouse.dev.take_notices();
        let answer = warehouse.dev.run(&import());
        let notices = warehouse.dev.take_notices();
        assert_eq!(notices.len(), 1, "{notices:?}");
        assert_eq!(notices[0].severity, severity);
        assert_eq!(answer["message"], notices[0].message);
        assert!(notices[0].message.contains(word), "{notices:?}");
    };

    warehouse.production.execute("ALTER TABLE stage.customer ADD phone text");
    assert_logged_as("WARNING", "stageFromDB 9");
    empty_production(&warehouse);
    assert_logged_as("WARNING", "empty");
    warehouse.dev.execute("ALTER SERVER sqts_db_7 OPTIONS (DROP stageFromDB)");
    assert_logged_as("NOTICE", "stageFromDB");
}
