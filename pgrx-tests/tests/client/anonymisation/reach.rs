//! Rules reach a table's partitions and children, and the base tables of a view.

use super::*;
use crate::customers::*;

const PARTITION_THE_TARGET: &str = "
    DROP TABLE stage.customer;
    CREATE TABLE stage.customer (id int, name text, email text) PARTITION BY RANGE (id);
    CREATE TABLE stage.customer_low PARTITION OF stage.customer FOR VALUES FROM (0) TO (100);
    CREATE TABLE stage.customer_high PARTITION OF stage.customer FOR VALUES FROM (100) TO (200)";

#[test]
fn a_parents_rule_reaches_the_load_of_a_partition_or_child() {
    let partition = format!(
        "CREATE TABLE stage.person ({COLUMNS}) PARTITION BY RANGE (id);
         ALTER TABLE stage.person ATTACH PARTITION stage.customer DEFAULT"
    );
    let grandchild = format!(
        "CREATE TABLE stage.person ({COLUMNS});
         CREATE TABLE stage.buyer () INHERITS (stage.person);
         ALTER TABLE stage.customer INHERIT stage.buyer"
    );
    for hierarchy in [partition, grandchild] {
        for_each_route(|warehouse, route| {
            warehouse.dev.execute(&hierarchy);
            warehouse.dev.insert_rule("person", "email", EMAIL_MASK);
            route.assert_taken(&warehouse.dev.run(&masked_import()));
            assert_eq!(loaded(warehouse), MASKED_ROWS);
        });
    }
}

#[test]
fn a_partitions_rule_is_not_bypassed_by_loading_its_parent() {
    for_each_route(|warehouse, _| {
        warehouse.dev.execute(PARTITION_THE_TARGET);
        warehouse.dev.insert_rule("customer_low", "email", EMAIL_MASK);
        assert_masked_or_refused(warehouse);
    });
}

#[test]
fn rows_are_routed_by_the_masked_partition_key() {
    for_each_route(|warehouse, route| {
        warehouse.dev.execute(PARTITION_THE_TARGET);
        warehouse.dev.insert_rule("customer", "id", "id * 60");
        route.assert_taken(&warehouse.dev.run(&masked_import()));
        let placed =
            warehouse.dev.rows("SELECT id, tableoid::regclass FROM stage.customer ORDER BY id");
        assert_eq!(placed, ["60|stage.customer_low", "120|stage.customer_high"]);
    });
}

#[test]
fn a_views_rule_reaches_its_base_table() {
    for_each_route(|warehouse, route| {
        warehouse.dev.execute("CREATE VIEW stage.vv_customer AS TABLE stage.customer");
        warehouse.dev.insert_rule("vv_customer", "email", EMAIL_MASK);
        route.assert_taken(&warehouse.dev.run(&masked_import()));
        assert_eq!(loaded(warehouse), MASKED_ROWS);
    });
}

#[test]
fn a_views_rule_is_not_bypassed_where_the_view_renames_the_column() {
    for_each_route(|warehouse, _| {
        warehouse.dev.execute(
            "CREATE VIEW stage.vv_customer AS SELECT id, email AS address FROM stage.customer",
        );
        warehouse.dev.insert_rule("vv_customer", "address", EMAIL_MASK);
        assert_masked_or_refused(warehouse);
    });
}

#[test]
fn a_base_tables_rule_is_not_bypassed_by_loading_its_view() {
    for_each_route(|warehouse, _| {
        warehouse.dev.execute(
            "TRUNCATE stage.customer;
             ALTER TABLE stage.customer RENAME TO stored;
             CREATE VIEW stage.customer AS TABLE stage.stored",
        );
        warehouse.dev.insert_rule("stored", "email", EMAIL_MASK);
        assert_masked_or_refused(warehouse);
    });
}

#[test]
fn a_column_that_production_generates_from_a_ruled_one_does_not_carry_it() {
    customers::for_each_transport(|warehouse, _| {
        warehouse.dev.create_rules_table();
        warehouse.dev.insert_rule("customer", "email", EMAIL_MASK);
        warehouse.production.execute("ALTER TABLE stage.customer ADD search_key text GENERATED ALWAYS AS (lower(email)) STORED");
        warehouse
            .dev
            .execute("TRUNCATE stage.customer; ALTER TABLE stage.customer ADD search_key text");
        assert_masked_or_refused(warehouse);
    });
}

#[track_caller]
fn assert_masked_or_refused(warehouse: &Warehouse) {
    match warehouse.dev.try_run(&masked_import()) {
        Ok(_) => assert!(warehouse.dev.count("stage.customer WHERE email = 'user1@masked'") == 1),
        Err(error) => _ = error.assert_coded().assert_mentions("rule"),
    }
    let rows = warehouse.dev.rows("SELECT * FROM stage.customer WHERE id <> 9");
    assert!(!rows.concat().contains(".example"), "{rows:?}");
}
