//! A run is part of the caller's transaction, and ends when the caller says so.

use std::thread;
use std::time::{Duration, Instant};

use dsgate_tests::{Warehouse, json, literal};
use postgres::NoTls;

use crate::customers::{self, *};

/// The contract says a second; the rest is slack for a loaded machine.
const PROMPTLY: Duration = Duration::from_secs(3);

/// Production's customers become a view that sends many rows and then stalls.
fn stall_production_in_mid_copy(warehouse: &Warehouse) {
    warehouse.production.execute(
        "DROP TABLE stage.customer;
         CREATE VIEW stage.customer AS
             SELECT n AS id, repeat('x', 100) AS name,
                    CASE WHEN n = 30000 THEN pg_sleep(100)::text END AS email
             FROM generate_series(1, 30000) n",
    );
}

fn production_is_stalled(warehouse: &Warehouse) -> String {
    format!(
        "EXISTS (SELECT FROM pg_stat_activity WHERE usename = '{}' AND wait_event = 'PgSleep')",
        warehouse.production_reader
    )
}

#[test]
fn rollback_undoes_a_run() {
    customers::for_each_transport(|warehouse, _| {
        warehouse.dev.execute("BEGIN");
        warehouse.dev.run(&import());
        assert_eq!(loaded(warehouse), PRODUCTION_ROWS);
        warehouse.dev.execute("ROLLBACK");
        assert_eq!(loaded(warehouse), FORMER_ROWS);
    });
}

#[test]
fn rollback_to_a_savepoint_undoes_a_run_on_a_table_of_the_same_transaction() {
    let warehouse = customers::warehouse();
    warehouse.dev.execute(
        "BEGIN; TRUNCATE stage.customer; INSERT INTO stage.customer VALUES (5); SAVEPOINT before",
    );
    warehouse.dev.run(&import());
    warehouse.dev.execute("ROLLBACK TO before; COMMIT");
    assert_eq!(loaded(&warehouse), ["5|NULL|NULL"]);
}

#[test]
fn a_run_works_after_the_caller_has_locked_truncated_or_created_the_target() {
    let recreate = format!("DROP TABLE stage.customer; CREATE TABLE stage.customer ({COLUMNS})");
    customers::for_each_transport(|warehouse, _| {
        for preparation in ["LOCK stage.customer", "TRUNCATE stage.customer", &recreate] {
            warehouse.dev.execute(&format!("BEGIN; {preparation}"));
            assert_staged(&warehouse.dev.run(&import()));
            warehouse.dev.execute("COMMIT");
            assert_eq!(loaded(warehouse), PRODUCTION_ROWS, "after {preparation}");
            warehouse.dev.execute("DELETE FROM stage.customer");
        }
    });
}

#[test]
fn a_run_works_at_every_isolation_level_and_twice_in_a_transaction() {
    let warehouse = customers::warehouse();
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        warehouse.dev.execute(&format!("BEGIN ISOLATION LEVEL {level}"));
        for _ in 0..2 {
            assert_staged(&warehouse.dev.run(&import()));
            assert_eq!(loaded(&warehouse), PRODUCTION_ROWS, "{level}");
        }
        warehouse.dev.execute("COMMIT");
    }
}

#[test]
fn a_replacing_load_locks_as_truncate_does_and_an_append_lets_readers_in() {
    let warehouse = customers::warehouse();
    customers::create(&warehouse, "vv_kunde");
    let reader = warehouse.dev.connect();
    reader.execute("SET lock_timeout = '50ms'");

    warehouse.dev.execute("BEGIN");
    warehouse.dev.run(&import());
    warehouse.dev.run(&Warehouse::import("vv_kunde"));

    reader.error("TABLE stage.customer").assert_sqlstate("55P03");
    assert_eq!(reader.table("stage.vv_kunde"), FORMER_ROWS);
    warehouse.dev.execute("COMMIT");
    assert_eq!(reader.table("stage.customer"), PRODUCTION_ROWS);
}

#[test]
fn a_caught_failure_leaves_the_target_and_the_transaction_usable() {
    customers::for_each_transport(|warehouse, _| {
        warehouse.dev.execute(
            "ALTER TABLE stage.customer ADD CONSTRAINT no_bob CHECK (name <> 'Bob');
             BEGIN;
             DO $$ BEGIN
                 PERFORM dsgate.try_stage('7', 'stage.customer');
             EXCEPTION WHEN check_violation THEN NULL;
             END $$",
        );
        assert_eq!(loaded(warehouse), FORMER_ROWS);

        warehouse.dev.execute("ALTER TABLE stage.customer DROP CONSTRAINT no_bob");
        assert_staged(&warehouse.dev.run(&import()));
        warehouse.dev.execute("COMMIT");
        assert_eq!(loaded(warehouse), PRODUCTION_ROWS);
    });
}

#[test]
fn each_run_sees_production_anew_and_leaves_no_lock_there() {
    customers::for_each_transport(|warehouse, _| {
        warehouse.dev.execute("BEGIN");
        warehouse.dev.plan(&import());
        warehouse
            .production
            .execute("BEGIN; LOCK stage.customer; DELETE FROM stage.customer WHERE id = 2; COMMIT");
        warehouse.dev.run(&import());
        assert_eq!(loaded(warehouse), PRODUCTION_ROWS[..1]);

        empty_production(warehouse);
        assert_original(&warehouse.dev.run(&import()), "table_empty");
        warehouse.dev.execute("COMMIT");
    });
}

#[test]
fn cancel_ends_a_run_promptly_without_a_fallback() {
    customers::for_each_transport(|warehouse, _| {
        stall_production_in_mid_copy(warehouse);
        let is_stalled = production_is_stalled(warehouse);
        let token = warehouse.dev.cancel_token();

        thread::scope(|scope| {
            let run = scope.spawn(|| warehouse.dev.run_error(&import()));
            warehouse.production.wait_for(&format!("SELECT {is_stalled}"));
            let cancelled = Instant::now();
            token.cancel_query(NoTls).unwrap();
            run.join().unwrap().assert_sqlstate("57014");
            assert!(cancelled.elapsed() < PROMPTLY, "took {:?}", cancelled.elapsed());
        });

        assert_eq!(loaded(warehouse), FORMER_ROWS);
        warehouse.production.wait_for(&format!("SELECT NOT {is_stalled}"));
    });
}

#[test]
fn statement_timeout_ends_a_run_promptly_and_the_session_goes_on() {
    customers::for_each_transport(|warehouse, _| {
        stall_production_in_mid_copy(warehouse);
        customers::create(warehouse, "prospect");

        warehouse.dev.execute("SET statement_timeout = '1s'");
        let started = Instant::now();
        warehouse.dev.run_error(&import()).assert_sqlstate("57014");
        assert!(
            started.elapsed() < Duration::from_secs(1) + PROMPTLY,
            "took {:?}",
            started.elapsed()
        );
        warehouse.dev.execute("RESET statement_timeout");

        assert_eq!(loaded(warehouse), FORMER_ROWS);
        assert_staged(&warehouse.dev.run(&Warehouse::import("prospect")));
    });
}

#[test]
fn a_worker_keeps_its_connection_for_the_next_call_and_leaves_when_idle() {
    let warehouse = customers::warehouse();
    warehouse.production.execute(
        "DROP TABLE stage.customer;
         CREATE VIEW stage.customer AS SELECT pg_backend_pid() AS id, '' AS name, '' AS email",
    );
    let append = literal(&import_with(json!({"stageMode": "append"})).to_string());

    warehouse.dev.execute(&format!(
        "TRUNCATE stage.customer; SELECT dsgate.run({append}); SELECT dsgate.run({append})"
    ));

    assert_eq!(
        warehouse.dev.value("SELECT count(*), count(DISTINCT id) FROM stage.customer"),
        "2|1"
    );
    let reader = &warehouse.production_reader;
    warehouse
        .production
        .wait_for(&format!("SELECT count(*) = 0 FROM pg_stat_activity WHERE usename = '{reader}'"));
    assert_staged(&warehouse.dev.run(&import()));
}
