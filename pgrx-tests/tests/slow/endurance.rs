//! Much data and many runs leak neither memory, connections, workers nor disk space.

use dsgate_tests::process::{private_memory, workers_of};
use dsgate_tests::{RandomTable, Staging, json, wait_until};

/// The private memory of a caller and its workers, in kB.
fn memory_of(staging: &Staging, caller: u32) -> u64 {
    let workers = workers_of(&staging.dev.cluster, caller);
    workers.into_iter().chain([caller]).map(private_memory).sum()
}

fn peak_memory_of_a_load(staging: &Staging, mode: &str, rows: u64) -> u64 {
    staging.production.execute(&format!(
        "TRUNCATE stage.item; INSERT INTO stage.item
         SELECT n, repeat(md5(n::text), 4), ARRAY[n, {rows}], 'ok'
         FROM generate_series(1, {rows}) n"
    ));
    let action = staging.action_with("item", json!({"stageMode": mode}));
    let (caller, mut peak) = (staging.dev.backend_pid(), 0);
    std::thread::scope(|scope| {
        let run = scope.spawn(|| assert_eq!(staging.dev.run(&action)["rows_processed"], rows));
        wait_until("the load has ended", || {
            peak = peak.max(memory_of(staging, caller));
            run.is_finished()
        });
    });
    peak
}

#[test]
fn memory_is_flat_at_ten_times_the_rows() {
    Staging::for_each_path(|staging| {
        staging.execute_on_both(
            "CREATE TYPE state AS ENUM ('ok');
             CREATE TABLE stage.item (id int CHECK (id > 0), note text, list int[], state state)",
        );

        let [small, large] =
            [100_000, 1_000_000].map(|rows| peak_memory_of_a_load(staging, "replace", rows));

        assert!(large < small + 16_000 && large < 100_000, "{small} kB, then {large} kB");
    });
}

#[test]
fn a_merge_that_updates_a_million_rows_keeps_its_memory_flat() {
    let staging = Staging::default();
    staging
        .execute_on_both("CREATE TABLE stage.item (id numeric, note text, list int[], state text)");
    staging.dev.execute(
        "ALTER TABLE stage.item
             ADD PRIMARY KEY (state, id), ADD CHECK (id > 0),
             ADD sqdv_size int GENERATED ALWAYS AS (length(note)) STORED",
    );

    let [small, inserting, updating] =
        [100_000, 1_000_000, 999_999].map(|rows| peak_memory_of_a_load(&staging, "merge", rows));

    assert!(inserting.max(updating) < small + 8000, "{small} kB, then {inserting} and {updating}");
}

#[test]
fn a_thousand_runs_in_one_procedure_leak_nothing() {
    Staging::for_each_path(|staging| {
        staging.create_small_table("item");
        let (proxy, caller) = (staging.insert_proxy(), staging.dev.backend_pid());
        staging.dev.execute(&format!(
            "SET client_min_messages = warning;
             CREATE PROCEDURE import(runs int) LANGUAGE plpgsql AS $$ BEGIN
               FOR run IN 1..runs LOOP
                 ASSERT dsgate.run('{}') ->> 'route' = 'stage';
                 IF run % 100 = 0 THEN COMMIT; END IF;
               END LOOP;
             END $$",
            staging.action("item")
        ));
        staging.dev.execute("CALL import(200)");
        let before = memory_of(staging, caller);

        staging.dev.execute("CALL import(1000)");

        let after = memory_of(staging, caller);
        assert!(after < before + 3_000, "{before} kB, then {after} kB");
        assert_eq!(proxy.connections(), 1);
        staging.assert_same_rows("item");
        staging.wait_until_production_is_left();
        wait_until("the worker has left", || workers_of(&staging.dev.cluster, caller).is_empty());
    });
}

#[test]
fn ten_replacing_loads_take_the_disk_space_of_one() {
    Staging::for_each_loader(|staging| {
        staging.create_large_table("item");
        staging.dev.execute("ALTER TABLE stage.item ADD PRIMARY KEY (id)");
        for change in ["SELECT", "CREATE TABLE stage.orders (item int REFERENCES stage.item)"] {
            staging.dev.execute(change);
            staging.copy("item");
            let size = staging.dev_size();

            for _ in 0..10 {
                staging.copy("item");
            }

            assert!(staging.dev_size() < size + 1_000_000);
        }
    });
}

#[test]
fn a_large_table_is_split_into_streams_unasked() {
    let staging = Staging::default();
    staging.create_large_table("item");
    staging
        .production
        .execute("INSERT INTO stage.item SELECT item.* FROM stage.item, generate_series(1, 15)");
    let proxy = staging.insert_proxy();

    staging.copy("item");

    assert!(proxy.connections() > 1);
}

#[test]
fn many_more_random_tables_arrive_identical() {
    Staging::for_each_path(|staging| RandomTable::assert_seeds_arrive(staging, 100..250));
}
