//! TPC-H data on production.

use std::io::{BufWriter, Write};

use tpchgen::generators::LineItemGenerator;

use crate::rig::Rig;

const LINEITEM_COLUMNS: &str = "
    l_orderkey bigint NOT NULL, l_partkey int NOT NULL, l_suppkey int NOT NULL,
    l_linenumber int NOT NULL, l_quantity numeric(15,2) NOT NULL,
    l_extendedprice numeric(15,2) NOT NULL, l_discount numeric(15,2) NOT NULL,
    l_tax numeric(15,2) NOT NULL, l_returnflag char(1) NOT NULL, l_linestatus char(1) NOT NULL,
    l_shipdate date NOT NULL, l_commitdate date NOT NULL, l_receiptdate date NOT NULL,
    l_shipinstruct char(25) NOT NULL, l_shipmode char(10) NOT NULL, l_comment varchar(44) NOT NULL";

/// Creates `stage.<table>` as lineitem, unless an earlier workload has, and returns its row count.
pub fn lineitem(rig: &Rig, table: &str, scale: f64) -> u64 {
    if rig.production.value(&format!("SELECT to_regclass('stage.{table}') IS NULL")) == "t" {
        rig.create_table(table, LINEITEM_COLUMNS);
        fill_lineitem(rig, table, scale);
        rig.production.execute(&format!("VACUUM (FREEZE, ANALYZE) stage.{table}"));
    }
    rig.production.count(&format!("stage.{table}"))
}

fn fill_lineitem(rig: &Rig, table: &str, scale: f64) {
    let mut client = rig.production.client();
    let mut copy =
        client.copy_in(&format!("COPY stage.{table} FROM STDIN (DELIMITER '|')")).unwrap();
    let mut buffered = BufWriter::with_capacity(1 << 16, &mut copy);
    for item in LineItemGenerator::new(scale, 1, 1) {
        writeln!(buffered, "{}", item.to_string().trim_end_matches('|')).unwrap();
    }
    buffered.flush().unwrap();
    drop(buffered);
    copy.finish().unwrap();
}
