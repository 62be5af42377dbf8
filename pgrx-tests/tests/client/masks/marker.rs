//! Plants a marker in every ruled column, and then searches the whole target for it.

use std::fs;
use std::path::Path;

use dsgate_tests::{Cluster, Transport, Value, Warehouse, json, literal};

use super::{add_rules, close_gate, fill, masked_import};

const MARKER: &str = "Xq7Marker";

/// The files below `path` that hold the marker.
fn marked_files(path: &Path) -> Vec<String> {
    let found =
        std::process::Command::new("grep").args(["-rlaF", MARKER]).arg(path).output().unwrap();
    assert!(fs::exists(path).unwrap() && found.status.code() != Some(2), "{found:?}");
    String::from_utf8_lossy(&found.stdout).lines().map(Into::into).collect()
}

#[test]
fn no_route_or_failure_leaves_the_marker_on_the_target() {
    // Nothing is compressed, so a plain search sees all, and each temporary file is logged.
    let cluster = Cluster::builder()
        .setting("wal_level", "logical")
        .setting("work_mem", "64kB")
        .setting("log_temp_files", "0")
        .setting("log_statement", "all")
        .setting("log_error_verbosity", "verbose")
        .start();
    let warehouse = Warehouse::builder().transport(Transport::Native).dev_on(&cluster).build();
    let dev = &warehouse.dev;
    let rows = format!(
        "SELECT i, '{MARKER}' || i, '{MARKER}' || i || '@corp.test', repeat('{MARKER}', 1 + i % 100 / 99 * 2000)
         FROM generate_series(1, 3000) i"
    );
    fill(
        &warehouse,
        "t",
        "id int PRIMARY KEY, name varchar(20), email text UNIQUE, note text",
        &rows,
    );
    dev.execute(
        "ALTER TABLE stage.t ALTER note SET STORAGE EXTERNAL;
         CREATE FUNCTION imported(jsonb) RETURNS SETOF stage.t LANGUAGE plpgsql AS $$
         DECLARE marker text := reverse('rekraM7qX');
         BEGIN
             RETURN QUERY SELECT i, (marker || i)::varchar(20), marker || i, marker FROM generate_series(1, 3000) i;
         END $$;
         SELECT dsgate.register_module('Imported', 'imported(jsonb)', 10);
         CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE LOG '%', NEW.name; RETURN NEW; END $$",
    );
    add_rules(dev, "t", &[("name", "last_name"), ("email", "email"), ("note", "hash")]);

    let mut shown = String::new();
    let mut exercise = |action: &Value| {
        let action = literal(&action.to_string());
        let (run, preview) =
            (format!("SELECT dsgate.run({action})"), format!("SELECT dsgate.preview({action})"));
        shown += &dev.rows(&format!("{run}; {preview}")).concat();
        assert_eq!(dev.count("stage.t"), 3000);
        for fault in [
            "UPDATE dws_konfig.vv_anonymisierung SET ausdruck = 'name::int' WHERE spalten_name = 'name'",
            "UPDATE dws_konfig.vv_anonymisierung SET ausdruck = 'md5(name)' WHERE spalten_name = 'name'",
            "UPDATE dws_konfig.vv_anonymisierung SET ausdruck = 'length(email)' WHERE spalten_name = 'email'",
            "ALTER TABLE stage.t ADD CHECK (id < 2500) NOT VALID",
        ] {
            dev.execute(&format!("BEGIN; {fault}"));
            shown += &dev.error(&run).assert_coded().text();
            dev.execute("ROLLBACK");
        }
        dev.execute(&format!(
            "BEGIN; CREATE TRIGGER watch BEFORE INSERT ON stage.t FOR EACH ROW WHEN (NEW.id < 9) EXECUTE FUNCTION watch();
             {run}; ROLLBACK"
        ));
    };
    let mut action = masked_import("t");
    exercise(&action);
    dev.set_server_option("sqts_db_9", "transport", "copy");
    exercise(&action);
    dev.execute("SELECT dsgate.copy_table('9', 'stage.t')");
    dev.execute("CALL dsgate.copy_environment(source => '9', schemas => '{stage}')");
    // Production's copy fails halfway, and the original import takes over.
    warehouse.production.execute(
        "ALTER TABLE stage.t RENAME TO stored;
         CREATE FUNCTION fail(int, text) RETURNS text LANGUAGE plpgsql AS $$
         BEGIN IF $1 = 2900 THEN RAISE disk_full; END IF; RETURN $2; END $$;
         CREATE VIEW stage.t AS SELECT id, name, email, fail(id, note) AS note FROM stage.stored",
    );
    assert_eq!(dev.run(&action)["reason"], "copy_failed");
    close_gate(&warehouse);
    exercise(&action);
    action["moduleClass"] = json!("Imported");
    let temporary_files = || cluster.log().matches("PL/pgSQL function imported").count();
    exercise(&action);
    assert_eq!(temporary_files(), 0, "the routine's raw rows went to a temporary file");

    shown += &format!("{:?} {:?}", dev.take_notices(), dev.table("dsgate.runs"));
    assert!(!shown.contains(MARKER), "{shown}");
    assert_eq!(
        dev.count(&format!(
            "pg_stats s WHERE s::text LIKE '%' || reverse('{}') || '%'",
            "rekraM7qX"
        )),
        0
    );
    dev.execute("CHECKPOINT");
    let everything = cluster.data_directory().join("..");
    assert_eq!(marked_files(&everything), [""; 0]);

    // The search would have found it.
    dev.run(&Warehouse::import("t"));
    assert!(marked_files(&everything).iter().any(|file| file.contains("pg_wal")));
}

#[test]
fn a_masked_load_of_no_rows_leaves_no_raw_statistics() {
    let warehouse = Warehouse::default();
    let dev = &warehouse.dev;
    warehouse.source.execute("CREATE TABLE crm.part (id int, name text)");
    dev.execute(&format!(
        "CREATE TABLE stage.t (id int, name text) PARTITION BY LIST (id);
         CREATE TABLE stage.part PARTITION OF stage.t DEFAULT;
         CREATE INDEX ON stage.part ((name || '!'));
         CREATE STATISTICS pairs (mcv) ON id, name FROM stage.part;
         INSERT INTO stage.t SELECT 1, '{MARKER}' FROM generate_series(1, 100);
         ANALYZE stage.t"
    ));
    add_rules(dev, "t", &[("name", "hash")]);
    let marked = || {
        ["pg_stats", "pg_stats_ext"]
            .map(|view| dev.count(&format!("{view} s WHERE s::text LIKE '%{MARKER}%'")))
    };
    assert_eq!(marked(), [3, 1]);
    assert_eq!(dev.run(&masked_import("part"))["rows_processed"], 0);
    assert_eq!(marked(), [0, 0]);
}
