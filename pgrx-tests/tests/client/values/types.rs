//! Each type by itself, and random tables of them.

use dsgate_tests::{RandomTable, Staging, sample_types};

#[test]
fn every_type_and_its_array_arrive_identical() {
    Staging::for_each_path(|staging| {
        sample_types::create_user_types(staging);
        for (number, sample) in sample_types::all().enumerate() {
            RandomTable::of_type(&format!("type_{number}"), sample).assert_arrives(staging);
        }
    });
}

#[test]
fn the_samples_leave_out_no_built_in_type() {
    let staging = Staging::default();
    let samples: Vec<_> = sample_types::BUILT_IN.iter().map(|sample| sample.name).collect();

    let left_out = staging.dev.rows(&format!(
        "SELECT typname FROM pg_type
         WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm')
           AND typarray <> 0 AND oid <> ALL (string_to_array('{}', ';')::regtype[])",
        samples.join(";")
    ));

    assert_eq!(left_out, ["gtsvector"], "only a type without input function may be left out");
}

#[test]
fn random_tables_arrive_identical() {
    Staging::for_each_path(|staging| RandomTable::assert_seeds_arrive(staging, 0..12));
}

#[test]
fn arrays_keep_their_dimensions_and_bounds() {
    Staging::for_each_path(|staging| {
        let rows = "('[-2:-1][5:6]={{1,NULL},{3,4}}', '[0:0]={\"\"}'), ('{}', '{{{a}},{{NULL}}}')";
        staging.create_filled("grid", "numbers int[], words text[]", rows, "(NULL)");

        staging.copy("grid");
    });
}

#[test]
fn a_narrower_numeric_is_a_mismatch_and_never_rounds() {
    let staging = Staging::default();
    staging.create_filled("rate", "value numeric", "(7e-17)", "(1)");
    staging.dev.execute("ALTER TABLE stage.rate ALTER value TYPE numeric(10, 2)");

    let differences = staging.decline("rate", "structure_mismatch")["differences"].to_string();

    assert!(differences.contains("numeric(10,2)"), "{differences}");
}

#[test]
fn a_domain_or_composite_of_the_same_name_but_another_make_is_a_mismatch() {
    let staging = Staging::default();
    staging
        .production
        .execute("CREATE DOMAIN price AS numeric; CREATE TYPE pair AS (first text, last text)");
    staging.dev.execute(
        "CREATE DOMAIN price AS numeric(10, 2); CREATE TYPE pair AS (last text, first text)",
    );
    for (table, column_type, value) in [
        ("rounded", "price", "7e-17"),
        ("rounded_array", "price[]", "'{7e-17}'"),
        ("swapped", "pair", "'(Ada,Lovelace)'"),
    ] {
        staging.execute_on_both(&format!("CREATE TABLE stage.{table} (value {column_type})"));
        staging.production.execute(&format!("INSERT INTO stage.{table} VALUES ({value})"));

        staging.decline(table, "structure_mismatch");
    }
}

#[test]
fn an_enum_arrives_by_its_labels_and_a_label_unknown_here_is_an_error() {
    Staging::for_each_path(|staging| {
        staging.production.execute("CREATE TYPE state AS ENUM ('open', 'Open', 'lost')");
        staging.dev.execute("CREATE TYPE state AS ENUM ('Open', 'open')");
        staging.execute_on_both("CREATE TABLE stage.item (state state)");
        staging.production.execute(
            "INSERT INTO stage.item VALUES ('open'), ('Open'), (NULL), ('Open'), ('open')",
        );
        staging.copy("item");

        staging.production.execute("INSERT INTO stage.item VALUES ('lost')");
        staging.refuse("item").assert_sqlstate("22P02");
    });
}

#[test]
fn a_value_far_larger_than_a_batch_arrives_identical() {
    Staging::for_each_path(|staging| {
        staging.create_table("blob", "id int, content bytea");
        staging.production.execute(
            "ALTER TABLE stage.blob ALTER content SET STORAGE EXTERNAL;
             INSERT INTO stage.blob
             VALUES (1, 'a'), (2, convert_to(repeat(md5('x'), 50 * 32768), 'UTF8')), (3, 'b')",
        );

        staging.stage("blob");

        let digests = "SELECT id, length(content), md5(content) FROM stage.blob ORDER BY id";
        assert_eq!(staging.dev.rows(digests), staging.production.rows(digests));
    });
}

#[test]
fn a_regclass_names_the_same_table_whatever_the_callers_path() {
    Staging::for_each_path(|staging| {
        staging.create_filled("control", "job regclass", "('stage.control')", "(NULL)");
        staging.dev.execute("CREATE TABLE public.control ()");

        staging.stage("control");

        assert_eq!(staging.dev.table("stage.control"), ["stage.control"]);
    });
}
