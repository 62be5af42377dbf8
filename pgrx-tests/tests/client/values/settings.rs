//! Neither the reader's defaults on production nor the caller's settings change a value.

use dsgate_tests::{RandomTable, Staging, json, sample_types};

const ON_PRODUCTION: [&str; 13] = [
    "extra_float_digits = 0",
    "DateStyle = 'SQL, DMY'",
    "IntervalStyle = sql_standard",
    "TimeZone = 'Asia/Kolkata'",
    "bytea_output = escape",
    "client_encoding = LATIN1",
    "standard_conforming_strings = off",
    "search_path = stage",
    "quote_all_identifiers = on",
    "default_transaction_isolation = serializable",
    "statement_timeout = 1000",
    "idle_in_transaction_session_timeout = 1",
    "xmloption = document",
];

const IN_THE_CALLER: &str = "
    SET DateStyle = 'SQL, MDY'; SET IntervalStyle = sql_standard; SET TimeZone = 'America/Lima';
    SET array_nulls = off; SET xmloption = document; SET client_encoding = LATIN1;
    SET standard_conforming_strings = off; SET search_path = stage; SET extra_float_digits = -3";

fn give_the_reader_odd_defaults(staging: &Staging) {
    for setting in ON_PRODUCTION {
        let reader = &staging.production_reader;
        staging.production.execute(&format!("ALTER ROLE {reader} SET {setting}"));
    }
}

#[test]
fn odd_settings_on_both_sides_change_no_value() {
    Staging::for_each_path(|staging| {
        sample_types::create_user_types(staging);
        give_the_reader_odd_defaults(staging);
        // Inside a composite a value travels as text, which is where settings matter.
        staging.execute_on_both(
            "CREATE TYPE reading AS (
               value float8, day date, at timestamptz, lasted interval, raw bytea, note xml,
               labels text[], kind regtype)",
        );
        staging.create_filled("as_text", "id int", "(1)", "(0)");
        staging.execute_on_both("ALTER TABLE stage.as_text ADD reading reading");
        staging.production.execute(
            r"UPDATE stage.as_text SET reading = (
                0.1::float8 + 0.2, '2024-03-04', '1900-03-04 05:06+00', '-1 day +2 hours', '\x5c00',
                'ä <b/>', ARRAY[NULL, 'NULL', '日本'], 'mood')",
        );
        let caller = staging.dev.connect();
        caller.execute(IN_THE_CALLER);

        staging.assert_staged(&caller.run(&staging.action("as_text")));
        staging.assert_same_rows("as_text");

        let every_type = RandomTable::of_every_type("every_type");
        every_type.assert_arrives_for(&caller, staging);
    });
}

#[test]
fn a_filter_means_the_same_whatever_the_readers_defaults() {
    Staging::for_each_transport(|staging| {
        give_the_reader_odd_defaults(staging);
        let rows = r"('a\n', '2024-03-04 00:00+00'), ('other', '2024-03-04 00:00+00')";
        staging.create_filled("event", "note text, at timestamptz", rows, "('old')");

        let filter = json!({"stageWhere": r"note = 'a\n' AND at = '2024-03-04'"});

        assert_eq!(staging.stage_with("event", filter)["rows_processed"], 1);
    });
}

#[test]
fn the_readers_statement_timeout_does_not_cut_a_copy_short() {
    let staging = Staging::default();
    give_the_reader_odd_defaults(&staging);
    staging.create_small_table("item");

    staging.stage_with("item", json!({"stageWhere": "pg_sleep(0.6)::text = ''"}));

    staging.assert_same_rows("item");
}

#[test]
fn a_load_leaves_the_callers_settings_alone_and_its_triggers_see_them() {
    let staging = Staging::default();
    staging.create_small_table("item");
    let settings = "concat_ws(' ', current_setting('DateStyle'), current_setting('TimeZone'),
                    current_setting('search_path'), current_setting('array_nulls'), current_user)";
    staging.dev.execute(&format!(
        "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN NEW.note = {settings}; RETURN NEW; END $$;
         CREATE TRIGGER stamp BEFORE INSERT ON stage.item FOR EACH ROW EXECUTE FUNCTION stamp();
         BEGIN; {IN_THE_CALLER}"
    ));
    let before = staging.dev.value(&format!("SELECT {settings}"));

    staging.stage("item");

    assert_eq!(staging.dev.value(&format!("SELECT {settings}")), before);
    assert_eq!(staging.dev.value("SELECT DISTINCT note FROM stage.item"), before);
}
