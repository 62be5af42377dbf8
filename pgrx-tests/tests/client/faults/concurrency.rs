//! Other sessions at work on the target.

use std::thread;

use dsgate_tests::{Roadblock, Session, Staging};

fn wait_until_blocked(observer: &Session, pid: u32) {
    observer.wait_for(&format!("SELECT pg_blocking_pids({pid}) <> '{{}}'"));
}

#[test]
fn two_replacing_runs_on_one_target_take_turns() {
    Staging::for_each_path(|staging| {
        staging.create_large_table("item");
        let roadblock = Roadblock::in_table(&staging.production, "item");
        let (second, action) = (staging.dev.connect(), staging.action("item"));
        let second_pid = second.backend_pid();

        let first = staging.run_while("item", |_| {
            roadblock.wait_for_reader();
            thread::scope(|scope| {
                scope.spawn(|| staging.assert_staged(&second.run(&action)));
                wait_until_blocked(&staging.dev.connect(), second_pid);
                roadblock.open();
            });
        });

        staging.assert_staged(&first.unwrap());
        staging.assert_same_rows("item");
    });
}

#[test]
fn racing_runs_neither_deadlock_nor_double_the_rows() {
    let staging = Staging::default();
    staging.create_small_table("item");
    staging.create_small_table("base");
    staging.execute_on_both("CREATE VIEW stage.by_view AS TABLE stage.base");
    for table in ["item", "by_view"] {
        let action = staging.action(table);
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let caller = staging.dev.connect();
                    for _ in 0..10 {
                        staging.assert_staged(&caller.run(&action));
                        assert_eq!(caller.count(&format!("stage.{table}")), 2);
                    }
                });
            }
        });
    }
}

#[test]
fn a_reader_waits_for_a_replacing_load_and_then_sees_all_of_it() {
    Staging::for_each_loader(|staging| {
        staging.create_large_table("item");
        let roadblock = Roadblock::in_table(&staging.production, "item");
        let (reader, size) = (staging.dev.connect(), staging.dev_size());
        let reader_pid = reader.backend_pid();

        let outcome = staging.run_while("item", |_| {
            staging.wait_for_written_rows(size);
            thread::scope(|scope| {
                scope.spawn(|| assert_eq!(reader.count("stage.item"), Staging::LARGE_ROWS));
                wait_until_blocked(&staging.dev.connect(), reader_pid);
                roadblock.open();
            });
        });

        staging.assert_staged(&outcome.unwrap());
    });
}

#[test]
fn an_append_blocks_no_reader_and_shows_nothing_early() {
    Staging::for_each_loader(|staging| {
        staging.create_large_table("vv_item");
        let roadblock = Roadblock::in_table(&staging.production, "vv_item");
        let size = staging.dev_size();

        let outcome = staging.run_while("vv_item", |_| {
            staging.wait_for_written_rows(size);
            assert_eq!(staging.dev.connect().table("stage.vv_item"), ["-1|old"]);
            roadblock.open();
        });

        assert_eq!(outcome.unwrap()["rows_processed"], Staging::LARGE_ROWS);
    });
}

#[test]
fn a_target_altered_while_the_run_waits_for_it_is_judged_as_it_is_then() {
    Staging::for_each_transport(|staging| {
        staging.create_small_table("item");
        let other = staging.dev.connect();
        other.execute("BEGIN; ALTER TABLE stage.item ALTER id TYPE bigint");

        let outcome = staging.run_while("item", |caller| {
            wait_until_blocked(&other, caller);
            other.execute("COMMIT");
        });

        staging.assert_fell_back("item", &outcome.unwrap(), "structure_mismatch");
    });
}

#[test]
fn a_lock_timeout_on_the_target_is_an_error_and_not_a_busy_production() {
    let staging = Staging::default();
    staging.create_small_table("item");
    let other = staging.dev.connect();
    other.execute("BEGIN; TABLE stage.item");
    staging.dev.execute("SET lock_timeout = '100ms'");

    staging.refuse("item").assert_sqlstate("55P03");
}

#[test]
fn a_key_is_checked_against_rows_newer_than_the_callers_snapshot() {
    let staging = Staging::default();
    staging.create_filled("customer", "id int PRIMARY KEY", "(1)", "(1), (2)");
    staging.dev.execute("CREATE TABLE stage.orders (customer int REFERENCES stage.customer)");
    let caller = staging.dev.connect();
    caller.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    staging.dev.execute("INSERT INTO stage.orders VALUES (2)");

    caller.run_error(&staging.action("customer")).assert_sqlstate("23503");
}

#[test]
fn a_caller_with_an_old_snapshot_loads_the_table_as_it_is_now() {
    let staging = Staging::default();
    staging.create_small_table("retyped");
    staging.create_small_table("guarded");
    let caller = staging.dev.connect();
    caller.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    staging.dev.execute(
        "ALTER TABLE stage.retyped ALTER id TYPE bigint;
         CREATE TABLE stage.known AS SELECT -1 AS id;
         ALTER TABLE stage.known ADD PRIMARY KEY (id);
         ALTER TABLE stage.guarded ADD FOREIGN KEY (id) REFERENCES stage.known",
    );

    assert_eq!(caller.run(&staging.action("retyped"))["reason"], "structure_mismatch");
    caller.run_error(&staging.action("guarded")).assert_sqlstate("23503");
}

#[test]
fn a_partition_changed_while_the_run_waits_for_it_is_loaded_as_it_is_then() {
    let staging = Staging::default();
    staging.production.execute("CREATE TABLE stage.vv_item AS SELECT generate_series(1, 2) AS id");
    staging.dev.execute(
        "CREATE TABLE stage.vv_item (id int) PARTITION BY LIST (id);
         CREATE TABLE stage.one PARTITION OF stage.vv_item FOR VALUES IN (1);
         CREATE TABLE stage.two (id int);
         CREATE FUNCTION skip_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
    );
    let skip_rows = |table| {
        format!(
            "CREATE TRIGGER skip BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION skip_row()"
        )
    };
    staging.dev.execute(&skip_rows("stage.two"));
    let other = staging.dev.connect();
    for (change, rows) in [
        (
            "ALTER TABLE stage.vv_item ATTACH PARTITION stage.two FOR VALUES IN (2)".to_owned(),
            ["1"],
        ),
        (
            format!("DROP TRIGGER skip ON stage.two; COMMIT; BEGIN; {}", skip_rows("stage.one")),
            ["2"],
        ),
    ] {
        other.execute(&format!("TRUNCATE stage.vv_item; COMMIT; BEGIN; {change}"));

        let outcome = staging.run_while("vv_item", |caller| {
            wait_until_blocked(&other, caller);
            other.execute("COMMIT");
        });

        staging.assert_staged(&outcome.unwrap());
        assert_eq!(staging.dev.table("stage.vv_item"), rows);
    }
}
