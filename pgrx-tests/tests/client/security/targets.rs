//! Privileges and policies on the target.

use dsgate_tests::{Staging, json};

use super::operator_with;

#[test]
fn a_load_needs_exactly_what_the_same_statements_would() {
    Staging::for_each_path(|staging| {
        let (operator, caller) = operator_with(staging, "SELECT");
        staging.dev.execute("ALTER TABLE stage.item ADD PRIMARY KEY (id)");
        for (privileges, mode, is_enough) in [
            ("SELECT, DELETE, TRUNCATE", "append", false),
            ("SELECT, DELETE, TRUNCATE", "replace", false),
            ("INSERT (id), TRUNCATE", "replace", false),
            ("INSERT, SELECT, UPDATE, DELETE", "replace", false),
            ("INSERT, SELECT", "merge", false),
            ("INSERT (id, note)", "append", true),
            ("INSERT (id, note), TRUNCATE", "replace", true),
            ("INSERT, SELECT, UPDATE", "merge", true),
        ] {
            println!("{mode} with {privileges}");
            staging.dev.execute(&format!(
                "REVOKE ALL ON stage.item FROM {operator};
                 GRANT {privileges} ON stage.item TO {operator}"
            ));
            let extra = json!({"stageMode": mode});
            if is_enough {
                assert_eq!(caller.run(&staging.action_with("item", extra))["rows_processed"], 2);
            } else {
                staging.refuse_in(&caller, "item", extra).assert_sqlstate("42501");
            }
        }
    });
}

#[test]
fn a_referenced_table_needs_the_same_privilege_to_be_emptied() {
    let staging = Staging::default();
    let (_, caller) = operator_with(&staging, "SELECT, INSERT, DELETE");
    staging.dev.execute(
        "ALTER TABLE stage.item ADD PRIMARY KEY (id);
         CREATE TABLE stage.orders (item int REFERENCES stage.item)",
    );

    staging.refuse_in(&caller, "item", json!({})).assert_sqlstate("42501");
}

#[test]
fn a_caller_without_privileges_cannot_even_queue_for_a_lock() {
    let staging = Staging::default();
    let (_, caller) = operator_with(&staging, "SELECT");
    let reader = staging.dev.connect();
    reader.execute("BEGIN; TABLE stage.item");
    caller.execute("SET lock_timeout = '5s'");

    staging.refuse_in(&caller, "item", json!({})).assert_sqlstate("42501");
}

#[test]
fn the_targets_schema_must_be_usable() {
    let staging = Staging::default();
    let (operator, caller) = operator_with(&staging, "ALL");
    staging.dev.execute(&format!("REVOKE USAGE ON SCHEMA stage FROM {operator}"));

    staging.refuse_in(&caller, "item", json!({})).assert_sqlstate("42501");
}

#[test]
fn policies_check_every_loaded_row() {
    Staging::for_each_transport(|staging| {
        let (_, caller) = operator_with(staging, "ALL");
        staging.dev.execute(
            "ALTER TABLE stage.item ENABLE ROW LEVEL SECURITY;
             CREATE POLICY small ON stage.item WITH CHECK (id < 2)",
        );

        let error = staging.refuse_in(&caller, "item", json!({}));
        error.assert_sqlstate("42501").assert_mentions("row-level security");

        staging.dev.execute("ALTER POLICY small ON stage.item WITH CHECK (id < 3)");
        staging.assert_staged(&caller.run(&staging.action("item")));
        staging.assert_same_rows("item");
    });
}

#[test]
fn a_read_only_transaction_may_plan_but_not_load() {
    Staging::for_each_loader(|staging| {
        staging.create_small_table("item");
        let caller = staging.dev.connect();
        caller.execute("SET default_transaction_read_only = on");

        assert_eq!(caller.plan(&staging.action("item"))["route"], "stage");
        for mode in ["replace", "append"] {
            staging.refuse_in(&caller, "item", json!({"stageMode": mode})).assert_sqlstate("25006");
        }
    });
}

#[test]
fn a_system_catalog_is_no_target() {
    let staging = Staging::default();
    let before = staging.dev.checksum("pg_description");
    for mode in ["replace", "append"] {
        let target = json!([{"schema": "pg_catalog", "name": "pg_description"}]);
        let action = staging.action_with("item", json!({"targets": target, "stageMode": mode}));

        staging.dev.run_error(&action).assert_sqlstate("42");
    }
    assert_eq!(staging.dev.checksum("pg_description"), before);
}

#[test]
fn a_sequence_moves_only_for_a_caller_who_may_move_it() {
    let staging = Staging::default();
    let (operator, caller) = operator_with(&staging, "INSERT, TRUNCATE");
    staging.dev.execute(
        "CREATE SEQUENCE stage.foreign_numbers;
         ALTER TABLE stage.item ALTER id SET DEFAULT nextval('stage.foreign_numbers')",
    );
    let position = || staging.dev.value("SELECT last_value FROM stage.foreign_numbers");

    staging.assert_staged(&caller.run(&staging.action("item")));
    assert_eq!(position(), "1");
    let notices = caller.take_notices();
    let warns = |notice: &&dsgate_tests::Notice| notice.severity == "WARNING";
    assert!(notices.iter().filter(warns).any(|notice| notice.message.contains("foreign_numbers")));

    staging.dev.execute(&format!("GRANT ALL ON stage.foreign_numbers TO {operator}"));
    staging.assert_staged(&caller.run(&staging.action("item")));
    assert_eq!(position(), "2");
}

#[test]
fn a_caller_who_does_not_own_the_table_still_leaves_it_ready_for_use() {
    let staging = Staging::default();
    let (_, caller) = operator_with(&staging, "INSERT, TRUNCATE");
    staging.dev.execute(
        "ALTER TABLE stage.item ADD PRIMARY KEY (id), ALTER id ADD GENERATED ALWAYS AS IDENTITY",
    );

    staging.assert_staged(&caller.run(&staging.action("item")));

    staging.assert_sound("item");
    assert_eq!(staging.dev.value("INSERT INTO stage.item DEFAULT VALUES RETURNING id"), "3");
    assert_eq!(staging.dev.count("pg_stats WHERE tablename = 'item'"), 2);
}

#[test]
fn the_targets_code_never_runs_as_anyone_but_the_caller_or_its_owner() {
    Staging::for_each_loader(|staging| {
        let (operator, caller) = operator_with(staging, "ALL");
        staging.dev.execute(&format!(
            "DELETE FROM stage.item;
             CREATE FUNCTION checked(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
               ASSERT current_user = '{operator}', current_user; RETURN $1;
             END $$;
             ALTER TABLE stage.item OWNER TO {operator};
             CREATE INDEX ON stage.item (checked(id));
             ALTER TABLE stage.item ADD sqdv_user text DEFAULT current_user, ADD CHECK (checked(id) > 0)"
        ));

        staging.assert_staged(&caller.run(&staging.action("item")));

        assert_eq!(staging.dev.value("SELECT DISTINCT sqdv_user FROM stage.item"), operator.name);
    });
}
