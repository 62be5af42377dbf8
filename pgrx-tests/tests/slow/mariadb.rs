//! Another database system as a source: MariaDB, through mysql_fdw and the `local` driver.

use std::net::TcpStream;

use dsgate_tests::{Daemon, HOST, Warehouse, free_port, sandbox, wait_until};

const SET_UP: &str = "CREATE DATABASE shop CHARACTER SET utf8mb4;
CREATE TABLE shop.orders (id int PRIMARY KEY, buyer varchar(20), total decimal(8,2), placed datetime);
INSERT INTO shop.orders SELECT seq, concat('J', char(0xC3BC USING utf8mb4), 'rgen ', seq), seq / 4, '2026-01-01' + INTERVAL seq MINUTE FROM shop.seq_1_to_50000;
CREATE USER reader@'%' IDENTIFIED BY 'pw';
GRANT SELECT ON shop.* TO reader@'%';
";

/// Returns the server and its port.
fn start_mariadb() -> (Daemon, u16) {
    let (directory, port) = (sandbox::new_directory("mariadb"), free_port());
    let path = |option: &str, name: &str| format!("--{option}={}", directory.join(name).display());
    let common = [
        "--no-defaults".into(),
        path("datadir", "data"),
        "--skip-name-resolve".into(),
        "--innodb-log-file-size=8M".into(),
    ];
    sandbox::output_of(
        sandbox::command("mariadb-install-db").args(&common).args(["--skip-test-db", "--force"]),
    );
    sandbox::write_file(&directory.join("set_up.sql"), SET_UP);
    let mut server = sandbox::command("mariadbd");
    server.args(&common).args([path("socket", "socket"), path("init-file", "set_up.sql")]);
    server.args([format!("--bind-address={HOST}"), format!("--port={port}")]);
    let daemon = Daemon::spawn(&mut server, &directory.join("log"));
    wait_until("MariaDB listens", || TcpStream::connect((HOST, port)).is_ok());
    (daemon, port)
}

#[test]
fn mariadb_is_browsed_and_staged_through_its_foreign_tables() {
    let (mut mariadb, port) = start_mariadb();
    let warehouse = Warehouse::default();
    let dev = &warehouse.dev;
    dev.execute(&format!(
        "CREATE EXTENSION mysql_fdw;
         CREATE SERVER mariadb FOREIGN DATA WRAPPER mysql_fdw OPTIONS (host '{HOST}', port '{port}', character_set 'utf8mb4');
         CREATE USER MAPPING FOR CURRENT_USER SERVER mariadb OPTIONS (username 'reader', password 'pw');
         CREATE SCHEMA shop;
         IMPORT FOREIGN SCHEMA shop FROM SERVER mariadb INTO shop;
         CREATE SERVER shop FOREIGN DATA WRAPPER dsgate OPTIONS (driver 'local', stageFromDB '9');
         SELECT dsgate.add_staging_table('shop', 'shop.orders', 'stage.orders',
                    general_subset => 'id > 10', delta_clause => 'placed >= {{{{since}}}}')"
    ));
    assert_eq!(
        dev.rows("SELECT table_name, kind FROM dsgate.source_tables('shop', 'shop')"),
        ["orders|foreign table"]
    );
    assert_eq!(
        dev.rows("SELECT staging_type FROM dsgate.source_columns('shop', 'shop.orders')"),
        ["integer", "text", "numeric", "timestamp without time zone"]
    );
    assert_eq!(
        dev.value("SELECT data->>'buyer' FROM dsgate.source_preview('shop', 'shop.orders', 1)"),
        "Jürgen 1"
    );

    let load = |arguments: &str| {
        format!(
            "SELECT a->>'reason', a->>'rows_processed' FROM dsgate.load('stage.orders'{arguments}) a"
        )
    };
    assert_eq!(dev.value(&load("")), "table_missing|49990");
    assert_eq!(
        dev.checksum("stage.orders"),
        dev.checksum("(SELECT * FROM shop.orders WHERE id > 10)")
    );
    let delta = load(r#", true, '{"since": "2026-02-04 17:20"}'"#);
    assert_eq!(dev.value(&delta), "delta_load|1");
    let last = ["50000|Jürgen 50000|12500.00|2026-02-04 17:20:00"];
    assert_eq!(dev.table("stage.orders"), last);

    // With MariaDB gone, a load that needs it loses nothing, and production can still serve.
    mariadb.end(libc::SIGKILL);
    dev.error(&delta);
    assert_eq!(dev.table("stage.orders"), last);
    warehouse.production.execute("CREATE TABLE stage.orders AS SELECT 11 AS id, '' AS buyer, 1.0 AS total, localtimestamp AS placed");
    assert_eq!(dev.value(&load("")), "stage_from_db|1");
}
