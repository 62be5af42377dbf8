use super::*;

#[test]
fn a_source_shows_its_schemas_tables_columns_and_rows() {
    let warehouse = warehouse();
    let dev = &warehouse.dev;
    warehouse.source.execute(&format!(
        r#"CREATE VIEW crm."Big.Ones" AS SELECT 12345678901234567890.10 AS n;
           CREATE TABLE crm.private (a int); REVOKE ALL ON crm.private FROM {}"#,
        warehouse.source_reader
    ));
    assert_eq!(answer(dev, "SELECT dsgate.test_connection('7')")["ok"], true);
    assert_eq!(dev.rows("SELECT * FROM dsgate.source_schemas('7')"), ["crm|2", "public|0"]);
    assert_eq!(
        dev.rows("SELECT kind, source_table FROM dsgate.source_tables('7', 'CRM')"),
        [r#"view|crm."Big.Ones""#, "table|crm.customer"]
    );
    assert_eq!(
        dev.rows("SELECT * FROM dsgate.source_columns('7', 'CRM.Customer')")[1],
        "2|name|character varying(5)|text"
    );
    assert_eq!(
        dev.rows("SELECT data->>'name' FROM dsgate.source_preview('7', 'crm.customer', 2)"),
        ["Ada", "Bob"]
    );
    assert_eq!(
        dev.value(r#"SELECT data FROM dsgate.source_preview('7', 'crm."Big.Ones"')"#),
        r#"{"n":12345678901234567890.10}"#
    );
    assert_eq!(
        dev.value("SELECT data FROM dsgate.source_preview('7', source_query => 'SELECT 1 AS a;')"),
        r#"{"a":1}"#
    );

    dev.error("SELECT dsgate.source_columns('7', 'crm.custmer')")
        .assert_sqlstate("42P01")
        .assert_mentions("crm.customer");
    dev.error("SELECT dsgate.source_tables('7', 'cmr')").assert_sqlstate("3F000");
    dev.error("SELECT dsgate.source_preview('7', 'crm.customer', -1)").assert_sqlstate("22023");
}

#[test]
fn a_failed_test_says_why() {
    let warehouse = warehouse();
    let dev = &warehouse.dev;
    dev.execute(
        "ALTER USER MAPPING FOR CURRENT_USER SERVER sqts_db_7 OPTIONS (SET password 'wrong');
         CREATE SERVER nothing FOREIGN DATA WRAPPER dsgate OPTIONS (driver 'dummy')",
    );
    let refused = answer(dev, "SELECT dsgate.test_connection('7')");
    assert!(refused["ok"] == false && refused["sqlstate"] == "08001", "{refused}");
    assert_eq!(answer(dev, "SELECT dsgate.test_connection('nothing')")["ok"], false);
    dev.error("SELECT dsgate.test_connection('8')").assert_sqlstate("42704");
}
