//! Generated, default, reordered and oddly named columns.

use dsgate_tests::{Staging, json, literal, quoted};

#[test]
fn a_generated_column_in_mid_table_is_computed_here() {
    Staging::for_each_path(|staging| {
        let columns = |factor| {
            format!("id int, scaled int GENERATED ALWAYS AS (id * {factor}) STORED, note text")
        };
        staging.production.execute(&format!("CREATE TABLE stage.item ({})", columns(2)));
        staging.production.execute("INSERT INTO stage.item (id, note) VALUES (1, 'a'), (2, NULL)");
        staging.dev.execute(&format!("CREATE TABLE stage.item ({})", columns(10)));

        staging.stage("item");
        assert_eq!(staging.dev.table("stage.item"), ["1|10|a", "2|20|NULL"]);
    });
}

#[test]
fn a_column_generated_on_production_alone_is_copied() {
    Staging::for_each_path(|staging| {
        staging.production.execute(
            "CREATE TABLE stage.item (id int, twice int GENERATED ALWAYS AS (id * 2) STORED);
             INSERT INTO stage.item VALUES (21)",
        );
        staging.dev.execute("CREATE TABLE stage.item (id int, twice int)");

        staging.copy("item");
    });
}

#[test]
fn tables_with_no_column_to_copy_get_the_right_number_of_rows() {
    Staging::for_each_path(|staging| {
        for (table, columns) in
            [("derived", "one int GENERATED ALWAYS AS (1) STORED"), ("bare", "")]
        {
            staging.create_table(table, columns);
            let fill = format!("INSERT INTO stage.{table} SELECT FROM generate_series(1, 3)");
            staging.production.execute(&fill);

            assert_eq!(staging.copy(table)["rows_processed"], 3);
        }
    });
}

#[test]
fn columns_left_out_get_their_defaults_row_by_row_and_nulls_stay_null() {
    Staging::for_each_path(|staging| {
        staging.production.execute(
            "CREATE TABLE stage.item (id int, note text);
             INSERT INTO stage.item VALUES (1, NULL), (2, 'given')",
        );
        staging.dev.execute(
            "CREATE DOMAIN origin AS text NOT NULL DEFAULT 'domain';
             CREATE TABLE stage.item (
               sqdv_row int GENERATED ALWAYS AS IDENTITY, id int, sqdv_serial serial,
               note text DEFAULT 'default', sqdv_origin origin, sqdv_none text)",
        );

        staging.stage("item");
        let rows = staging.dev.table("stage.item");
        assert_eq!(rows, ["1|1|1|NULL|domain|NULL", "2|2|2|given|domain|NULL"]);
    });
}

#[test]
fn columns_match_by_name_whatever_was_dropped_or_added() {
    Staging::for_each_path(|staging| {
        staging.production.execute(
            "CREATE TABLE stage.person (id int, secret text, first text);
             INSERT INTO stage.person VALUES (1, 'dropped', 'Ada');
             ALTER TABLE stage.person DROP secret, ADD last text DEFAULT 'Lovelace';
             INSERT INTO stage.person VALUES (2, 'Alan', 'Turing')",
        );
        staging.dev.execute(
            "CREATE TABLE stage.person (gone bigint, id int, last text, first text);
             ALTER TABLE stage.person DROP gone",
        );

        staging.stage("person");
        assert_eq!(staging.dev.table("stage.person"), ["1|Lovelace|Ada", "2|Turing|Alan"]);
    });
}

#[test]
fn the_bytes_of_a_dropped_column_do_not_arrive() {
    Staging::for_each_path(|staging| {
        staging.create_filled("person", "id int, pin text, n int", "(1, 'sesame', 2)", "(0)");
        staging.execute_on_both("ALTER TABLE stage.person DROP pin");
        staging.dev.execute("CREATE EXTENSION pageinspect");

        staging.copy("person");
        let found = "SELECT position('sesame' IN get_raw_page('stage.person', 0))";
        assert_eq!(staging.dev.value(found), "0");
    });
}

#[test]
fn the_widest_table_loads() {
    Staging::for_each_path(|staging| {
        let columns: Vec<_> = (0..1600).map(|n| format!("c{n} int2 DEFAULT {n}")).collect();
        staging.create_filled("wide", &columns.join(", "), "(1), (NULL)", "(0)");

        staging.copy("wide");
    });
}

#[test]
fn odd_names_load_and_mask() {
    let names = ["a\"b", "a.b", "MixedCase", "select", "Größe", "/BIC/ZAMT", "it's \\ $1 %s; --"];
    Staging::for_each_path(|staging| {
        staging.dev.execute(
            "CREATE SCHEMA dws_konfig;
             CREATE TABLE dws_konfig.vv_anonymisierung
               (schema_name text, tabellen_name text, spalten_name text, ausdruck text)",
        );
        for name in names {
            let column = quoted(name);
            let columns = format!("id serial PRIMARY KEY, {column} text");
            staging.create_filled(name, &columns, "(1, 'raw')", "(1, 'old')");
            staging.copy(name);

            let (text, mask) = (literal(name), literal(&format!("upper({column})")));
            staging.dev.execute(&format!(
                "INSERT INTO dws_konfig.vv_anonymisierung VALUES ('stage', {text}, {text}, {mask})"
            ));
            staging.stage_with(name, json!({"doAnonymize": "Y", "stageMode": "merge"}));
            assert_eq!(staging.dev.table(&format!("stage.{column}")), ["1|RAW"]);
        }
    });
}
