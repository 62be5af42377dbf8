//! One large table without indexes.

use dsgate_tests::Transport;

use super::Workload;
use crate::contenders::{copy_pipe, dsgate, pgcopydb, postgres_fdw, with_analyze};
use crate::rig::Rig;
use crate::tpch;

const TABLE: &str = "lineitem";

pub fn set_up(rig: &Rig) -> Workload {
    let rows = tpch::lineitem(rig, TABLE, rig.scale);
    let size = rig.production.value("SELECT pg_size_pretty(pg_relation_size('stage.lineitem'))");
    let mut contenders = vec![
        dsgate(TABLE, Transport::Native),
        dsgate(TABLE, Transport::Copy),
        copy_pipe(rig, TABLE),
        with_analyze(copy_pipe(rig, TABLE)),
        postgres_fdw(TABLE),
    ];
    let mut remarks = vec!["dsgate's times include its checks and ANALYZE.".to_owned()];
    match pgcopydb(rig, TABLE) {
        Some(contender) => contenders.push(contender),
        None => remarks.push("pgcopydb is not installed, and was not measured.".to_owned()),
    }
    let title = format!("TPC-H lineitem, {rows} rows, {size}");
    Workload { remarks: Box::new(move |_| remarks.clone()), ..Workload::new(title, contenders) }
}
