//! Rollback, crash recovery and replication of the target.

use dsgate_tests::{Cluster, Roadblock, Staging, Warehouse};

fn create_indexed_table(staging: &Staging) {
    staging.create_large_table("item");
    staging.production.execute(
        "UPDATE stage.item SET note = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)
         WHERE id = 1",
    );
    staging.dev.execute("ALTER TABLE stage.item ADD PRIMARY KEY (id)");
}

#[test]
fn rollback_undoes_a_good_run() {
    Staging::for_each_path(|staging| {
        staging.create_small_table("item");

        staging.dev.execute("BEGIN; SAVEPOINT before");
        staging.copy("item");
        staging.dev.execute("ROLLBACK TO before");
        staging.assert_untouched("item");
        staging.copy("item");
        staging.dev.execute("ROLLBACK");

        staging.assert_untouched("item");
        staging.wait_until_production_is_left();
    });
}

#[test]
fn a_crash_leaves_the_old_rows_in_mid_load_and_the_new_ones_after_commit() {
    // Without WAL for new files, a commit is durable by another mechanism.
    for wal_level in ["replica", "minimal"] {
        let settings = Cluster::builder().setting("wal_level", wal_level);
        let cluster = settings.setting("max_wal_senders", "0").start();
        let place = || Warehouse::builder().dev_on(&cluster);
        Staging::for_each_path_on(place, |staging| {
            create_indexed_table(staging);
            let roadblock = Roadblock::in_table(&staging.production, "item");
            let recover = || {
                cluster.start();
                staging.dev.reconnect();
                staging.assert_sound("item");
            };

            let size = staging.dev_size();
            let outcome = staging.run_while("item", |_| {
                staging.wait_for_written_rows(size);
                staging.dev.connect().execute("CHECKPOINT");
                cluster.crash();
            });
            assert!(outcome.is_err(), "{outcome:?}");
            recover();
            staging.assert_untouched("item");
            staging.wait_until_production_is_left();

            roadblock.open();
            staging.stage("item");
            cluster.crash();
            recover();
            staging.assert_same_rows("item");
        });
    }
}

#[test]
fn a_streaming_standby_of_the_target_gets_the_rows_and_the_index() {
    let primary = Cluster::private();
    let standby = Cluster::builder().standby_of(&primary).start();
    let place = || Warehouse::builder().dev_on(&primary);
    Staging::for_each_path_on(place, |staging| {
        create_indexed_table(staging);

        staging.stage("item");

        standby.wait_for_replay_of(&primary);
        let replica = standby.connect(&staging.dev.name);
        assert_eq!(replica.checksum("stage.item"), staging.production.checksum("stage.item"));
        replica.execute("SELECT bt_index_check('stage.item_pkey', heapallindexed => true)");
    });
}

#[test]
fn a_logical_subscriber_of_the_target_gets_the_rows() {
    let publisher = Cluster::builder().setting("wal_level", "logical").start();
    let subscribers = Cluster::builder().setting("wal_retrieve_retry_interval", "50ms").start();
    let place = || Warehouse::builder().dev_on(&publisher);
    Staging::for_each_path_on(place, |staging| {
        create_indexed_table(staging);
        staging.dev.execute("CREATE PUBLICATION items FOR TABLE stage.item");
        let subscriber = subscribers.create_database("subscriber");
        subscriber.execute(
            "CREATE SCHEMA stage; CREATE TABLE stage.item (id int PRIMARY KEY, note text)",
        );
        subscriber.execute(&format!(
            "CREATE SUBSCRIPTION {} CONNECTION '{}' PUBLICATION items",
            subscriber.name,
            staging.dev.conninfo()
        ));
        subscriber.wait_for("SELECT srsubstate = 'r' FROM pg_subscription_rel");

        // A referenced table is emptied in another way, which must be published as well.
        for change in ["SELECT", "CREATE TABLE stage.orders (item int REFERENCES stage.item)"] {
            staging.dev.execute(change);
            staging.production.execute("UPDATE stage.item SET id = id + 100000 WHERE id % 100 = 2");
            staging.stage("item");

            let expected = staging.production.checksum("stage.item");
            dsgate_tests::wait_until("the subscriber has the rows", || {
                subscriber.checksum("stage.item") == expected
            });
        }
        subscriber.execute(&format!("DROP SUBSCRIPTION {}", subscriber.name));
    });
}
