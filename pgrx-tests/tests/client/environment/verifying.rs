use super::*;

const UNEQUAL: &str = "SELECT target, source_rows, target_rows, detail FROM dsgate.verify('9', '{stage}') WHERE NOT matches";

#[test]
fn verify_ignores_order_and_settings_but_no_change() {
    let warehouse = shop();
    let dev = &warehouse.dev;
    warehouse.production.execute("CREATE TABLE stage.t AS SELECT now() AS at, 0.1::float8 AS f, NULL AS a, 'ü' AS b FROM generate_series(1, 2)");
    dev.execute("CREATE TABLE stage.t (b text, a text, f float8, at timestamptz)");
    dev.execute(&call(""));
    dev.execute("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = German; UPDATE stage.sale SET id = id WHERE id % 2 = 0");
    assert_eq!(dev.rows(UNEQUAL), [""; 0]);
    dev.execute(
        "UPDATE stage.t SET a = ''; DELETE FROM stage.note WHERE id = 1; DROP TABLE stage.refund",
    );
    let unequal = dev.rows(UNEQUAL);
    assert_eq!(
        [&unequal[0], &unequal[2]],
        ["stage.note|2|1|the row counts differ", "stage.t|2|2|the values differ"]
    );
    assert!(unequal[1].contains("does not exist here"), "{unequal:?}");
}

#[test]
fn verify_expects_masked_values_where_they_repeat() {
    let warehouse = shop();
    let dev = &warehouse.dev;
    dev.execute(&call(""));
    dev.insert_rule("person", "name", "length(name)");
    dev.insert_rule("note", "body", "random()::text");
    assert_eq!(dev.rows(UNEQUAL), ["stage.person|6|6|the values differ"]);
    dev.execute(&call(""));
    assert_eq!(dev.rows(UNEQUAL), [""; 0]);
    assert!(
        dev.value("SELECT detail FROM dsgate.verify('9', include => '{note}')").ends_with("body")
    );
}
