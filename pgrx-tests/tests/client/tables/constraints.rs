//! A row that breaks one of the target's constraints is an error, and never starts the fallback.

use dsgate_tests::{Staging, json};

#[test]
fn every_kind_of_constraint_holds_in_replacing_and_appending_loads() {
    let constraints = [
        ("ADD CONSTRAINT guard CHECK (id < 2)", "23514", "guard"),
        ("ADD CONSTRAINT guard CHECK (id < 2) NOT VALID", "23514", "guard"),
        ("ALTER note SET NOT NULL", "23502", "note"),
        ("ADD CONSTRAINT guard UNIQUE (code)", "23505", "guard"),
        ("ADD CONSTRAINT guard PRIMARY KEY (code) DEFERRABLE", "23505", "guard"),
        ("ADD CONSTRAINT guard UNIQUE (code) INITIALLY DEFERRED", "23505", "guard"),
        ("ADD CONSTRAINT guard EXCLUDE USING gist (span WITH &&)", "23P01", "guard"),
        (
            "ADD sqdv_guard int NOT NULL DEFAULT 0, ALTER sqdv_guard SET DEFAULT NULL",
            "23502",
            "guard",
        ),
    ];
    Staging::for_each_path(|staging| {
        for (number, (constraint, sqlstate, name)) in constraints.into_iter().enumerate() {
            let table = format!("booking_{number}");
            staging.create_filled(
                &table,
                "id int, code int, span int4range, note text",
                "(1, 7, '[1,5)', 'a'), (2, 7, '[4,9)', NULL)",
                "(0, 0, 'empty', 'old')",
            );
            staging.dev.execute(&format!("ALTER TABLE stage.{table} {constraint}"));

            for mode in ["replace", "append"] {
                println!("{constraint}, {mode}");
                let action = staging.action_with(&table, json!({"stageMode": mode}));
                staging.dev.run_error(&action).assert_sqlstate(sqlstate).assert_mentions(name);
                assert_eq!(staging.dev.rows(&format!("SELECT note FROM stage.{table}")), ["old"]);
            }
            staging.dev.execute(&format!("DROP TABLE stage.{table}"));
        }
    });
}

#[test]
fn an_append_collides_with_the_rows_already_there() {
    Staging::for_each_path(|staging| {
        staging.create_filled("vv_item", "id int PRIMARY KEY", "(1), (2)", "(2)");

        staging.refuse("vv_item").assert_sqlstate("23505").assert_mentions("vv_item_pkey");
    });
}

#[test]
fn a_domain_checks_each_value_wherever_it_is_nested() {
    Staging::for_each_path(|staging| {
        staging.production.execute("CREATE DOMAIN amount AS int");
        staging.dev.execute("CREATE DOMAIN amount AS int NOT NULL CHECK (VALUE > 0)");
        staging.execute_on_both("CREATE TYPE item AS (quantity amount)");
        for (table, column_type, good, bad, sqlstate) in [
            ("negative", "amount", "1", "-1", "23514"),
            ("missing", "amount", "1", "NULL", "23502"),
            ("in_array", "amount[]", "'{1}'", "'{1,-1}'", "23514"),
            ("in_row", "item", "'(1)'", "'(-1)'", "23514"),
        ] {
            staging.execute_on_both(&format!(
                "CREATE TABLE stage.{table} (value {column_type});
                 INSERT INTO stage.{table} VALUES ({good})"
            ));
            staging.production.execute(&format!("INSERT INTO stage.{table} VALUES ({bad})"));

            staging.refuse(table).assert_sqlstate(sqlstate).assert_mentions("amount");
        }
    });
}

#[test]
fn a_column_left_out_is_checked_against_its_domain() {
    Staging::for_each_loader(|staging| {
        staging.production.execute("CREATE TABLE stage.item AS SELECT 1 AS id");
        staging.dev.execute(
            "CREATE DOMAIN required AS int NOT NULL;
             CREATE TABLE stage.item (id int, sqdv_batch required)",
        );

        staging.refuse("item").assert_sqlstate("23502");
    });
}

#[test]
fn an_enum_label_that_the_target_lacks_is_an_error() {
    Staging::for_each_path(|staging| {
        staging.execute_on_both(
            "CREATE TYPE colour AS ENUM ('red');
             CREATE TABLE stage.car (paint colour);
             INSERT INTO stage.car VALUES ('red')",
        );
        staging.production.execute("ALTER TYPE colour ADD VALUE 'teal'");
        staging.production.execute("INSERT INTO stage.car VALUES ('teal')");

        staging.refuse("car").assert_sqlstate("22P02").assert_mentions("colour");
    });
}

#[test]
fn an_index_that_is_rebuilt_after_a_large_load_still_enforces_its_constraint() {
    let staging = Staging::default();
    for (table, constraint, sqlstate) in [
        ("keyed", "UNIQUE (id)", "23505"),
        ("excluding", "EXCLUDE USING hash (id WITH =)", "23P01"),
    ] {
        staging.create_large_table(table);
        staging.production.execute(&format!("INSERT INTO stage.{table} VALUES (1, 'again')"));
        staging.dev.execute(&format!("ALTER TABLE stage.{table} ADD {constraint}"));

        staging.refuse(table).assert_sqlstate(sqlstate);
    }
}
