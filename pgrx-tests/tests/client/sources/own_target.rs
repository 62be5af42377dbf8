//! Code that reads the table which its load replaces.

use dsgate_tests::{Value, json};

use super::Site;

/// The target has 20,000 rows in one partition, which is several batches.
fn site() -> Site {
    let site = Site::new("unused int");
    site.db.execute(
        "DROP TABLE t; CREATE TABLE t (id bigint) PARTITION BY RANGE (id);
         CREATE TABLE part PARTITION OF t DEFAULT; INSERT INTO t SELECT generate_series(1, 20000);
         CREATE INDEX ON t (id);
         CREATE FUNCTION highest() RETURNS bigint LANGUAGE plpgsql AS $$
             BEGIN RETURN (SELECT max(id) FROM t); EXCEPTION WHEN OTHERS THEN RETURN 0; END $$",
    );
    site
}

fn local(code: &str, attributes: Value) -> Value {
    json!({
        "moduleClass": "DsModRemote", "code": code, "attributes": attributes,
        "sources": [{}], "targets": [{"name": "t"}],
    })
}

#[test]
fn code_sees_its_target_as_it_was() {
    let site = site();
    let range = || site.db.value("SELECT count(*), min(id), max(id) FROM t");
    site.db.run(&local("SELECT id + 1 AS id FROM part", json!({})));
    assert_eq!(range(), "20000|2|20001");
    site.db.run(&local("SELECT g + highest() AS id FROM generate_series(1, 9000) g", json!({})));
    assert_eq!(range(), "9000|20002|29001");
    site.db.run(&site.file("a.csv", "n\n1\n", json!({"code": "SELECT id + n AS id FROM a, t"})));
    assert_eq!(range(), "9000|20003|29002");
}

#[test]
fn code_is_refused_where_it_would_see_its_target_emptied() {
    let site = site();
    let looping = json!({"Loop Query": "SELECT 1 AS n"});
    let in_file = json!({"code": "SELECT n + highest() AS id FROM a", "attributes": looping});
    for action in [
        local("SELECT id FROM t", looping.clone()),
        local("SELECT id FROM part", looping.clone()),
        local("SELECT highest() AS id", looping.clone()),
        site.file("a.csv", "n\n1\n", in_file),
    ] {
        site.refuse(&action).assert_sqlstate("22023").assert_mentions("its loop empties first");
    }
    let late = "SELECT CASE WHEN g = 9000 THEN highest() END AS id FROM generate_series(1, 9000) g";
    site.refuse(&local(late, json!({}))).assert_mentions("has been emptied by then");

    let appending = json!({"Loop Query": "SELECT generate_series(1, 2)", "Truncate Before": "N"});
    site.db.run(&local("SELECT highest() + 1 AS id", appending));
    assert_eq!(site.db.value("SELECT max(id) FROM t"), "20002");
}
