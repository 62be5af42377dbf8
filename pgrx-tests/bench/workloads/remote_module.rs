//! The original import: DsModRemote with the bench's production as its source, and the `local` driver.

use dsgate_tests::{Transport, json};

use super::Workload;
use crate::contenders::{Contender, copy_pipe, dsgate, postgres_fdw, with_analyze};
use crate::rig::Rig;
use crate::tpch;

const TABLE: &str = "lineitem";
const LOCAL_TABLE: &str = "local_lineitem";

fn statement(name: &str, is_peer: bool, table: &str, sql: String) -> Contender {
    let table = format!("stage.{table}");
    Contender { name: name.into(), is_peer, table, load: Box::new(move |dev| dev.execute(&sql)) }
}

/// With the kind of SELECT that a staging table generates.
fn remote(transport: Transport) -> Contender {
    let action = json!({
        "moduleClass": "DsModRemote",
        "code": format!("SELECT * FROM stage.{TABLE} WHERE l_orderkey > {{{{least}}}}"),
        "parameters": {"least": 0},
        "sources": [{"connection": format!("production_{}", transport.name()), "schema": "stage", "name": TABLE}],
        "targets": [{"schema": "stage", "name": TABLE}],
    });
    Contender {
        name: format!("DsModRemote with a subset, `{}`", transport.name()),
        load: Box::new(move |dev| assert_eq!(dev.run(&action)["transport"], transport.name())),
        ..dsgate(TABLE, transport)
    }
}

pub fn from_postgres(rig: &Rig) -> Workload {
    let rows = tpch::lineitem(rig, TABLE, rig.scale);
    let mut contenders: Vec<Contender> = Transport::ALL
        .into_iter()
        .flat_map(|transport| [remote(transport), dsgate(TABLE, transport)])
        .collect();
    contenders.extend([copy_pipe(rig, TABLE), postgres_fdw(TABLE)]);
    Workload::new(
        format!("The original import against staging, {rows} rows of lineitem"),
        contenders,
    )
}

pub fn from_this_database(rig: &Rig) -> Workload {
    let rows = tpch::lineitem(rig, LOCAL_TABLE, rig.scale);
    let (source, target) = (format!("public.{LOCAL_TABLE}"), format!("stage.{LOCAL_TABLE}"));
    let dev = rig.connect_to_dev();
    dev.execute(&format!(
        "CREATE TABLE {source} AS TABLE remote.{LOCAL_TABLE};
         CREATE SERVER this_database FOREIGN DATA WRAPPER dsgate OPTIONS (driver 'local');
         SELECT dsgate.add_staging_table('this_database', '{source}', '{target}')"
    ));
    dev.execute(&format!("VACUUM (FREEZE, ANALYZE) {source}"));
    let insert = || {
        let sql = format!("TRUNCATE {target}; INSERT INTO {target} TABLE {source}");
        statement("INSERT ... SELECT", true, LOCAL_TABLE, sql)
    };
    let load = statement(
        "dsgate.load, `local`",
        false,
        LOCAL_TABLE,
        format!("SELECT dsgate.load('{target}')"),
    );
    Workload::new(
        format!("A staging table from this database, {rows} rows of lineitem"),
        vec![load, insert(), with_analyze(insert())],
    )
}
