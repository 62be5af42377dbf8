//! Whether memory stays flat at ten times the rows.

use dsgate_tests::Transport;

use super::Workload;
use crate::contenders::{Contender, dsgate};
use crate::measure::Cost;
use crate::rig::Rig;
use crate::tpch;

pub fn set_up(rig: &Rig) -> Workload {
    let tables = [("lineitem_tenth", rig.scale / 10.0), ("lineitem", rig.scale)]
        .map(|(table, scale)| (table, tpch::lineitem(rig, table, scale)));
    let contenders = Transport::ALL.into_iter().flat_map(|transport| {
        tables.map(|(table, rows)| {
            let contender = dsgate(table, transport);
            Contender { name: format!("{}, {rows} rows", contender.name), ..contender }
        })
    });
    let title = "Memory at ten times the rows".to_owned();
    Workload { remarks: Box::new(growth), ..Workload::new(title, contenders.collect()) }
}

fn growth(costs: &[Cost]) -> Vec<String> {
    let describe = |(transport, pair): (Transport, &[Cost])| {
        let factor = pair[1].peak_kilobytes as f64 / pair[0].peak_kilobytes as f64;
        format!("With `{}`, ten times the rows take {factor:.2}x the memory.", transport.name())
    };
    Transport::ALL.into_iter().zip(costs.chunks(2)).map(describe).collect()
}
