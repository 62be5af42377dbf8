//! Triggers and rules see a load as they see TRUNCATE and INSERT.

use dsgate_tests::Staging;

const CREATE_JOURNAL: &str = "
    CREATE TABLE journal (number serial, entry text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
      INSERT INTO journal (entry) VALUES (concat_ws(' ', TG_WHEN, TG_OP, TG_LEVEL, NEW.id));
      RETURN NEW;
    END $$";

fn journal(staging: &Staging) -> Vec<String> {
    staging.dev.rows("SELECT entry FROM journal ORDER BY number")
}

#[test]
fn each_kind_of_trigger_fires_also_when_it_is_the_only_one() {
    let triggers: [(&str, &str, &[&str]); 6] = [
        ("BEFORE INSERT", "ROW", &["BEFORE INSERT ROW 1", "BEFORE INSERT ROW 2"]),
        ("AFTER INSERT", "ROW", &["AFTER INSERT ROW 1", "AFTER INSERT ROW 2"]),
        ("BEFORE INSERT", "STATEMENT", &["BEFORE INSERT STATEMENT"]),
        ("AFTER INSERT", "STATEMENT", &["AFTER INSERT STATEMENT"]),
        ("AFTER TRUNCATE", "STATEMENT", &["AFTER TRUNCATE STATEMENT"]),
        ("AFTER DELETE", "ROW", &[]),
    ];
    Staging::for_each_transport(|staging| {
        staging.create_small_table("item");
        staging.dev.execute(CREATE_JOURNAL);
        for (event, level, expected) in triggers {
            staging.dev.execute(&format!(
                "TRUNCATE journal;
                 CREATE OR REPLACE TRIGGER note {event} ON stage.item
                   FOR EACH {level} EXECUTE FUNCTION note()"
            ));

            staging.copy("item");
            assert_eq!(journal(staging), expected);
        }
    });
}

#[test]
fn a_trigger_may_change_and_skip_rows_and_read_the_transition_table() {
    Staging::for_each_transport(|staging| {
        staging.create_small_table("item");
        staging.dev.execute(CREATE_JOURNAL);
        staging.dev.execute(
            "CREATE FUNCTION edit() RETURNS trigger LANGUAGE plpgsql AS
               $$ BEGIN NEW.note = 'edited'; RETURN CASE WHEN NEW.id = 2 THEN NEW END; END $$;
             CREATE FUNCTION sum_up() RETURNS trigger LANGUAGE plpgsql AS
               $$ BEGIN INSERT INTO journal (entry) SELECT note FROM loaded; RETURN NULL; END $$;
             CREATE TRIGGER edit BEFORE INSERT ON stage.item FOR EACH ROW EXECUTE FUNCTION edit();
             CREATE TRIGGER sum_up AFTER INSERT ON stage.item REFERENCING NEW TABLE AS loaded
               EXECUTE FUNCTION sum_up()",
        );

        staging.stage("item");

        assert_eq!(staging.dev.table("stage.item"), ["2|edited"]);
        assert_eq!(journal(staging), ["edited"]);
    });
}

#[test]
fn a_triggers_error_is_local_whatever_its_sqlstate() {
    Staging::for_each_transport(|staging| {
        staging.create_small_table("item");
        staging.dev.execute(
            "CREATE FUNCTION object() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               IF NEW.id = 2 THEN RAISE 'objection' USING ERRCODE = '08006'; END IF; RETURN NEW;
             END $$;
             CREATE TRIGGER object BEFORE INSERT ON stage.item FOR EACH ROW EXECUTE FUNCTION object()",
        );

        staging.refuse("item").assert_sqlstate("08006").assert_mentions("objection");
    });
}

#[test]
fn a_trigger_may_itself_load_another_table() {
    Staging::for_each_transport(|staging| {
        staging.create_large_table("item");
        staging.create_small_table("lookup");
        staging.dev.execute(
            "CREATE FUNCTION refresh() RETURNS trigger LANGUAGE plpgsql AS
               $$ BEGIN PERFORM dsgate.try_stage('7', 'stage.lookup'); RETURN NEW; END $$;
             CREATE TRIGGER refresh BEFORE INSERT ON stage.item
               FOR EACH ROW WHEN (NEW.id = 5) EXECUTE FUNCTION refresh()",
        );

        staging.copy("item");
        staging.assert_same_rows("lookup");
    });
}

#[test]
fn rules_get_every_row_although_they_repeat_the_query() {
    Staging::for_each_transport(|staging| {
        staging.create_small_table("item");
        staging.dev.execute(CREATE_JOURNAL);
        staging.dev.execute(
            "CREATE RULE also AS ON INSERT TO stage.item
               DO ALSO INSERT INTO journal (entry) VALUES ('also ' || NEW.id);
             CREATE RULE divert AS ON INSERT TO stage.item WHERE NEW.id = 2
               DO INSTEAD INSERT INTO journal (entry) VALUES ('instead ' || NEW.id)",
        );

        staging.stage("item");

        assert_eq!(staging.dev.table("stage.item"), ["1|new"]);
        assert_eq!(journal(staging), ["also 1", "also 2", "instead 2"]);
    });
}
