//! A connection that is cut, frozen, slow or damaging.

use std::time::{Duration, Instant};

use dsgate_tests::{Fault, Loader, Staging, Transport, Warehouse, process, wait_until};
use postgres::NoTls;

/// The promised second, with slack for a busy machine.
const PROMPTLY: Duration = Duration::from_secs(2);

#[test]
fn a_cut_connection_is_retried_without_duplicates() {
    Staging::for_each_path(|staging| {
        staging.create_large_table("vv_item");
        let proxy = staging.insert_proxy();
        for fault in [Fault::Cut, Fault::CutBetweenRows] {
            staging.dev.execute("DELETE FROM stage.vv_item");
            proxy.strike_once(fault, Staging::HALFWAY);

            assert_eq!(staging.copy("vv_item")["rows_processed"], Staging::LARGE_ROWS);
            assert_eq!(proxy.strikes(), 1);
        }
    });
}

#[test]
fn a_connection_that_is_always_cut_falls_back_after_two_retries() {
    Staging::for_each_path(|staging| {
        staging.create_large_table("item");
        let proxy = staging.insert_proxy();
        proxy.strike_always(Fault::CutBetweenRows, Staging::HALFWAY);

        let answer = staging.dev.run(&staging.action("item"));

        staging.assert_fell_back("item", &answer, "copy_failed");
        assert_eq!(proxy.strikes(), 3);
    });
}

#[test]
fn losing_one_of_several_streams_loses_no_row() {
    let staging = Staging::default();
    staging.create_large_table("item");
    staging.set_option("streams", "3");
    let proxy = staging.insert_proxy();
    proxy.strike_once(Fault::CutBetweenRows, Staging::HALFWAY);

    staging.copy("item");

    assert_eq!(proxy.strikes(), 1);
}

#[test]
fn error_on_turns_a_failed_copy_into_an_error() {
    let staging = Staging::default();
    staging.create_large_table("item");
    staging.dev.set_server_option("sqts_db_7", "error_on", "copy_failed");
    let proxy = staging.insert_proxy();
    proxy.strike_always(Fault::Cut, Staging::HALFWAY);

    staging.refuse("item").assert_mentions("copy_failed");
}

#[test]
fn a_damaged_or_truncated_native_batch_is_never_stored() {
    for loader in Loader::ALL {
        let staging = Staging::new(Warehouse::builder(), Transport::Native, Some(loader));
        staging.create_large_table("item");
        let proxy = staging.insert_proxy();
        for fault in [Fault::Damage, Fault::Shorten] {
            proxy.strike_always(fault, Staging::HALFWAY);

            let answer = staging.decline("item", "copy_failed");

            assert!(answer["message"].to_string().contains("damaged"), "{answer}");
            staging.assert_sound("item");
        }
    }
}

#[test]
fn a_truncated_copy_row_is_never_stored() {
    Staging::for_each_loader(|staging| {
        staging.create_large_table("item");
        let proxy = staging.insert_proxy();
        proxy.strike_always(Fault::Shorten, Staging::HALFWAY);

        staging.decline("item", "copy_failed");
    });
}

#[test]
fn cancel_ends_a_frozen_copy_promptly_and_frees_production() {
    Staging::for_each_path(|staging| {
        staging.create_large_table("item");
        let proxy = staging.insert_proxy();
        proxy.strike_once(Fault::Freeze, Staging::HALFWAY);
        let (cancel, mut cancelled) = (staging.dev.cancel_token(), Instant::now());

        let outcome = staging.run_while("item", |_| {
            proxy.wait_for_strike();
            cancel.cancel_query(NoTls).unwrap();
            cancelled = Instant::now();
        });

        assert!(cancelled.elapsed() < PROMPTLY);
        outcome.unwrap_err().assert_sqlstate("57014");
        staging.assert_untouched("item");
        staging.wait_until_production_is_left();
        proxy.thaw();
        staging.copy("item");
    });
}

#[test]
fn a_frozen_copy_left_alone_times_out_and_falls_back() {
    Staging::for_each_transport(|staging| {
        staging.create_large_table("item");
        staging.set_option("stall_timeout", "1500ms");
        staging.set_option("connect_timeout", "3");
        let proxy = staging.insert_proxy();
        proxy.strike_once(Fault::Freeze, Staging::HALFWAY);

        let answer = staging.dev.run(&staging.action("item"));

        staging.assert_fell_back("item", &answer, "copy_failed");
        assert!(answer["message"].to_string().contains("stall_timeout"), "{answer}");
    });
}

#[test]
fn a_slow_target_is_not_taken_for_a_stalled_production() {
    let staging = Staging::default();
    staging.create_large_table("item");
    staging.set_option("stall_timeout", "1500ms");
    staging.dev.execute("ALTER TABLE stage.item ADD CHECK (id <> 5 OR pg_sleep(2.5)::text = '')");

    staging.copy("item");
}

#[test]
fn a_silent_server_yields_to_statement_timeout_and_else_times_out() {
    let staging = Staging::default();
    staging.create_small_table("item");
    let proxy = staging.insert_proxy();
    proxy.freeze();
    let caller = staging.dev.connect();
    caller.execute("SET statement_timeout = '300ms'");

    let started = Instant::now();
    caller.run_error(&staging.action("item")).assert_sqlstate("57014");
    assert!(started.elapsed() < PROMPTLY);
    let pid = caller.backend_pid();
    wait_until("the worker is gone", || process::workers_of(&staging.dev.cluster, pid).is_empty());

    staging.set_option("connect_timeout", "500ms");
    let answer = staging.decline("item", "connection_failed");
    assert!(answer["message"].to_string().contains("connect_timeout"), "{answer}");
}

#[test]
fn a_kept_connection_that_has_gone_silent_times_out() {
    let staging = Staging::default();
    staging.create_small_table("item");
    staging.set_option("stall_timeout", "1500ms");
    staging.set_option("lock_timeout", "500ms");
    staging.set_option("connect_timeout", "2");
    let proxy = staging.insert_proxy();
    staging.copy("item");

    proxy.freeze();

    staging.decline("item", "connection_failed");
}

#[test]
fn a_distant_production_serves_several_streams() {
    let staging = Staging::default();
    staging.create_large_table("item");
    staging.set_option("streams", "3");
    let proxy = staging.insert_proxy();
    proxy.delay(Duration::from_millis(5));

    staging.copy("item");

    assert_eq!(proxy.connections(), 3);
}
