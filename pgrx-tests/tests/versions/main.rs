//! Copies between two major versions, each with its own build of dsgate.

use dsgate_tests::{Cluster, Warehouse, json};

const COLUMNS: &str = "id bigint PRIMARY KEY, amount numeric(12,2), ratio float8, day date,
    at timestamptz, span interval, name text, doc jsonb, tags int[], during tstzrange, key uuid,
    mood stage.mood, long text";

const ROWS: &str = "INSERT INTO stage.mixed
    SELECT n, n / 7.0, 1.0 / n, date '1960-01-01' + n, timestamptz '2020-01-01' + n * interval '1.5 s',
           n * interval '1 day 1 s', nullif('Größe ' || n % 10, 'Größe 3'), jsonb_build_object('n', n),
           ARRAY[n, NULL], tstzrange('2020-01-01', NULL), md5(n::text)::uuid, 'calm',
           CASE WHEN n % 1000 = 0 THEN repeat(md5(n::text), 2000) END
    FROM generate_series(1, 20000) n";

fn copies(production: &Cluster, dev: &Cluster) {
    // Production has dsgate too, so only the versions keep the native transport away.
    let transport = dsgate_tests::Transport::Native;
    let warehouse =
        Warehouse::builder().transport(transport).production_on(production).dev_on(dev).build();
    let Warehouse { production, dev, .. } = &warehouse;
    let major = "SELECT current_setting('server_version_num')::int / 10000";
    assert_ne!(production.value(major), dev.value(major));
    warehouse.execute_on_both(&format!(
        "CREATE TYPE stage.mood AS ENUM ('calm'); CREATE TABLE stage.mixed ({COLUMNS})"
    ));
    production.execute(ROWS);
    dev.set_server_option("sqts_db_9", "streams", "2");

    let answer = dev.run(&Warehouse::import("mixed"));
    assert_eq!((&answer["route"], &answer["transport"]), (&json!("stage"), &json!("copy")));
    assert_eq!(dev.table("stage.mixed"), production.table("stage.mixed"));

    dev.execute("TRUNCATE stage.mixed");
    dev.execute("CALL dsgate.copy_environment(source => '9', schemas => '{stage}')");
    assert_eq!(
        dev.value("SELECT matches FROM dsgate.verify(source => '9', schemas => '{stage}')"),
        "t"
    );
}

#[test]
fn from_the_other_version_to_this() {
    copies(&Cluster::builder().other_version().start(), &Cluster::private());
}

#[test]
fn from_this_version_to_the_other() {
    copies(&Cluster::private(), &Cluster::builder().other_version().start());
}
