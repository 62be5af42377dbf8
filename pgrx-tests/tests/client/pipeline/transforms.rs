use dsgate_tests::{Value, Warehouse, json};

use super::{add_transform, importing, transformed};
use crate::customers::{self, FORMER_ROWS, PRODUCTION_ROWS, import, import_with, loaded};

const POINTS: [&str; 2] = ["extract", "load"];

#[test]
fn every_column_type_gives_the_same_at_both_points() {
    let warehouse = Warehouse::default();
    warehouse.source.execute(
        "CREATE TABLE crm.t (id int, v text);
         INSERT INTO crm.t VALUES (1, ' ab c '), (2, 'ä€😀x'), (3, ''), (4, E' \\t'), (5, NULL)",
    );
    warehouse.dev.execute("CREATE TABLE stage.t (id int, v text)");
    let names = "CREATE TABLE public.names AS SELECT 1 AS id, 'one' AS v";
    warehouse.source.execute(names);
    warehouse.dev.execute(names);
    let cases: [(&str, Option<&str>, &str); 22] = [
        ("copy", None, " ab c |ä€😀x|| \t|NULL"),
        ("remove", None, "NULL|NULL|NULL|NULL|NULL"),
        ("const", Some("it's"), "it's|it's|it's|it's|it's"),
        ("trim", None, "ab c|ä€😀x|||NULL"),
        ("substr", Some("3"), " c |x|||NULL"),
        ("substr", Some("1,3"), "ab|€😀||\t|NULL"),
        ("left", Some("2"), " a|ä€|| \t|NULL"),
        ("bleft", Some("1"), " ||| |NULL"),
        ("bleft", Some("4"), " ab |ä|| \t|NULL"),
        ("bleft", Some("8"), " ab c |ä€|| \t|NULL"),
        ("isNull", None, " ab c |ä€😀x|| \t|"),
        ("isNull", Some("-"), " ab c |ä€😀x|| \t|-"),
        ("isEmpty", None, " ab c |ä€😀x|NULL| \t|NULL"),
        ("isEmpty", Some("-"), " ab c |ä€😀x|-| \t|-"),
        ("isBlank", Some("-"), " ab c |ä€😀x|-|-|-"),
        ("valueMap", Some(r#"" ab c "="a=b" ""=empty"#), "a=b|NULL|empty|NULL|NULL"),
        ("valueMap", Some("ä€😀x=1 *=0"), "0|1|0|0|0"),
        ("lookup", Some("SELECT v FROM names WHERE id = :ID"), "one|NULL|NULL|NULL|NULL"),
        ("math", Some("round(#{id} / 2, 1)"), "0.5|1.0|1.5|2.0|2.5"),
        ("variable", Some("source_schema_name"), "crm|crm|crm|crm|crm"),
        ("parameter", Some("p"), "'|'|'|'|'"),
        ("sql", Some("id || {{p}} -- why"), "1'|2'|3'|4'|5'"),
    ];
    for point in POINTS {
        for (column_type, expression, expected) in cases {
            let mut action = Warehouse::import("t");
            let column = json!({"target": "V", "type": column_type, "expression": expression});
            action["transforms"] = json!([{"point": point, "columns": [column]}]);
            action["parameters"] = json!({"p": "'"});
            let answer = warehouse.dev.run(&action);
            let values = warehouse.dev.rows("SELECT v FROM stage.t ORDER BY id");
            assert_eq!(values.join("|"), expected, "{point} {column}");
            let runs_on = if point == "extract" { "source" } else { "target" };
            assert_eq!(answer["pipeline"]["steps"][0]["runs_on"], runs_on);
            assert_eq!(answer["loader"], "heap");
        }
    }
}

#[test]
fn multiply_gives_a_row_for_each_of_its_own() {
    let warehouse = importing();
    let query = "SELECT n::text AS name, 'mail' || n AS email FROM generate_series(2, :id) n";
    let rule = |target| json!({"target": target, "type": "multiply", "expression": query});
    for point in POINTS {
        warehouse.dev.run(&transformed(point, json!([rule("name"), rule("email")])));
        assert_eq!(loaded(&warehouse), ["2|2|mail2", "3|2|mail2", "3|3|mail3"]);
    }

    // Far more than one batch out of one, into an INSERT that reads as they come.
    warehouse.dev.execute("CREATE TRIGGER t BEFORE INSERT ON stage.customer EXECUTE FUNCTION tsvector_update_trigger(); ALTER TABLE stage.customer DISABLE TRIGGER t");
    let many = json!([{"target": "id", "type": "multiply", "expression": "SELECT generate_series(1, 20000)"}]);
    assert_eq!(warehouse.dev.run(&transformed("load", many))["rows_processed"], 60_000);
    assert_eq!(warehouse.dev.value("SELECT count(*), max(id) FROM stage.customer"), "60000|20000");
}

#[test]
fn variables_hold_for_a_whole_run() {
    let warehouse = importing();
    warehouse
        .dev
        .execute("ALTER TABLE stage.customer ADD batch int8, ADD at timestamptz, ADD day date");
    let variable = |target, name| json!({"target": target, "type": "variable", "expression": name});
    let action = transformed(
        "extract",
        json!([
            variable("batch", "batch_id"),
            variable("at", "system_timestamp"),
            variable("day", "system_date")
        ]),
    );
    warehouse.dev.execute("SET DateStyle = German; SET TimeZone = 'Pacific/Kiritimati'");
    warehouse.dev.plan(&action);
    for batch in ["1", "2"] {
        warehouse.dev.run(&action);
        let values = "SELECT DISTINCT batch, at::date = day, now() - at BETWEEN '0' AND '10 min' FROM stage.customer";
        assert_eq!(warehouse.dev.value(values), format!("{batch}|t|t"));
    }
}

#[test]
fn each_matching_transform_emits_its_own_row() {
    customers::for_each_transport(|warehouse, _| {
        warehouse.dev.execute("CREATE TABLE stage.mail (customer int, address text)");
        for point in POINTS {
            let mail = json!([{"target": "customer", "source": "id"}, {"target": "address", "source": "email"}]);
            let answer = warehouse.dev.run(&import_with(json!({"transforms": [
                {"point": point, "columns": [{"source": "email", "type": "remove"}]},
                {"point": point, "columnPolicy": "specified", "targetTable": "mail", "columns": mail},
                {"point": point, "columnPolicy": "specified", "columns": [{"target": "id", "type": "math", "expression": "-#{id}"}]},
            ]})));
            customers::assert_original(&answer, "not_one_table_target");
            assert_eq!(answer["rows_by_table"], json!({"stage.customer": 6, "stage.mail": 3}));
            assert_eq!(answer["rows_processed"], 9);
            assert_eq!(loaded(warehouse)[2..4], ["-3|NULL|NULL", "1|Ada|NULL"]);
            assert_eq!(warehouse.dev.table("stage.mail")[0], "1|ada@source.example");
        }
    });
}

#[test]
fn a_load_transform_sees_what_the_extract_transform_gave() {
    let warehouse = importing();
    let first = json!([{"target": "label", "source": "n", "type": "left", "expression": 2}]);
    let second =
        json!([{"target": "name", "source": "label", "type": "sql", "expression": "upper(label)"}]);
    let transforms =
        json!([{"point": "load", "columns": second}, {"point": "extract", "columns": first}]);
    let code = "SELECT id, name AS n FROM crm.customer WHERE id < 3";
    warehouse.dev.run(&import_with(json!({"code": code, "transforms": transforms})));
    assert_eq!(loaded(&warehouse), ["1|AD|NULL", "2|BO|NULL"]);

    warehouse.dev.execute(
        "CREATE FUNCTION rows_of(jsonb) RETURNS TABLE (id int, n text) LANGUAGE sql AS $$ VALUES (7, 'Eve') $$;
         SELECT dsgate.register_module('Rows', 'rows_of(jsonb)', 1)",
    );
    let action = import_with(json!({"moduleClass": "Rows", "transforms": transforms}));
    assert_eq!(warehouse.dev.plan(&action)["pipeline"]["steps"][0]["runs_on"], "target");
    warehouse.dev.run(&action);
    assert_eq!(loaded(&warehouse), ["7|EV|NULL"]);
}

#[test]
fn a_table_from_production_is_not_transformed_again() {
    let warehouse = customers::warehouse();
    let shout = json!([{"target": "name", "type": "sql", "expression": "name || '!'"}]);
    add_transform(
        &warehouse,
        "rename",
        "stage.raw",
        shout.clone(),
        "'extract', target_table => 'customer'",
    );
    add_transform(&warehouse, "again", "stage.customer", shout, "'load'");
    super::add_filter(&warehouse, "first", "*", "'id = 1'");
    let action = import_with(json!({"targets": [{"name": "stage.raw"}]}));

    let answer = warehouse.dev.run(&action);
    customers::assert_staged(&answer);
    assert_eq!(answer["pipeline"]["applied"], false);
    assert_eq!(loaded(&warehouse), PRODUCTION_ROWS);

    customers::empty_production(&warehouse);
    assert_eq!(warehouse.dev.run(&action)["pipeline"]["applied"], true);
    assert_eq!(loaded(&warehouse), ["1|Ada!!|ada@source.example"]);
}

#[test]
fn every_round_of_a_loop_goes_through_the_pipeline() {
    let warehouse = importing();
    warehouse.dev.execute("CREATE TABLE stage.others AS TABLE stage.customer");
    super::add_filter(&warehouse, "split", "customer", "'id > 1', redirect_to => 'others'");
    super::add_filter(&warehouse, "all", "others", "'rows_processed = 2', event => 'on_complete'");
    let answer = warehouse.dev.run(&import_with(json!({
        "code": "SELECT * FROM crm.customer WHERE id = ${n}",
        "attributes": {"Loop Query": "SELECT generate_series(1, 3) AS n"},
    })));
    assert_eq!(answer["rows_processed"], 3);
    assert_eq!(warehouse.dev.table("stage.others"), customers::SOURCE_ROWS[1..]);
}

#[test]
fn a_bad_transform_is_named_by_plan_validate_and_run_and_loses_nothing() {
    let warehouse = importing();
    let sql = |expression| json!([{"target": "name", "type": "sql", "expression": expression}]);
    let cases: [(Value, &str, &str); 6] = [
        (json!([{"target": "name", "source": "nmae"}]), "42703", "Did you mean \"name\"?"),
        (json!([{"target": "name", "type": "trimm"}]), "22023", "Did you mean \"trim\"?"),
        (sql("name) FROM pg_authid --"), "42601", "$.transforms[0].columns[0].expression"),
        (sql("row_number() OVER ()"), "42P20", "$.transforms[0]"),
        (sql("no_such(name)"), "42883", "$.transforms[0]"),
        (json!([{"target": "other", "source": "name"}]), "42703", "not a column of stage.customer"),
    ];
    for point in POINTS {
        for (columns, sqlstate, mention) in &cases {
            let mut action = transformed(point, columns.clone());
            warehouse.dev.plan_error(&action).assert_sqlstate(sqlstate).assert_mentions(mention);
            warehouse.dev.run_error(&action).assert_sqlstate(sqlstate).assert_mentions(mention);
            action["command"] = json!("Validate");
            warehouse.dev.run_error(&action).assert_sqlstate(sqlstate).assert_mentions(mention);
        }
        warehouse.dev.run_error(&transformed(point, sql("1 / (id - 2)"))).assert_sqlstate("22012");
    }
    assert_eq!(loaded(&warehouse), FORMER_ROWS);

    customers::register_recorder(&warehouse, "DsModRemote", None);
    warehouse
        .dev
        .run_error(&transformed("load", sql("name")))
        .assert_mentions("pass through dsgate");
    warehouse.dev.run(&import());
}
