//! A load never cascades, and leaves every foreign key true.

use dsgate_tests::{Staging, json};

fn create_customers_with_orders(staging: &Staging, key_options: &str) {
    staging.create_filled(
        "customer",
        "id int PRIMARY KEY, name text",
        "(1, 'new'), (2, 'new')",
        "(1)",
    );
    staging.dev.execute(&format!(
        "CREATE TABLE stage.orders (
           id int, customer int DEFAULT 2, CONSTRAINT ordered_by FOREIGN KEY (customer)
           REFERENCES stage.customer {key_options});
         INSERT INTO stage.orders VALUES (10, 1), (11, NULL)"
    ));
}

#[test]
fn loading_a_referenced_table_keeps_the_rows_that_reference_it() {
    for action in ["NO ACTION", "RESTRICT", "CASCADE", "SET NULL", "SET DEFAULT"] {
        Staging::for_each_loader(|staging| {
            create_customers_with_orders(staging, &format!("ON DELETE {action}"));

            staging.copy("customer");
            staging.assert_sound("customer");
            assert_eq!(staging.dev.table("stage.orders"), ["10|1", "11|NULL"]);

            staging.production.execute("DELETE FROM stage.customer WHERE id = 1");
            staging.refuse("customer").assert_sqlstate("23503").assert_mentions("ordered_by");
            assert_eq!(staging.dev.table("stage.orders"), ["10|1", "11|NULL"]);
        });
    }
}

#[test]
fn a_loaded_row_must_find_the_row_it_references() {
    Staging::for_each_transport(|staging| {
        create_customers_with_orders(staging, "");
        staging.production.execute("CREATE TABLE stage.orders AS SELECT 20 AS id, 1 AS customer");
        staging.copy("orders");

        staging.production.execute("INSERT INTO stage.orders VALUES (21, 99)");
        for mode in ["replace", "append"] {
            let error = staging.refuse_with("orders", json!({"stageMode": mode}));
            error.assert_sqlstate("23503").assert_mentions("ordered_by");
        }
    });
}

#[test]
fn a_table_that_references_itself_loads_child_first() {
    Staging::for_each_transport(|staging| {
        staging.execute_on_both(
            "CREATE TABLE stage.staff (id int PRIMARY KEY, boss int REFERENCES stage.staff)",
        );
        staging.production.execute(
            "INSERT INTO stage.staff SELECT n, nullif(n + 1, 5001) FROM generate_series(1, 5000) n",
        );
        staging.dev.execute("INSERT INTO stage.staff VALUES (-1, -2), (-2, NULL)");

        staging.copy("staff");
        staging.dev.error("DELETE FROM stage.staff WHERE id = 2").assert_sqlstate("23503");
    });
}

#[test]
fn tables_that_reference_each_other_load_in_one_transaction() {
    Staging::for_each_transport(|staging| {
        staging.create_filled("hen", "id int PRIMARY KEY, egg int", "(1, 2)", "(8, 9)");
        staging.create_filled("egg", "id int PRIMARY KEY, hen int", "(2, 1)", "(9, 8)");
        staging.dev.execute(
            "ALTER TABLE stage.hen ADD FOREIGN KEY (egg) REFERENCES stage.egg INITIALLY DEFERRED;
             ALTER TABLE stage.egg ADD FOREIGN KEY (hen) REFERENCES stage.hen DEFERRABLE",
        );

        staging.dev.execute("BEGIN; SET CONSTRAINTS ALL DEFERRED");
        staging.copy("hen");
        staging.copy("egg");
        staging.dev.execute("COMMIT");

        assert_eq!(staging.dev.count("pg_constraint WHERE contype = 'f' AND NOT convalidated"), 0);
        assert_eq!(staging.dev.rows("SELECT * FROM stage.hen, stage.egg"), ["1|2|2|1"]);
    });
}

#[test]
fn a_deferred_key_that_is_still_broken_fails_the_commit() {
    Staging::for_each_loader(|staging| {
        create_customers_with_orders(staging, "ON DELETE CASCADE INITIALLY DEFERRED");
        staging.production.execute("DELETE FROM stage.customer WHERE id = 1");

        staging.dev.execute("BEGIN");
        staging.copy("customer");
        staging.dev.error("COMMIT").assert_sqlstate("23503").assert_mentions("ordered_by");

        assert_eq!(staging.dev.table("stage.customer"), ["1|NULL"]);
        assert_eq!(staging.dev.count("stage.orders"), 2);
    });
}

#[test]
fn keys_between_partitioned_tables_hold_when_the_whole_or_a_partition_is_loaded() {
    let staging = Staging::default();
    staging.execute_on_both(
        "CREATE TABLE stage.customer (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE stage.early PARTITION OF stage.customer FOR VALUES FROM (0) TO (10);
         CREATE TABLE stage.late PARTITION OF stage.customer FOR VALUES FROM (10) TO (20);
         INSERT INTO stage.customer VALUES (1), (2), (11)",
    );
    staging.dev.execute(
        "CREATE TABLE stage.orders (customer int REFERENCES stage.customer ON DELETE CASCADE)
           PARTITION BY RANGE (customer);
         CREATE TABLE stage.all_orders PARTITION OF stage.orders DEFAULT;
         INSERT INTO stage.orders VALUES (1), (11)",
    );
    for table in ["customer", "early"] {
        staging.copy(table);
    }

    staging.production.execute("DELETE FROM stage.customer WHERE id = 1");
    for table in ["customer", "early"] {
        staging.refuse(table).assert_sqlstate("23503");
    }
    assert_eq!(staging.dev.table("stage.orders"), ["1", "11"]);
}

#[test]
fn replacing_a_view_does_not_cascade_from_its_base_table() {
    let staging = Staging::default();
    create_customers_with_orders(&staging, "ON DELETE CASCADE");
    staging.execute_on_both("CREATE VIEW stage.client AS TABLE stage.customer");

    staging.refuse("client").assert_mentions("ordered_by");
    assert_eq!(staging.dev.table("stage.orders"), ["10|1", "11|NULL"]);
}

#[test]
fn a_key_is_checked_against_rows_that_the_caller_cannot_see() {
    let staging = Staging::default();
    create_customers_with_orders(&staging, "");
    let operator = staging.create_operator();
    staging.dev.execute(&format!(
        "GRANT INSERT, TRUNCATE ON stage.customer TO {operator};
         ALTER TABLE stage.orders ENABLE ROW LEVEL SECURITY"
    ));
    let caller = staging.dev.connect_as(&operator);
    staging.assert_staged(&caller.run(&staging.action("customer")));

    staging.production.execute("DELETE FROM stage.customer WHERE id = 1");
    staging.refuse_in(&caller, "customer", json!({})).assert_sqlstate("23503");
}

#[test]
fn a_key_whose_triggers_are_disabled_binds_no_load() {
    let staging = Staging::default();
    create_customers_with_orders(&staging, "");
    staging.dev.execute("ALTER TABLE stage.orders DISABLE TRIGGER ALL");
    staging.production.execute("CREATE TABLE stage.orders AS SELECT 20 AS id, 99 AS customer");

    staging.copy("orders");
    staging.copy("customer");
}
