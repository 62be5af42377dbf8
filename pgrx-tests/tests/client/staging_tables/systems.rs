use dsgate_tests::Cluster;
use postgres::NoTls;

use super::*;

/// Stages the views `crm.a`, `crm.b` and `crm.c`, which wait for the source's advisory lock 1.
/// DEV has a cluster of its own, so that its worker slots are free.
fn waiting_tables() -> Warehouse {
    let warehouse = Warehouse::builder().dev_on(&Cluster::private()).build();
    warehouse.dev.execute("ALTER SERVER sqts_db_7 OPTIONS (DROP stageFromDB)");
    for name in ["a", "b", "c"] {
        warehouse.source.execute(&format!(
            "CREATE VIEW crm.{name} AS SELECT 1 AS id FROM pg_advisory_xact_lock_shared(1)"
        ));
        warehouse.dev.execute(&format!("SELECT dsgate.add_staging_table('7', 'crm.{name}', 'stage.{name}'); INSERT INTO stage.{name} VALUES (0)"));
    }
    warehouse
}

fn ids(warehouse: &Warehouse) -> String {
    warehouse.dev.value("SELECT a.id, b.id, c.id FROM stage.a, stage.b, stage.c")
}

fn readers(count: u32) -> String {
    format!(
        "SELECT count(*) = {count} FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
    )
}

#[test]
fn a_systems_tables_load_side_by_side_and_can_be_cancelled() {
    let warehouse = waiting_tables();
    let (caller, holder) = (warehouse.dev.connect(), warehouse.source.connect());
    let cancel = caller.cancel_token();
    holder.execute("SELECT pg_advisory_lock(1)");
    std::thread::scope(|scope| {
        let call = scope.spawn(|| caller.error("CALL dsgate.load_system('7')"));
        warehouse.source.wait_for(&readers(2));
        cancel.cancel_query(NoTls).unwrap();
        call.join().unwrap().assert_sqlstate("57014");
    });
    warehouse.source.wait_for(&readers(0));
    assert_eq!(ids(&warehouse), "0|0|0");

    holder.execute("SELECT pg_advisory_unlock(1)");
    caller.execute("CALL dsgate.load_system('7', delta => true, jobs => 3)");
    assert_eq!(ids(&warehouse), "1|1|1");
    assert_eq!(
        caller.take_notices().iter().filter(|notice| notice.message.contains("1 rows")).count(),
        3
    );
    assert_eq!(warehouse.dev.count("dsgate.staging_tables WHERE last_load_type = 'full'"), 3);
}

#[test]
fn a_failed_table_does_not_stop_the_others() {
    let warehouse = waiting_tables();
    warehouse.source.execute("DROP VIEW crm.b");
    for jobs in [1, 2] {
        warehouse.dev.execute("UPDATE stage.a SET id = 0; UPDATE stage.c SET id = 0");
        let error = warehouse.dev.error(&format!("CALL dsgate.load_system('7', jobs => {jobs})"));
        error.assert_sqlstate("42P01").assert_mentions("1 of 3 staging tables failed: stage.b");
        assert_eq!(ids(&warehouse), "1|0|1");
        assert_eq!(
            warehouse.dev.count("dsgate.runs WHERE status = 'failed' AND target = 'stage.b'"),
            jobs
        );
    }
    warehouse.dev.error("CALL dsgate.load_system('9')").assert_sqlstate("42704");
    warehouse.dev.error("BEGIN; CALL dsgate.load_system('7')").assert_sqlstate("25001");
}
