//! One table through each function that a user can call, small and large.

use dsgate_tests::{Session, Transport, literal};

use super::Workload;
use crate::contenders::{Contender, copy_pipe, dsgate, postgres_fdw, stage_action};
use crate::rig::{Rig, source_connection};
use crate::shapes::tables::{ORDER_COLUMNS, ORDER_VALUES};

const SMALL: u64 = 100;
const SMALL_REPEATS: u32 = 300;

pub fn loading_small(rig: &Rig) -> Workload {
    let table = create(rig, "few_orders", SMALL);
    let mut contenders = loaders(rig, table);
    contenders.push(postgres_fdw(table));
    Workload {
        repeats: SMALL_REPEATS,
        ..Workload::new(format!("Each entry point, {SMALL} rows, `native`"), contenders)
    }
}

pub fn loading_large(rig: &Rig) -> Workload {
    let rows = large(rig);
    let table = create(rig, "many_orders", rows);
    let mut contenders = loaders(rig, table);
    contenders.push(copy_pipe(rig, table));
    Workload::new(format!("Each entry point, {rows} rows, `native`"), contenders)
}

pub fn reading_small(rig: &Rig) -> Workload {
    Workload { repeats: SMALL_REPEATS, ..reading(rig, "few_checked", SMALL) }
}

pub fn reading_large(rig: &Rig) -> Workload {
    reading(rig, "many_checked", large(rig))
}

fn large(rig: &Rig) -> u64 {
    (rig.scale * 3e6) as u64
}

fn create(rig: &Rig, table: &'static str, rows: u64) -> &'static str {
    rig.create_table(table, ORDER_COLUMNS);
    rig.production.execute(&format!(
        "INSERT INTO stage.{table} SELECT {ORDER_VALUES} FROM generate_series(1, {rows}::bigint) n"
    ));
    rig.production.execute(&format!("VACUUM (FREEZE, ANALYZE) stage.{table}"));
    table
}

fn call(name: &str, table: &str, call: impl Fn(&Session) + 'static) -> Contender {
    Contender {
        name: name.into(),
        is_peer: false,
        table: format!("stage.{table}"),
        load: Box::new(call),
    }
}

fn loaders(rig: &Rig, table: &str) -> Vec<Contender> {
    let source = source_connection(Transport::Native);
    // A staging table needs a source that can be browsed, and production can stand in for one.
    let direct = format!("direct_{table}");
    let address = rig.production.server_options();
    rig.dev.connect().execute(&format!(
        "CREATE SERVER {direct} FOREIGN DATA WRAPPER dsgate OPTIONS ({address}, stageFromDB 'production_native');
         CREATE USER MAPPING FOR CURRENT_USER SERVER {direct};
         SELECT dsgate.add_staging_table('{direct}', 'stage.{table}', 'stage.{table}')"
    ));
    let statement = |name, sql: String| call(name, table, move |dev| dev.execute(&sql));
    vec![
        Contender { name: "`run`".into(), ..dsgate(table, Transport::Native) },
        statement("`try_stage`", format!("SELECT dsgate.try_stage('{source}', 'stage.{table}')")),
        statement("`load`", format!("SELECT dsgate.load('stage.{table}')")),
        statement(
            "`copy_table`",
            format!("SELECT dsgate.copy_table('production_native', 'stage.{table}')"),
        ),
        statement(
            "`copy_environment`",
            format!(
                "CALL dsgate.copy_environment('production_native', include => '{{stage.{table}}}')"
            ),
        ),
    ]
}

fn reading(rig: &Rig, table: &'static str, rows: u64) -> Workload {
    create(rig, table, rows);
    (dsgate(table, Transport::Native).load)(&rig.connect_to_dev());
    let plan = format!(
        "SELECT dsgate.plan({})->>'route'",
        literal(&stage_action(table, Transport::Native).to_string())
    );
    let verify = format!(
        "SELECT matches FROM dsgate.verify('production_native', include => '{{stage.{table}}}')"
    );
    let by_hand = call("checksums through postgres_fdw", table, move |dev| {
        assert_eq!(
            dev.checksum(&format!("remote.{table}")),
            dev.checksum(&format!("stage.{table}"))
        );
    });
    let contenders = vec![
        call("`plan`", table, move |dev| assert_eq!(dev.value(&plan), "stage")),
        call("`verify`", table, move |dev| assert_eq!(dev.value(&verify), "t")),
        Contender { is_peer: true, ..by_hand },
    ];
    Workload {
        reset: Some(String::new()),
        unrated: Some(0),
        ..Workload::new(format!("Calls that load nothing, {rows} rows"), contenders)
    }
}
