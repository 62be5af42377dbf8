//! Production is a hot standby, or stands behind PgBouncer.

use dsgate_tests::{Cluster, PgBouncer, Roadblock, Staging, Warehouse, json};

fn for_each_transport_with_standby(test: impl Fn(&Staging, &Cluster)) {
    let primary = Cluster::private();
    let standby =
        Cluster::builder().standby_of(&primary).setting("max_standby_streaming_delay", "0").start();
    let place = || Warehouse::builder().production_on(&primary);
    Staging::for_each_transport_on(place, |staging| {
        staging.set_option("port", &standby.port().to_string());
        staging.create_large_table("item");
        test(staging, &standby);
    });
}

#[test]
fn a_hot_standby_serves_on_several_streams() {
    for_each_transport_with_standby(|staging, standby| {
        staging.set_option("streams", "3");
        standby.wait_for_replay_of(&staging.production.cluster);

        staging.stage_with("item", json!({"stageWhere": "pg_is_in_recovery()"}));

        staging.assert_same_rows("item");
    });
}

#[test]
fn an_unlogged_table_which_a_standby_cannot_read_falls_back() {
    for_each_transport_with_standby(|staging, standby| {
        staging.production.execute("ALTER TABLE stage.item SET UNLOGGED");
        standby.wait_for_replay_of(&staging.production.cluster);

        let answer = staging.dev.run(&staging.action("item"));

        staging.assert_fell_back("item", &answer, "table_empty");
    });
}

#[test]
fn a_recovery_conflict_in_mid_copy_is_retried() {
    for_each_transport_with_standby(|staging, standby| {
        let primary = &staging.production;
        Roadblock::build_into(primary, "item");
        standby.wait_for_replay_of(&primary.cluster);
        let roadblock = Roadblock::close(standby.connect(&primary.name));

        let outcome = staging.run_while("item", |_| {
            roadblock.wait_for_reader();
            primary.execute("LOCK stage.item_rows; DELETE FROM stage.item_rows WHERE id < 100");
            standby.wait_for_replay_of(&primary.cluster);
            roadblock.open();
        });

        staging.assert_staged(&outcome.unwrap());
        staging.assert_same_rows("item");
        assert!(standby.log().contains("conflict with recovery"));
    });
}

#[test]
fn pgbouncer_with_a_pool_of_one_serves_and_its_next_client_finds_nothing_changed() {
    Staging::for_each_transport(|staging| {
        staging.create_large_table("item");
        staging.create_table("empty", "id int");
        let pool = PgBouncer::before(&staging.production, &staging.production_reader);
        staging.set_option("port", &pool.port.to_string());
        staging.set_option("ready_query", "SELECT $1 = 'stage'");
        let state = "SELECT name || '=' || setting FROM pg_settings
                     UNION ALL SELECT name FROM pg_prepared_statements
                     UNION ALL SELECT locktype FROM pg_locks
                       WHERE pid = pg_backend_pid() AND locktype = 'advisory'";
        let before = pool.rows(state);

        for streams in ["1", "3"] {
            staging.set_option("streams", streams);
            staging.copy("item");
            staging.decline("empty", "table_empty");

            assert_eq!(pool.rows(state), before);
        }
    });
}
