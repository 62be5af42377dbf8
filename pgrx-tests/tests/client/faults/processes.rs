//! Production, its backend, the worker or the caller ends in mid-copy.

use dsgate_tests::process::{signal, workers_of};
use dsgate_tests::{Cluster, Roadblock, Staging, Warehouse, wait_until};
use postgres::NoTls;

fn block_large_table(staging: &Staging, table: &str) -> Roadblock {
    staging.create_large_table(table);
    Roadblock::in_table(&staging.production, table)
}

#[test]
fn a_backend_ended_on_production_is_replaced_without_duplicates() {
    Staging::for_each_path(|staging| {
        let roadblock = block_large_table(staging, "vv_item");
        staging.dev.execute("DELETE FROM stage.vv_item");

        let outcome = staging.run_while("vv_item", |_| {
            let reader = roadblock.wait_for_reader();
            staging.production.execute(&format!("SELECT pg_terminate_backend({reader}, 60000)"));
            roadblock.open();
        });

        staging.assert_staged(&outcome.unwrap());
        staging.assert_same_rows("vv_item");
    });
}

#[test]
fn a_query_cancelled_on_production_falls_back_and_is_not_the_callers_cancel() {
    Staging::for_each_transport(|staging| {
        let roadblock = block_large_table(staging, "item");

        let outcome = staging.run_while("item", |_| {
            let reader = roadblock.wait_for_reader();
            staging.production.execute(&format!("SELECT pg_cancel_backend({reader})"));
        });

        staging.assert_fell_back("item", &outcome.unwrap(), "copy_failed");
    });
}

#[test]
fn a_production_that_stops_leaves_only_the_original_imports_rows() {
    for stop in [Cluster::stop, Cluster::crash] {
        let place = || Warehouse::builder().production_on(&Cluster::private());
        Staging::for_each_transport_on(place, |staging| {
            staging.create_large_table("item");
            // A lock of another session would be released by the shutdown, and let the reader on.
            staging.production.execute(
                "ALTER TABLE stage.item RENAME TO item_rows;
                 CREATE VIEW stage.item AS SELECT * FROM stage.item_rows
                 WHERE CASE WHEN id = 15000 THEN pg_sleep(100)::text = '' ELSE true END",
            );

            let outcome = staging.run_while("item", |_| {
                let sessions = staging.sessions_on_production();
                let asleep =
                    format!("SELECT count(*) = 1 FROM {sessions} AND wait_event = 'PgSleep'");
                staging.production.wait_for(&asleep);
                stop(&staging.production.cluster);
            });

            staging.assert_fell_back("item", &outcome.unwrap(), "copy_failed");
        });
    }
}

#[test]
fn a_worker_that_is_ended_is_an_error_and_the_next_call_starts_another() {
    Staging::for_each_path(|staging| {
        let roadblock = block_large_table(staging, "item");

        let outcome = staging.run_while("item", |caller| {
            roadblock.wait_for_reader();
            signal(workers_of(&staging.dev.cluster, caller)[0], "TERM");
        });

        outcome.unwrap_err().assert_coded().assert_mentions("worker");
        staging.assert_untouched("item");
        staging.wait_until_production_is_left();
        roadblock.open();
        staging.copy("item");
    });
}

#[test]
fn a_caller_that_is_ended_takes_its_worker_and_productions_backend_along() {
    Staging::for_each_path(|staging| {
        let roadblock = block_large_table(staging, "item");

        let outcome = staging.run_while("item", |caller| {
            roadblock.wait_for_reader();
            assert_eq!(workers_of(&staging.dev.cluster, caller).len(), 1);
            signal(caller, "TERM");
            wait_until("the worker is gone", || {
                workers_of(&staging.dev.cluster, caller).is_empty()
            });
        });

        assert!(outcome.is_err(), "{outcome:?}");
        staging.wait_until_production_is_left();
        staging.dev.reconnect();
        staging.assert_untouched("item");
    });
}

#[test]
fn cancel_also_ends_a_query_that_is_busy_on_production() {
    Staging::for_each_transport(|staging| {
        let roadblock = block_large_table(staging, "item");
        let cancel = staging.dev.cancel_token();

        let outcome = staging.run_while("item", |_| {
            roadblock.wait_for_reader();
            cancel.cancel_query(NoTls).unwrap();
        });

        outcome.unwrap_err().assert_sqlstate("57014");
        staging.assert_untouched("item");
        staging.wait_until_production_is_left();
    });
}

#[test]
fn a_kept_connection_or_worker_that_ended_meanwhile_is_replaced() {
    let staging = Staging::default();
    staging.create_small_table("item");
    staging.copy("item");

    let sessions = staging.sessions_on_production();
    staging.production.execute(&format!("SELECT pg_terminate_backend(pid, 60000) FROM {sessions}"));
    assert_eq!(staging.dev.plan(&staging.action("item"))["route"], "stage");

    let workers = || workers_of(&staging.dev.cluster, staging.dev.backend_pid());
    signal(workers()[0], "TERM");
    wait_until("the worker is gone", || workers().is_empty());
    staging.copy("item");
}

#[test]
fn a_call_waits_for_a_worker_slot_and_gives_up_with_an_error() {
    let cluster = Cluster::builder()
        .setting("max_worker_processes", "1")
        .setting("max_logical_replication_workers", "0")
        .start();
    let place = Warehouse::builder().dev_on(&cluster);
    let staging = Staging::new(place, Default::default(), None);
    let roadblock = block_large_table(&staging, "item");
    staging.create_small_table("other");
    let (second, action) = (staging.dev.connect(), staging.action("other"));

    let outcome = staging.run_while("item", |_| {
        roadblock.wait_for_reader();
        second.run_error(&action).assert_sqlstate("53400").assert_mentions("max_worker_processes");
        assert_eq!(second.table("stage.other"), ["-1|old"]);
        roadblock.open();
    });

    staging.assert_staged(&outcome.unwrap());
    // The first caller's idle worker holds the slot for a moment longer.
    staging.assert_staged(&second.run(&action));
}
