//! Actions far beyond real use are refused, and those just inside the limits are not.

use dsgate_tests::{Staging, Value, json, literal};

fn nested(levels: usize) -> Value {
    (0..levels).fold(json!(1), |inner, _| json!([inner]))
}

#[test]
fn each_limit_is_where_the_manual_says() {
    let staging = Staging::default();
    staging.create_small_table("item");
    let source = json!({"connection": 7, "schema": "crm", "name": "item"});
    let targets =
        |count| json!({"targets": vec![json!({"schema": "stage", "name": "item"}); count]});
    let code = |bytes| json!({"code": format!("SELECT 1 -- {}", "x".repeat(bytes))});
    let attributes = |levels| json!({"attributes": {"deep": nested(levels)}});

    for (inside, beyond) in [
        (code(1_000_000), code(1 << 20)),
        (attributes(30), attributes(31)),
        (json!({"sources": vec![&source; 1000]}), json!({"sources": vec![&source; 1001]})),
        (targets(1000), targets(1001)),
    ] {
        assert!(staging.dev.plan(&staging.action_with("item", inside))["route"].is_string());
        let error = staging.refuse_with("item", beyond);
        assert!(!error.assert_sqlstate("54000").hint.is_empty());
    }
}

#[test]
fn enormous_actions_are_refused_and_the_session_goes_on() {
    let staging = Staging::default();
    let deep = literal(&format!("{}{}", "[".repeat(5000), "]".repeat(5000)));
    let long = "jsonb_build_object('code', repeat('x', 50000000))";
    // A few bytes of jsonb print as a number of 131,072 digits.
    let expanding = "to_jsonb(array_fill(1e131071, ARRAY[100]))";

    for action in [&deep, long, expanding] {
        staging.dev.error(&format!("SELECT dsgate.run({action})")).assert_sqlstate("54000");
    }
}

#[test]
fn a_deeply_nested_filter_is_an_error_and_no_crash() {
    let staging = Staging::default();
    staging.create_small_table("item");
    let filter = format!("{}true{}", "(".repeat(200_000), ")".repeat(200_000));

    staging.refuse_with("item", json!({"stageWhere": filter}));
}
