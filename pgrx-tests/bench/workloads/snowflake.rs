//! Snowflake's results into a local table. The stand-in serves partitions that it has packed
//! beforehand, so the time is dsgate's: download, gunzip, decode, insert and ANALYZE.

use dsgate_tests::{Snowflake, json};

use super::Workload;
use crate::contenders::Contender;
use crate::measure::Cost;
use crate::rig::Rig;

const DISTINCT_ROWS: u64 = 40_000;
const COLUMNS: &str =
    "id bigint, customer int, amount numeric(12,2), ratio float8, is_open boolean,
    ordered date, changed timestamp, country varchar(2), name text, remark text";
/// Both dialects read it.
const VALUES: &str = "n, n % 1000, n * 0.25, n * 0.5, n % 2 = 0, CAST('2020-01-01' AS date) + CAST(n % 900 AS smallint),
    CAST('2024-05-06 07:08:09.123456' AS timestamp), 'DE', 'Customer ' || n, md5(CAST(n AS varchar))";

pub fn set_up(rig: &Rig) -> Workload {
    let snowflake = Snowflake::stand_in();
    snowflake.create_server(&rig.dev, "snowflake", &snowflake.production);
    rig.dev.execute(
        "CREATE SERVER source_snowflake FOREIGN DATA WRAPPER dsgate OPTIONS (driver 'dummy', stageFromDB 'snowflake')",
    );
    let tenth = (rig.scale * 15.0).ceil() as u64;
    let sizes = [("bookings_tenth", tenth), ("bookings", 10 * tenth)];
    let faults = sizes.map(|(table, copies)| {
        let read = format!(r#""REMARK" FROM "PROD"."STAGE"."{}""#, table.to_uppercase());
        json!({"at": "run", "on": read, "copies": copies, "times": 1_000_000})
    });
    snowflake.order_faults(faults.into());
    let contenders = sizes.map(|(table, copies)| contender(rig, &snowflake, table, copies));

    let rows = 10 * tenth * DISTINCT_ROWS;
    let remarks = move |costs: &[Cost]| {
        vec![format!(
            "That is {:.0} rows a second, and ten times the rows take {:.2}x the memory. No network is involved.",
            rows as f64 / costs[1].wall.as_secs_f64(),
            costs[1].peak_kilobytes as f64 / costs[0].peak_kilobytes as f64,
        )]
    };
    let title = "Snowflake's SQL API into a local table, ten columns".to_owned();
    Workload { remarks: Box::new(remarks), ..Workload::new(title, contenders.into()) }
}

fn contender(rig: &Rig, snowflake: &Snowflake, table: &str, copies: u64) -> Contender {
    // PostgreSQL's production has the same rows only to give the checksum.
    rig.create_table(table, COLUMNS);
    rig.production.execute(&format!(
        "INSERT INTO stage.{table} SELECT {VALUES} FROM generate_series(1, {DISTINCT_ROWS}) n, generate_series(1, {copies})"
    ));
    snowflake.execute(&format!(
        "CREATE TABLE PROD.STAGE.{table} ({COLUMNS});
         INSERT INTO PROD.STAGE.{table} SELECT {VALUES}
         FROM (SELECT ROW_NUMBER() OVER (ORDER BY 1) AS n FROM TABLE(GENERATOR(ROWCOUNT => {DISTINCT_ROWS})))"
    ));
    let action = json!({
        "moduleClass": "DsModRemote",
        "onFallback": "error",
        "sources": [{"connection": "source_snowflake"}],
        "targets": [{"schema": "stage", "name": table}],
    });
    let load = move |dev: &dsgate_tests::Session| {
        assert_eq!(dev.run(&action)["transport"], "sql_api");
    };
    load(&rig.connect_to_dev());
    rig.dev.execute(&format!("TRUNCATE stage.{table}"));
    Contender {
        name: format!("dsgate, {} rows", copies * DISTINCT_ROWS),
        is_peer: false,
        table: format!("stage.{table}"),
        load: Box::new(load),
    }
}
