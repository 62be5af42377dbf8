//! The original route with a pipeline. Production's lineitem serves as the source.

use dsgate_tests::{Transport, Value, json};

use super::Workload;
use crate::contenders::Contender;
use crate::rig::Rig;
use crate::tpch;

const TRANSFORMED: &str = "
    SELECT l_orderkey, l_partkey, l_suppkey, l_linenumber, l_quantity, l_extendedprice, l_discount,
           l_returnflag, l_linestatus, l_shipdate, l_commitdate, l_receiptdate, l_shipinstruct,
           l_extendedprice * (1 + l_tax) AS gross, left(l_comment, 20) AS remark,
           CASE l_shipmode::text WHEN 'AIR' THEN 'air' WHEN 'SHIP' THEN 'sea' ELSE 'land' END AS way
    FROM stage.lineitem";

fn transforms(point: &str) -> Value {
    let columns = json!([
        {"target": "gross", "source": "l_tax", "type": "math", "expression": "#{l_extendedprice} * (1 + #{l_tax})"},
        {"target": "remark", "source": "l_comment", "type": "left", "expression": 20},
        {"target": "way", "source": "l_shipmode", "type": "valueMap", "expression": "AIR=air SHIP=sea *=land"},
    ]);
    json!([{"point": point, "columns": columns}])
}

/// Creates `stage.<table>` on DEV, and on production a view of the rows that it must get.
fn create_result(rig: &Rig, table: &str, select: &str) -> u64 {
    let rows = tpch::lineitem(rig, "lineitem", rig.scale);
    rig.production.execute(&format!("CREATE VIEW stage.{table} AS {select}"));
    rig.dev.execute(&format!("CREATE TABLE stage.{table} AS {select} WITH NO DATA"));
    rows
}

fn import(table: &str, transport: Transport) -> Value {
    let connection = format!("production_{}", transport.name());
    json!({
        "moduleClass": "DsModRemote",
        "sources": [{"connection": connection, "schema": "stage", "name": "lineitem"}],
        "targets": [{"schema": "stage", "name": table}],
    })
}

fn contender(name: String, is_peer: bool, table: &str, action: Value) -> Contender {
    Contender {
        name,
        is_peer,
        table: format!("stage.{table}"),
        load: Box::new(move |dev| assert_eq!(dev.run(&action)["loader"], "heap")),
    }
}

/// For each transport, the action that `shape` makes, and `select` as the action's code.
fn against_code(title: String, table: &str, select: &str, shape: impl Fn(&mut Value)) -> Workload {
    let pair = |transport: Transport| {
        let (mut generated, mut by_hand) = (import(table, transport), import(table, transport));
        shape(&mut generated);
        by_hand["code"] = select.into();
        [
            contender(format!("dsgate, `{}`", transport.name()), false, table, generated),
            contender(format!("the SELECT by hand, `{}`", transport.name()), true, table, by_hand),
        ]
    };
    Workload::new(title, Transport::ALL.into_iter().flat_map(pair).collect())
}

pub fn extract(rig: &Rig) -> Workload {
    let rows = create_result(rig, "extracted", TRANSFORMED);
    let title = format!("Three extract transforms on {rows} rows");
    against_code(title, "extracted", TRANSFORMED, |action| {
        action["transforms"] = transforms("extract")
    })
}

pub fn mappings(rig: &Rig) -> Workload {
    let select = "
        SELECT md5(upper(coalesce(nullif(btrim(l_orderkey::text), ''), '-1') || '~' ||
                         coalesce(nullif(btrim(l_linenumber::text), ''), '-1'))) AS hash_key,
               md5(coalesce(l_quantity::text, '-1') || '~' || coalesce(l_shipdate::text, '-1') || '~' ||
                   coalesce(l_comment, '-1')) AS hash_diff,
               l_extendedprice AS price
        FROM stage.lineitem";
    let rows = create_result(rig, "mapped", select);
    against_code(format!("A hash key and a hash diff of {rows} rows"), "mapped", select, |action| {
        action["sources"][0]["mappings"] = json!([
            {"target": "hash_key", "from": ["l_orderkey", "l_linenumber"], "transformation": "HASH_KEY"},
            {"target": "hash_diff", "from": ["l_quantity", "l_shipdate", "l_comment"], "transformation": "HASH_DIFF"},
            {"target": "price", "from": "l_extendedprice"},
        ]);
    })
}

pub fn load(rig: &Rig) -> Workload {
    const TABLE: &str = "filtered";
    // With a table of this database in it, postgres_fdw has to evaluate it here too.
    const CONDITION: &str = "l_suppkey NOT IN (SELECT l_suppkey FROM stage.blocked)";
    for database in [&rig.production, &rig.dev] {
        database
            .execute("CREATE TABLE stage.blocked AS SELECT generate_series(1, 50) AS l_suppkey");
    }
    let select = format!("{TRANSFORMED} WHERE {CONDITION}");
    let rows = create_result(rig, TABLE, &select);
    rig.dev.execute(&format!(
        "SELECT dsgate.add_load_filter('blocked', 'stage.{TABLE}', '{CONDITION}')"
    ));

    let own = |transport: Transport| {
        let mut action = import(TABLE, transport);
        action["transforms"] = transforms("load");
        contender(format!("dsgate, `{}`", transport.name()), false, TABLE, action)
    };
    let mut contenders = Vec::from(Transport::ALL.map(own));
    let insert = format!(
        "TRUNCATE stage.{TABLE}; INSERT INTO stage.{TABLE} {}",
        select.replace("stage.lineitem", "remote.lineitem")
    );
    contenders.push(Contender {
        name: "postgres_fdw, `fetch_size 10000`".into(),
        is_peer: true,
        table: format!("stage.{TABLE}"),
        load: Box::new(move |dev| dev.execute(&insert)),
    });
    Workload::new(format!("Three load transforms and a filter on {rows} rows"), contenders)
}
