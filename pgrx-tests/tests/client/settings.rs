//! `dsgate.configure`. The settings that concern masks are tested with those.

use dsgate_tests::{Warehouse, json};

use crate::customers::{self, *};

#[test]
fn on_production_the_gate_passes_through() {
    let warehouse = customers::warehouse();
    warehouse.dev.connect().execute("SELECT dsgate.configure('production', 'on')");
    assert_imports_from_source(&warehouse, "production");
    assert_eq!(warehouse.dev.value("SELECT dsgate.try_stage('7', 'stage.customer')"), "f");

    warehouse.dev.execute("SELECT dsgate.configure('production', 'off')");
    assert_staged(&warehouse.dev.run(&import()));
}

#[test]
fn a_setting_is_a_row_that_no_session_variable_displaces() {
    let warehouse = customers::warehouse();
    warehouse
        .dev
        .execute("SELECT dsgate.configure('production', 'on'); SET dsgate.production = off");

    assert_eq!(
        warehouse.dev.value("SELECT value FROM dsgate.settings WHERE name = 'production'"),
        "on"
    );
    assert_original(&warehouse.dev.plan(&import()), "production");
}

#[test]
fn unknown_names_and_values_are_refused() {
    let warehouse = Warehouse::default();
    for (arguments, culprit) in [
        ("'anonymise', 'on'", "anonymise"),
        ("'anonymize', 'sometimes'", "sometimes"),
        ("'unruled_columns', 'on'", "unruled_columns"),
    ] {
        let error = warehouse.dev.error(&format!("SELECT dsgate.configure({arguments})"));
        assert!(!error.assert_coded().assert_mentions(culprit).hint.is_empty(), "{error:#?}");
    }
}

#[test]
fn only_administrators_configure() {
    let warehouse = customers::warehouse();
    let role = warehouse.create_operator();
    let session = warehouse.dev.connect_as(&role);
    session.error("SELECT dsgate.configure('production', 'on')").assert_sqlstate("42501");
    session.error("DELETE FROM dsgate.settings").assert_sqlstate("42501");

    warehouse.dev.execute(&format!("GRANT dsgate_admin TO {role}"));
    session.execute("SELECT dsgate.configure('production', 'on')");
    assert_original(&warehouse.dev.plan(&import()), "production");
}

#[test]
fn a_dump_carries_connections_settings_modules_and_ignored_columns() {
    let warehouse = customers::warehouse();
    register_recorder(&warehouse, "Recorder", Some(1));
    warehouse.dev.execute(
        "SELECT dsgate.configure('production', 'on');
         INSERT INTO dsgate.ignored_columns (table_pattern, column_pattern) VALUES ('*', 'etl_*')",
    );

    let restored = warehouse.dev.dump_and_restore();

    assert_eq!(
        restored.table("dsgate.ignored_columns"),
        warehouse.dev.table("dsgate.ignored_columns")
    );
    let action = import_with(json!({"moduleClass": "Recorder"}));
    assert_original(&restored.run(&action), "production");
    assert_eq!(restored.count("calls"), 1);
    restored.execute("SELECT dsgate.configure('production', 'off')");
    assert_staged(&restored.run(&action));
}
