//! The fixed cost of a load: a tiny table, again and again on one connection.

use dsgate_tests::Transport;

use super::Workload;
use crate::contenders::{dsgate, postgres_fdw};
use crate::rig::Rig;

const TABLE: &str = "currency";
const REPEATS: u32 = 300;

pub fn set_up(rig: &Rig) -> Workload {
    rig.create_table(TABLE, "id int, code char(3), name text, rate numeric(12,4), valid_from date");
    rig.production.execute(
        "INSERT INTO stage.currency
         SELECT n, left(md5(n::text), 3), 'Currency ' || n, n / 7.0, date '2020-01-01' + n
         FROM generate_series(1, 100) n;
         ANALYZE stage.currency",
    );
    let contenders =
        vec![dsgate(TABLE, Transport::Native), dsgate(TABLE, Transport::Copy), postgres_fdw(TABLE)];
    let title = format!("A table of 100 rows, each of {REPEATS} loads on one connection");
    Workload { repeats: REPEATS, ..Workload::new(title, contenders) }
}
