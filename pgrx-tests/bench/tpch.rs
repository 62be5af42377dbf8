//! TPC-H data on production.

use std::io::{BufWriter, Write};

use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator,
    PartSuppGenerator, RegionGenerator, SupplierGenerator,
};

use crate::rig::Rig;

const LINEITEM_COLUMNS: &str = "
    l_orderkey bigint NOT NULL, l_partkey int NOT NULL, l_suppkey int NOT NULL,
    l_linenumber int NOT NULL, l_quantity numeric(15,2) NOT NULL,
    l_extendedprice numeric(15,2) NOT NULL, l_discount numeric(15,2) NOT NULL,
    l_tax numeric(15,2) NOT NULL, l_returnflag char(1) NOT NULL, l_linestatus char(1) NOT NULL,
    l_shipdate date NOT NULL, l_commitdate date NOT NULL, l_receiptdate date NOT NULL,
    l_shipinstruct char(25) NOT NULL, l_shipmode char(10) NOT NULL, l_comment varchar(44) NOT NULL";

const OTHER_TABLES: &str = "
    CREATE TABLE region (r_regionkey int, r_name char(25), r_comment varchar(152));
    CREATE TABLE nation (n_nationkey int, n_name char(25), n_regionkey int, n_comment varchar(152));
    CREATE TABLE part (p_partkey int, p_name varchar(55), p_mfgr char(25), p_brand char(10), p_type varchar(25),
        p_size int, p_container char(10), p_retailprice numeric(15,2), p_comment varchar(23));
    CREATE TABLE supplier (s_suppkey int, s_name char(25), s_address varchar(40), s_nationkey int,
        s_phone char(15), s_acctbal numeric(15,2), s_comment varchar(101));
    CREATE TABLE partsupp (ps_partkey int, ps_suppkey int, ps_availqty int, ps_supplycost numeric(15,2),
        ps_comment varchar(199));
    CREATE TABLE customer (c_custkey int, c_name varchar(25), c_address varchar(40), c_nationkey int,
        c_phone char(15), c_acctbal numeric(15,2), c_mktsegment char(10), c_comment varchar(117));
    CREATE TABLE orders (o_orderkey bigint, o_custkey int, o_orderstatus char(1), o_totalprice numeric(15,2),
        o_orderdate date, o_orderpriority char(15), o_clerk char(15), o_shippriority int, o_comment varchar(79))";

const KEYS: &str = "
    ALTER TABLE region ADD PRIMARY KEY (r_regionkey);
    ALTER TABLE nation ADD PRIMARY KEY (n_nationkey), ADD FOREIGN KEY (n_regionkey) REFERENCES region;
    ALTER TABLE part ADD PRIMARY KEY (p_partkey);
    ALTER TABLE supplier ADD PRIMARY KEY (s_suppkey), ADD FOREIGN KEY (s_nationkey) REFERENCES nation;
    ALTER TABLE partsupp ADD PRIMARY KEY (ps_partkey, ps_suppkey),
        ADD FOREIGN KEY (ps_partkey) REFERENCES part, ADD FOREIGN KEY (ps_suppkey) REFERENCES supplier;
    ALTER TABLE customer ADD PRIMARY KEY (c_custkey), ADD FOREIGN KEY (c_nationkey) REFERENCES nation;
    ALTER TABLE orders ADD PRIMARY KEY (o_orderkey), ADD FOREIGN KEY (o_custkey) REFERENCES customer;
    ALTER TABLE lineitem ADD PRIMARY KEY (l_orderkey, l_linenumber), ADD FOREIGN KEY (l_orderkey) REFERENCES orders,
        ADD FOREIGN KEY (l_partkey, l_suppkey) REFERENCES partsupp";

/// Creates `stage.<table>` as lineitem, unless an earlier workload has, and returns its row count.
pub fn lineitem(rig: &Rig, table: &str, scale: f64) -> u64 {
    if rig.production.value(&format!("SELECT to_regclass('stage.{table}') IS NULL")) == "t" {
        rig.create_table(table, LINEITEM_COLUMNS);
        fill(rig, &format!("stage.{table}"), LineItemGenerator::new(scale, 1, 1));
        rig.production.execute(&format!("VACUUM (FREEZE, ANALYZE) stage.{table}"));
    }
    rig.production.count(&format!("stage.{table}"))
}

/// Creates all eight tables in a new schema on production.
pub fn schema_with_keys(rig: &Rig, schema: &str) {
    let (production, scale) = (&rig.production, rig.scale);
    production.execute(&format!(
        "CREATE SCHEMA {schema}; SET search_path = {schema}; {OTHER_TABLES}; CREATE TABLE lineitem ({LINEITEM_COLUMNS})"
    ));
    fill(rig, "region", RegionGenerator::default());
    fill(rig, "nation", NationGenerator::default());
    fill(rig, "part", PartGenerator::new(scale, 1, 1));
    fill(rig, "supplier", SupplierGenerator::new(scale, 1, 1));
    fill(rig, "partsupp", PartSuppGenerator::new(scale, 1, 1));
    fill(rig, "customer", CustomerGenerator::new(scale, 1, 1));
    fill(rig, "orders", OrderGenerator::new(scale, 1, 1));
    fill(rig, "lineitem", LineItemGenerator::new(scale, 1, 1));
    production.execute(KEYS);
    production.execute("VACUUM (FREEZE, ANALYZE) region, nation, part, supplier, partsupp, customer, orders, lineitem");
    production.execute("RESET search_path");
}

fn fill(rig: &Rig, table: &str, rows: impl IntoIterator<Item = impl ToString>) {
    let mut client = rig.production.client();
    let mut copy = client.copy_in(&format!("COPY {table} FROM STDIN (DELIMITER '|')")).unwrap();
    let mut buffered = BufWriter::with_capacity(1 << 16, &mut copy);
    for row in rows {
        writeln!(buffered, "{}", row.to_string().trim_end_matches('|')).unwrap();
    }
    buffered.flush().unwrap();
    drop(buffered);
    copy.finish().unwrap();
}
