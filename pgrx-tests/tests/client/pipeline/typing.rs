//! Rules and values as people type them: each means what they meant, or is refused.

use dsgate_tests::json;

use crate::customers::*;

#[test]
fn a_value_with_two_readings_is_refused() {
    let warehouse = ungated_warehouse();
    let with_rule = |kind: &str, expression| {
        let rule = json!({"target": "name", "type": kind, "expression": expression});
        import_with(json!({"transforms": [{"columns": [rule]}]}))
    };
    let since = "SELECT id FROM crm.customer WHERE current_date > {{since}}";
    for (action, cause) in [
        (import_with(json!({"code": since, "parameters": {"since": "01.02.2026"}})), "01.02.2026"),
        (with_rule("sql", json!("'03/04/2026'::date")), "03/04/2026"),
        (with_rule("valueMap", json!("Ada=A, Bob=B")), "only spaces"),
        (with_rule("math", json!("#{id} * 1,19")), "2 expressions"),
        (with_rule("const", json!(1_234_567_890.123_456_7)), "double quotes"),
    ] {
        warehouse.dev.run_error(&action).assert_mentions(cause);
    }

    let pasted = "'stage.customer', 'WHERE id = 1;'";
    warehouse.dev.execute(&format!("SELECT dsgate.add_load_filter('first', {pasted})"));
    warehouse.dev.run(&with_rule("left", json!(2.0)));
    assert_eq!(warehouse.dev.rows("SELECT name FROM stage.customer"), ["Ad"]);
}

#[test]
fn a_source_with_a_schema_alone_says_where_code_finds_its_tables() {
    let warehouse = ungated_warehouse();
    warehouse.source.execute("CREATE TABLE public.customer AS SELECT 99 AS id");
    let sources = json!([{"connection": 7, "schema": "CRM"}]);
    let action = import_with(json!({"code": "SELECT id FROM customer", "sources": sources}));
    assert_eq!(warehouse.dev.run(&action)["rows_processed"], 3);
}

#[test]
fn an_endless_template_is_an_error_and_not_a_crash() {
    let warehouse = ungated_warehouse();
    let chain = |links| {
        format!("'SELECT 1 {{% if 0 %}}' || repeat('{{% elif 0 %}}', {links}) || '{{% endif %}}'")
    };
    let columns = |links| {
        format!("SELECT * FROM dsgate.source_columns('7', source_query => {})", chain(links))
    };
    warehouse.dev.error(&columns(70_000)).assert_sqlstate("54000");
    assert_eq!(warehouse.dev.rows(&columns(1200)).len(), 1);
}
