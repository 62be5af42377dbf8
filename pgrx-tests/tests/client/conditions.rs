//! When the gate is active.

use dsgate_tests::{Value, Warehouse, json};

use crate::customers::{self, *};

fn source(connection: Value, object_type: i32) -> Value {
    json!({"connection": connection, "objectTypeId": object_type, "schema": "crm", "name": "customer"})
}

fn add_second_source_database(warehouse: &Warehouse) {
    warehouse.dev.create_server("sqts_db_8", &warehouse.source, &warehouse.source_reader);
}

#[test]
fn validate_goes_unchanged_to_the_module() {
    let warehouse = customers::warehouse();
    register_recorder(&warehouse, "Recorder", Some(1));
    let action = import_with(json!({"command": "Validate", "moduleClass": "Recorder"}));

    let answer = warehouse.dev.run(&action);

    assert_original(&answer, "validate");
    assert_eq!(answer["action"], action);
    assert_eq!(recorded_actions(&warehouse), [action]);
    assert_eq!(loaded(&warehouse), FORMER_ROWS);
}

#[test]
fn a_missing_module_class_is_error_minus_101_for_every_command() {
    let warehouse = customers::warehouse();
    for command in ["Run", "Validate"] {
        let mut action = import_with(json!({"command": command}));
        action.as_object_mut().unwrap().remove("moduleClass");
        for error in [warehouse.dev.plan_error(&action), warehouse.dev.run_error(&action)] {
            assert!(error.assert_coded().message.contains("-101"), "{error:?}");
        }
    }
    warehouse.dev.run_error(&import_with(json!({"moduleClass": ""}))).assert_mentions("-101");
    assert_eq!(loaded(&warehouse), FORMER_ROWS);
}

#[test]
fn built_in_modules_look_at_sources_of_their_object_type() {
    let warehouse = customers::warehouse();
    for (class, own_type) in [("DsModRemote", 1), ("DsModWebServiceClient", 8), ("DsModSAP", 10)] {
        for object_type in [1, 8, 10] {
            let sources = [source(json!(7), object_type)];
            let answer =
                warehouse.dev.plan(&import_with(json!({"moduleClass": class, "sources": sources})));
            if object_type == own_type {
                assert_staged(&answer);
            } else {
                assert_original(&answer, "not_one_source_database");
            }
        }
    }
}

#[test]
fn a_source_without_an_object_type_has_its_modules() {
    let warehouse = customers::warehouse();
    for class in ["DsModSAP", "DsModWebServiceClient"] {
        warehouse.dev.execute("TRUNCATE stage.customer");
        assert_staged(&warehouse.dev.run(&import_with(json!({"moduleClass": class}))));
        assert_eq!(loaded(&warehouse), PRODUCTION_ROWS);
    }
}

#[test]
fn source_object_type_id_overrides_the_modules_type() {
    let warehouse = customers::warehouse();
    let with_source_of_type = |object_type| {
        import_with(json!({"sourceObjectTypeId": 42, "sources": [source(json!(7), object_type)]}))
    };
    assert_staged(&warehouse.dev.plan(&with_source_of_type(42)));
    assert_original(&warehouse.dev.plan(&with_source_of_type(1)), "not_one_source_database");
}

#[test]
fn other_modules_always_go_through_unchanged() {
    let warehouse = customers::warehouse();
    register_recorder(&warehouse, "DsModInsert", None);
    let action = import_with(json!({"moduleClass": "DsModInsert"}));

    assert_original(&warehouse.dev.run(&action), "no_source_object_type");

    assert_eq!(recorded_actions(&warehouse), [action]);
    assert_eq!(loaded(&warehouse), FORMER_ROWS);
}

#[test]
fn source_object_type_id_opens_the_gate_to_another_module() {
    let warehouse = customers::warehouse();
    register_recorder(&warehouse, "DsModFile", None);

    let action = import_with(json!({"moduleClass": "DsModFile", "sourceObjectTypeId": 5}));
    assert_staged(&warehouse.dev.run(&action));

    assert_eq!(loaded(&warehouse), PRODUCTION_ROWS);
    assert_eq!(warehouse.dev.count("calls"), 0);
}

#[test]
fn the_action_needs_exactly_one_table_target() {
    let warehouse = customers::warehouse();
    customers::create(&warehouse, "prospect");
    register_recorder(&warehouse, "Recorder", Some(1));
    let customer = json!({"schema": "stage", "name": "customer"});
    let prospect = json!({"schema": "stage", "name": "prospect"});
    let file = json!({"objectTypeId": 5, "name": "report.csv"});
    let into = |targets| import_with(json!({"moduleClass": "Recorder", "targets": targets}));

    for targets in [json!([]), json!([customer, prospect]), json!([file])] {
        assert_original(&warehouse.dev.run(&into(targets)), "not_one_table_target");
    }
    assert_eq!(warehouse.dev.count("calls"), 3);
    assert_eq!(loaded(&warehouse), FORMER_ROWS);
    assert_staged(&warehouse.dev.plan(&into(json!([file, customer]))));
}

#[test]
fn the_sources_must_lie_in_one_database() {
    let warehouse = customers::warehouse();
    add_second_source_database(&warehouse);
    warehouse.dev.set_server_option("sqts_db_8", "stageFromDB", "9");
    register_recorder(&warehouse, "Recorder", Some(1));
    let from = |sources| import_with(json!({"moduleClass": "Recorder", "sources": sources}));
    let local = json!({"schema": "stage", "name": "customer"});

    for sources in [json!([]), json!([source(json!(7), 1), source(json!(8), 1)])] {
        assert_original(&warehouse.dev.run(&from(sources)), "not_one_source_database");
    }
    assert_eq!(warehouse.dev.count("calls"), 2);

    let two_spellings = json!([source(json!(7), 1), source(json!("SQTS_DB_7"), 1)]);
    let with_the_target_database = json!([local, source(json!(7), 1)]);
    let with_another_type = json!([source(json!(7), 1), source(json!(8), 10)]);
    for sources in [two_spellings, with_the_target_database, with_another_type] {
        assert_staged(&warehouse.dev.plan(&from(sources)));
    }
}

#[test]
fn a_source_without_stage_from_db_is_imported() {
    let warehouse = customers::warehouse();
    warehouse.dev.execute("ALTER SERVER sqts_db_7 OPTIONS (DROP stageFromDB)");
    assert_imports_from_source(&warehouse, "not_configured");
}

#[test]
fn stage_from_db_counts_on_the_source_not_on_the_target() {
    let warehouse = customers::warehouse();
    warehouse.dev.execute(
        "ALTER SERVER sqts_db_7 OPTIONS (DROP stageFromDB);
         CREATE SERVER sqts_db_1 FOREIGN DATA WRAPPER dsgate OPTIONS (driver 'local', stageFromDB '9');
         CREATE USER MAPPING FOR CURRENT_USER SERVER sqts_db_1",
    );
    let action =
        import_with(json!({"targets": [{"connection": 1, "schema": "stage", "name": "customer"}]}));

    assert_original(&warehouse.dev.run(&action), "not_configured");
    assert_eq!(loaded(&warehouse), SOURCE_ROWS);
}

#[test]
fn clone_from_db_is_not_used_for_a_postgres_target() {
    let warehouse = customers::warehouse();
    warehouse.dev.set_server_option("sqts_db_7", "cloneFromDB", "PROD_DWH");
    assert_staged(&warehouse.dev.plan(&import()));

    warehouse.dev.execute("ALTER SERVER sqts_db_7 OPTIONS (DROP stageFromDB)");
    assert_imports_from_source(&warehouse, "not_configured");
}

#[test]
fn the_first_reason_in_the_documented_order_wins() {
    let warehouse = customers::warehouse();
    let dev = &warehouse.dev;
    register_recorder(&warehouse, "Recorder", None);
    dev.execute(
        "SELECT dsgate.configure('production', 'on');
         ALTER SERVER sqts_db_7 OPTIONS (DROP stageFromDB);
         ALTER TABLE stage.customer ADD COLUMN phone text",
    );
    empty_production(&warehouse);
    let mut action = json!({"command": "Validate", "moduleClass": "Recorder"});

    assert_original(&dev.plan(&action), "validate");
    action["command"] = json!("Run");
    assert_original(&dev.plan(&action), "no_source_object_type");
    action["sourceObjectTypeId"] = json!(1);
    assert_original(&dev.plan(&action), "production");
    dev.execute("SELECT dsgate.configure('production', 'off')");
    assert_original(&dev.plan(&action), "not_one_table_target");
    action["targets"] = import()["targets"].clone();
    assert_original(&dev.plan(&action), "not_one_source_database");
    action["sources"] = import()["sources"].clone();
    assert_original(&dev.plan(&action), "not_configured");
    dev.set_server_option("sqts_db_7", "stageFromDB", "9");
    assert_original(&dev.plan(&action), "table_empty");
    warehouse.production.execute("INSERT INTO stage.customer VALUES (1)");
    assert_original(&dev.plan(&action), "structure_mismatch");
}
