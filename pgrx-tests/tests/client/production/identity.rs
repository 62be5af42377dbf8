//! Telling this database from another.

use dsgate_tests::{Cluster, Database, HOST, Staging, Transport, Warehouse};

#[test]
fn this_very_database_is_recognised_under_any_host_name_and_lock() {
    let staging = Staging::default();
    staging.create_small_table("item");
    let reader = staging.dev.create_role("reader");
    staging.dev.execute(&format!("GRANT pg_read_all_data TO {reader}"));
    staging.dev.create_server("myself", &staging.dev, &reader);
    staging.dev.set_server_option("sqts_db_7", "stageFromDB", "myself");

    for host in [HOST, "localhost"] {
        staging.dev.set_server_option("myself", "host", host);
        staging.dev.execute("BEGIN; LOCK stage.item");
        staging.decline("item", "same_database");
        staging.dev.execute("COMMIT");
    }
}

#[test]
fn another_database_of_the_same_cluster_serves() {
    let cluster = Cluster::private();
    let place = || Warehouse::builder().production_on(&cluster).dev_on(&cluster);
    Staging::for_each_transport_on(place, |staging| {
        staging.create_small_table("item");

        staging.copy("item");
    });
}

#[test]
fn a_physical_clone_of_production_is_another_database() {
    let cluster = Cluster::private();
    let staging =
        Staging::new(Warehouse::builder().production_on(&cluster), Transport::Native, None);
    let production = &staging.production;
    production.execute("CREATE TABLE stage.item AS SELECT 'old' AS note");
    let clone = Cluster::builder().clone_of(&cluster).start();
    let dev = Database::adopt(&clone, production.name.clone());
    production.execute("UPDATE stage.item SET note = 'new'");
    dev.create_server("sqts_db_9", production, &staging.production_reader);
    dev.create_server("sqts_db_7", &staging.source, &staging.source_reader);
    dev.set_server_option("sqts_db_7", "stageFromDB", "9");

    staging.assert_staged(&dev.run(&staging.action("item")));

    assert_eq!(dev.table("stage.item"), ["new"]);
}
