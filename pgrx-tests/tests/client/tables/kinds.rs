//! Partitioned, inherited, foreign, unlogged and temporary tables, and views.

use dsgate_tests::{Staging, json};

fn create_sales(table: &str, is_partitioned: bool) -> String {
    if !is_partitioned {
        return format!("CREATE TABLE stage.{table} (id int, note text)");
    }
    format!(
        "CREATE TABLE stage.{table} (id int, note text) PARTITION BY RANGE (id);
         CREATE TABLE stage.{table}_low PARTITION OF stage.{table} FOR VALUES FROM (0) TO (100);
         CREATE TABLE stage.{table}_high (note text, id int);
         ALTER TABLE stage.{table} ATTACH PARTITION stage.{table}_high FOR VALUES FROM (100) TO (200)"
    )
}

#[test]
fn plain_and_partitioned_tables_load_in_every_pairing() {
    Staging::for_each_transport(|staging| {
        for (on_production, on_dev) in [(false, false), (false, true), (true, false), (true, true)]
        {
            let table = format!("sales_{on_production}_{on_dev}");
            staging.production.execute(&create_sales(&table, on_production));
            staging.production.execute(&format!(
                "INSERT INTO stage.{table} SELECT n, 'new' FROM generate_series(90, 119) n"
            ));
            staging.dev.execute(&create_sales(&table, on_dev));
            staging.dev.execute(&format!("INSERT INTO stage.{table} VALUES (1, 'a'), (199, 'b')"));

            assert_eq!(staging.copy(&table)["rows_processed"], 30);
            if on_dev {
                assert_eq!(staging.dev.count(&format!("stage.{table}_high")), 20);
            }
        }
    });
}

#[test]
fn a_row_that_fits_no_partition_is_an_error() {
    Staging::for_each_transport(|staging| {
        staging.production.execute(&create_sales("sales", false));
        staging.production.execute("INSERT INTO stage.sales VALUES (1, 'fits'), (500, 'not')");
        staging.dev.execute(&create_sales("sales", true));
        staging.dev.execute("INSERT INTO stage.sales VALUES (2, 'old')");

        staging.refuse("sales").assert_sqlstate("23514").assert_mentions("sales");
    });
}

#[test]
fn one_partition_loads_alone_and_within_its_bounds() {
    Staging::for_each_path(|staging| {
        staging.production.execute(&create_sales("sales_low", false));
        staging.production.execute("INSERT INTO stage.sales_low VALUES (1, 'new')");
        staging.dev.execute(&create_sales("sales", true));
        staging.dev.execute("INSERT INTO stage.sales VALUES (2, 'old'), (150, 'sibling')");

        staging.stage("sales_low");
        assert_eq!(staging.dev.table("stage.sales"), ["150|sibling", "1|new"]);

        staging.production.execute("INSERT INTO stage.sales_low VALUES (101, 'astray')");
        staging.refuse("sales_low").assert_sqlstate("23514");
    });
}

#[test]
fn an_inheritance_parent_and_its_child_each_get_their_own_rows() {
    Staging::for_each_path(|staging| {
        staging.execute_on_both(
            "CREATE TABLE stage.parent (id int);
             CREATE TABLE stage.child (extra text) INHERITS (stage.parent)",
        );
        staging.production.execute(
            "INSERT INTO stage.parent VALUES (1); INSERT INTO stage.child VALUES (2, 'x')",
        );
        for order in [["parent", "child"], ["child", "parent"]] {
            staging.dev.execute("TRUNCATE stage.parent; INSERT INTO stage.child VALUES (9, 'old')");
            for table in order {
                assert_eq!(staging.stage(table)["rows_processed"], 1);
            }
            let rows =
                staging.dev.rows("SELECT tableoid::regclass, id FROM stage.parent ORDER BY id");
            assert_eq!(rows, ["stage.parent|1", "stage.child|2"]);
        }
    });
}

#[test]
fn a_plain_target_gets_the_rows_of_productions_children_too() {
    Staging::for_each_transport(|staging| {
        staging.create_large_table("parent");
        staging.production.execute(
            "CREATE TABLE stage.child () INHERITS (stage.parent);
             INSERT INTO stage.child SELECT -id, note FROM stage.parent, generate_series(1, 2)",
        );
        staging.set_option("streams", "3");

        assert_eq!(staging.copy("parent")["rows_processed"], 3 * Staging::LARGE_ROWS);
    });
}

#[test]
fn a_versioning_view_gets_every_row_through_its_trigger_and_keeps_its_history() {
    Staging::for_each_transport(|staging| {
        staging.production.execute("CREATE TABLE stage.vv_kunde AS SELECT 1 AS id, 'new' AS name");
        staging.dev.execute(
            "CREATE TABLE stage.history (id int, name text, version serial);
             CREATE VIEW stage.vv_kunde AS
               SELECT DISTINCT ON (id) id, name FROM stage.history ORDER BY id, version DESC;
             CREATE FUNCTION add_version() RETURNS trigger LANGUAGE plpgsql AS
               'BEGIN INSERT INTO stage.history VALUES (NEW.id, NEW.name); RETURN NEW; END';
             CREATE TRIGGER add_version INSTEAD OF INSERT ON stage.vv_kunde
               FOR EACH ROW EXECUTE FUNCTION add_version();
             INSERT INTO stage.vv_kunde VALUES (1, 'old')",
        );

        assert_eq!(staging.copy("vv_kunde")["rows_processed"], 1);
        assert_eq!(staging.dev.table("stage.history"), ["1|new|2", "1|old|1"]);

        staging
            .refuse_with("vv_kunde", json!({"stageMode": "replace"}))
            .assert_mentions("vv_kunde");
    });
}

#[test]
fn replacing_an_updatable_view_touches_only_its_rows_and_obeys_its_check_option() {
    Staging::for_each_transport(|staging| {
        staging.production.execute("CREATE TABLE stage.german AS SELECT 1 AS id, 'DE' AS country");
        staging.dev.execute(
            "CREATE TABLE stage.everyone (id int, country text, origin text DEFAULT 'default');
             INSERT INTO stage.everyone VALUES (8, 'DE', 'old'), (9, 'FR', 'old');
             CREATE VIEW stage.german AS
               SELECT id, country FROM stage.everyone WHERE country = 'DE' WITH CHECK OPTION",
        );

        staging.copy("german");
        assert_eq!(staging.dev.table("stage.everyone"), ["1|DE|default", "9|FR|old"]);

        staging.production.execute("INSERT INTO stage.german VALUES (2, 'FR')");
        staging.refuse("german").assert_sqlstate("44000");
    });
}

#[test]
fn a_foreign_table_is_replaced_on_its_own_server() {
    Staging::for_each_transport(|staging| {
        staging.create_small_table("far");
        let (source, login) = (&staging.source, &staging.source_reader);
        source.execute(&format!("GRANT ALL ON crm.far TO {login}"));
        staging.dev.execute(&format!(
            "CREATE EXTENSION postgres_fdw;
             CREATE SERVER elsewhere FOREIGN DATA WRAPPER postgres_fdw OPTIONS ({});
             CREATE USER MAPPING FOR CURRENT_USER SERVER elsewhere OPTIONS ({});
             DROP TABLE stage.far;
             CREATE FOREIGN TABLE stage.far (id int, note text)
               SERVER elsewhere OPTIONS (schema_name 'crm')",
            source.server_options(),
            login.mapping_options(),
        ));

        staging.copy("far");
        assert_eq!(source.table("crm.far"), ["1|new", "2|new"]);
    });
}

#[test]
fn an_unlogged_table_loads_and_stays_unlogged() {
    Staging::for_each_path(|staging| {
        staging.create_small_table("scratch");
        staging.execute_on_both("ALTER TABLE stage.scratch SET UNLOGGED, ADD PRIMARY KEY (id)");

        staging.copy("scratch");
        staging.assert_sound("scratch");
        let persistence = "SELECT DISTINCT relpersistence FROM pg_class WHERE relname ^@ 'scratch'";
        assert_eq!(staging.dev.value(persistence), "u");
    });
}

#[test]
fn a_temporary_table_is_loaded_by_the_original_import() {
    let staging = Staging::default();
    staging.create_small_table("customer");
    staging.dev.execute(
        "CREATE TEMPORARY TABLE customer (id int PRIMARY KEY, note text);
         INSERT INTO customer VALUES (5, 'old')",
    );
    let target = json!({"targets": [{"schema": "pg_temp", "name": "customer"}]});

    let answer = staging.dev.run(&staging.action_with("customer", target));

    assert_eq!(answer["reason"], "table_missing", "{answer}");
    assert_eq!(staging.dev.table("pg_temp.customer"), ["-2|source"]);
    assert_eq!(staging.dev.table("stage.customer"), ["-1|old"]);
}

#[test]
fn a_materialized_view_is_no_target() {
    let staging = Staging::default();
    staging.execute_on_both("CREATE MATERIALIZED VIEW stage.totals AS SELECT random()");

    staging.refuse("totals").assert_sqlstate("42809").assert_mentions("totals");
}

#[test]
fn production_may_hold_a_view_or_a_populated_materialized_view() {
    Staging::for_each_transport(|staging| {
        staging.production.execute(
            "CREATE VIEW stage.live AS SELECT generate_series(1, 3) AS id;
             CREATE MATERIALIZED VIEW stage.stored AS TABLE stage.live;
             CREATE MATERIALIZED VIEW stage.unfilled AS TABLE stage.live WITH NO DATA",
        );
        for table in ["live", "stored", "unfilled"] {
            staging.dev.execute(&format!("CREATE TABLE stage.{table} AS SELECT -1 AS id"));
        }
        staging.set_option("streams", "2");

        staging.copy("live");
        staging.copy("stored");
        staging.decline("unfilled", "table_empty");
    });
}

#[test]
fn a_long_run_of_empty_pages_hides_no_row() {
    Staging::for_each_transport(|staging| {
        staging.create_large_table("sparse");
        for (streams, emptied) in
            [("1", "id BETWEEN 50 AND 19000"), ("4", "false"), ("4", "id < 50")]
        {
            staging.production.execute(&format!("DELETE FROM stage.sparse WHERE {emptied}"));
            staging.production.execute("VACUUM stage.sparse");
            staging.production.execute(
                "UPDATE pg_class SET relpages = 0, reltuples = -1 WHERE relname = 'sparse'",
            );
            staging.set_option("streams", streams);

            staging.copy("sparse");
        }
    });
}
