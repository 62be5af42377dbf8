//! The stage route: production's copy takes the place of the original import.

use dsgate_tests::{Warehouse, json};

use crate::customers::{self, *};

#[test]
fn the_target_gets_productions_rows() {
    customers::for_each_transport(|warehouse, transport| {
        let answer = warehouse.dev.run(&import());

        assert_staged(&answer);
        assert_eq!(answer["transport"], transport.name());
        assert_eq!(answer["truncate_before"], true);
        assert_eq!(answer["rows_processed"], 2);
        assert_eq!(loaded(warehouse), PRODUCTION_ROWS);
    });
}

#[test]
fn the_source_is_not_even_contacted() {
    let warehouse = customers::warehouse();
    let sessions = format!(
        "SELECT sessions FROM pg_stat_database WHERE datname = '{}'",
        warehouse.source.name
    );
    warehouse.source.execute("SELECT pg_stat_force_next_flush()");
    let sessions_before = warehouse.source.value(&sessions);

    assert_staged(&warehouse.dev.run(&import_with(json!({"code": "SELECT 1 / 0"}))));

    let readers = format!("pg_stat_activity WHERE usename = '{}'", warehouse.source_reader);
    assert_eq!(warehouse.source.count(&readers), 0);
    assert_eq!(warehouse.source.value(&sessions), sessions_before);
}

#[test]
fn the_action_is_rewritten_to_a_load_from_the_staging_connection() {
    let warehouse = customers::warehouse();
    let original = import_with(json!({
        "moduleClass": "DsModSAP",
        "code": "KNA1",
        "attributes": {"Package Size": "500"},
        "sources": [{"connection": 7, "name": "KNA1"}],
    }));

    let action = &warehouse.dev.plan(&original)["action"];

    assert_eq!(action["moduleClass"], "DsModRemote");
    assert_eq!(action["code"], r#"SELECT "id", "name", "email" FROM "stage"."customer""#);
    assert_eq!(action["attributes"], json!({"Truncate Before": "Y"}));
    assert_eq!(action["sources"].as_array().unwrap().len(), 1);
    let connection = action["sources"][0]["connection"].to_string();
    assert!(["9", r#""9""#, r#""sqts_db_9""#].contains(&connection.as_str()), "{action:#}");
    for side in ["sources", "targets"] {
        assert_eq!(action[side][0]["schema"], "stage");
        assert_eq!(action[side][0]["name"], "customer");
    }
}

#[test]
fn the_rewritten_action_runs_as_it_stands() {
    let warehouse = customers::warehouse();
    let rewritten = &warehouse.dev.plan(&import())["action"];

    assert_original(&warehouse.dev.run(rewritten), "not_configured");
    assert_eq!(loaded(&warehouse), PRODUCTION_ROWS);
}

#[test]
fn a_vv_target_is_appended_to() {
    Warehouse::for_each_transport(|warehouse, _| {
        for table in ["vv_kunde", r#""VV_ARTIKEL""#] {
            customers::create(warehouse, table);
            let answer = warehouse.dev.run(&Warehouse::import(table.trim_matches('"')));

            assert_staged(&answer);
            assert_eq!(answer["truncate_before"], false);
            assert_eq!(answer["action"]["attributes"]["Truncate Before"], "N");
            let rows = warehouse.dev.table(&format!("stage.{table}"));
            assert_eq!(rows, [&PRODUCTION_ROWS[..], &FORMER_ROWS].concat());
        }
    });
}

#[test]
fn only_the_prefix_vv_underscore_prevents_truncation() {
    let warehouse = Warehouse::default();
    for table in ["vvkunde", "kunde_vv_alt"] {
        customers::create(&warehouse, table);
        assert_eq!(warehouse.dev.run(&Warehouse::import(table))["truncate_before"], true);
        assert_eq!(warehouse.dev.table(&format!("stage.{table}")), PRODUCTION_ROWS);
    }
}

#[test]
fn the_original_attributes_do_not_affect_the_stage_route() {
    let warehouse = customers::warehouse();
    warehouse.dev.run(&import_with(json!({"attributes": {"Truncate Before": "N"}})));
    assert_eq!(loaded(&warehouse), PRODUCTION_ROWS);

    customers::create(&warehouse, "vv_kunde");
    let mut action = Warehouse::import("vv_kunde");
    action["attributes"] = json!({"Truncate Before": "Y"});
    warehouse.dev.run(&action);
    assert_eq!(warehouse.dev.count("stage.vv_kunde"), 3);
}

#[test]
fn stage_mode_overrides_the_vv_rule() {
    let warehouse = customers::warehouse();
    warehouse.dev.run(&import_with(json!({"stageMode": "append"})));
    assert_eq!(loaded(&warehouse), [&PRODUCTION_ROWS[..], &FORMER_ROWS].concat());

    customers::create(&warehouse, "vv_kunde");
    let mut action = Warehouse::import("vv_kunde");
    action["stageMode"] = json!("replace");
    warehouse.dev.run(&action);
    assert_eq!(warehouse.dev.table("stage.vv_kunde"), PRODUCTION_ROWS);
}

#[test]
fn a_plain_table_gets_the_heap_loader_and_one_with_a_trigger_the_planner() {
    customers::for_each_transport(|warehouse, _| {
        assert_eq!(warehouse.dev.run(&import())["loader"], "heap");

        warehouse.dev.execute(
            "CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN NEW.name := upper(NEW.name); RETURN NEW; END';
             CREATE TRIGGER shout BEFORE INSERT ON stage.customer FOR EACH ROW EXECUTE FUNCTION shout()",
        );
        assert_eq!(warehouse.dev.run(&import())["loader"], "planner");
        assert_eq!(
            warehouse.dev.rows("SELECT name FROM stage.customer ORDER BY id"),
            ["ADA", "BOB"]
        );
    });
}

#[test]
fn a_table_of_many_batches_arrives_whole_over_any_number_of_streams() {
    Warehouse::for_each_transport(|warehouse, _| {
        warehouse.create_table("event", "id bigint, note text");
        warehouse.production.execute(
            "INSERT INTO stage.event SELECT n, repeat(md5(n::text), 10) FROM generate_series(1, 100000) n",
        );
        let expected = warehouse.production.checksum("stage.event");

        for streams in ["1", "3"] {
            warehouse.dev.set_server_option("sqts_db_9", "streams", streams);
            assert_eq!(warehouse.dev.run(&Warehouse::import("event"))["rows_processed"], 100_000);
            assert_eq!(warehouse.dev.checksum("stage.event"), expected);
        }
    });
}
