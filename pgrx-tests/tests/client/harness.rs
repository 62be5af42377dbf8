//! The harness's own promises, on which the other tests' conclusions rest.

use dsgate_tests::{Cluster, Session};

#[test]
fn a_crashed_cluster_recovers_and_feeds_a_standby() {
    let cluster = Cluster::builder().setting("work_mem", "7MB").start();
    let database = cluster.create_database("crash");
    database.execute("CREATE TABLE kept AS SELECT 1 AS id, NULL AS note");

    cluster.crash();
    cluster.start();
    database.reconnect();

    assert!(cluster.log().contains("automatic recovery in progress"));
    assert_eq!(database.value("SHOW work_mem"), "7MB");
    let standby = Cluster::builder().standby_of(&cluster).start();
    let replica = standby.connect(&database.name);
    assert_eq!(replica.rows("SELECT *, pg_is_in_recovery() FROM kept"), ["1|NULL|t"]);
}

#[test]
fn roles_need_their_password_and_messages_are_captured() {
    let cluster = Cluster::private();
    let database = cluster.create_database("login");
    let role = database.create_role("visitor");

    let refused = Session::try_connect(cluster.port(), &database.name, &role.name, Some("wrong"));
    refused.err().unwrap().assert_sqlstate("28P01");

    let session = database.connect_as(&role);
    session.execute("DO $$ BEGIN RAISE WARNING 'mind the gap'; END $$");
    assert_eq!(session.take_notices()[0].message, "mind the gap");
    assert!(database.log().contains("mind the gap"));
}
