//! The ways of replacing a table on DEV with production's rows.

use std::process::Stdio;

use dsgate_tests::sandbox::{self, output_of, postgres_command};
use dsgate_tests::{Database, HOST, SUPERUSER, Session, Transport, Value, json};

use crate::rig::{Rig, source_connection};

pub struct Contender {
    pub name: String,
    pub is_peer: bool,
    /// The qualified table that must equal production's after each load.
    pub table: String,
    /// Loads once. It is given a session on DEV.
    pub load: Box<dyn Fn(&Session)>,
}

pub fn peer(name: &str, table: &str, load: impl Fn(&Session) + 'static) -> Contender {
    Contender {
        name: name.to_owned(),
        is_peer: true,
        table: format!("stage.{table}"),
        load: Box::new(load),
    }
}

/// `dsgate.run` with default options.
pub fn dsgate(table: &str, transport: Transport) -> Contender {
    dsgate_with(table, transport, stage_action(table, transport))
}

pub fn stage_action(table: &str, transport: Transport) -> Value {
    json!({
        "moduleClass": "DsModRemote",
        "onFallback": "error",
        "sources": [{"connection": source_connection(transport), "name": table}],
        "targets": [{"schema": "stage", "name": table}],
    })
}

pub fn dsgate_with(table: &str, transport: Transport, action: Value) -> Contender {
    Contender {
        name: format!("dsgate, `{}`", transport.name()),
        is_peer: false,
        table: format!("stage.{table}"),
        load: Box::new(move |dev| assert_eq!(dev.run(&action)["transport"], transport.name())),
    }
}

pub fn postgres_fdw(table: &str) -> Contender {
    let sql =
        format!("TRUNCATE stage.{table}; INSERT INTO stage.{table} SELECT * FROM remote.{table}");
    peer("postgres_fdw, `fetch_size 10000`", table, move |dev| dev.execute(&sql))
}

/// One psql's `COPY TO` piped into another's `COPY FROM`.
pub fn copy_pipe(rig: &Rig, table: &str) -> Contender {
    let send = format!("COPY stage.{table} TO STDOUT (FORMAT binary)");
    Contender {
        name: "COPY pipe, binary, FREEZE".into(),
        ..pipe(rig, table, rig.production_conninfo.clone(), send, replace_frozen(table))
    }
}

pub fn replace_frozen(table: &str) -> String {
    format!("TRUNCATE stage.{table}; COPY stage.{table} FROM STDIN (FORMAT binary, FREEZE)")
}

/// The output of `send` on `production`, as the input of `receive` on DEV.
pub fn pipe(
    rig: &Rig,
    table: &str,
    production: String,
    send: String,
    receive: String,
) -> Contender {
    let dev = rig.dev.conninfo();
    peer("COPY pipe, binary", table, move |_| {
        let psql = |conninfo: &str| {
            let mut psql = postgres_command("psql");
            psql.args([
                "--no-psqlrc",
                "--single-transaction",
                "--set=ON_ERROR_STOP=1",
                "-d",
                conninfo,
            ]);
            psql
        };
        let mut sender =
            psql(&production).args(["-c", &send]).stdout(Stdio::piped()).spawn().unwrap();
        output_of(psql(&dev).args(["-c", &receive]).stdin(sender.stdout.take().unwrap()));
        assert!(sender.wait().unwrap().success(), "COPY TO failed");
    })
}

/// `contender`, and then the ANALYZE that dsgate's replacing load includes.
pub fn with_analyze(contender: Contender) -> Contender {
    let analyze = format!("ANALYZE {}", contender.table);
    Contender {
        name: format!("{}, then ANALYZE", contender.name),
        load: Box::new(move |dev| {
            (contender.load)(dev);
            dev.execute(&analyze);
        }),
        ..contender
    }
}

/// pgcopydb, in binary if its version can. `None` where it is not installed.
pub fn pgcopydb(rig: &Rig, table: &str) -> Option<Contender> {
    let ask = |arguments: &[&str]| {
        let output = sandbox::command("pgcopydb").args(arguments).output().ok()?;
        Some(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    };
    let version = ask(&["--version"])?.split_whitespace().nth(2)?.to_owned();
    let binary = ask(&["clone", "--help"])?.contains("--use-copy-binary");
    let (source, target) = (uri(&rig.production), uri(&rig.dev));
    let filters = sandbox::new_directory("filters").join("filters.ini");
    sandbox::write_file(&filters, format!("[include-only-table]\nstage.{table}\n"));

    let name = format!("pgcopydb {version}, {}", if binary { "binary" } else { "text" });
    Some(peer(&name, table, move |_| {
        let mut command = sandbox::command("pgcopydb");
        command.args(["copy", "table-data", "--source", &source, "--target", &target]);
        command.args(binary.then_some("--use-copy-binary")).arg("--filters").arg(&filters);
        output_of(command.arg("--dir").arg(sandbox::new_directory("pgcopydb").join("work")));
    }))
}

pub fn uri(database: &Database) -> String {
    format!("postgres://{SUPERUSER}@{HOST}:{}/{}", database.cluster.port(), database.name)
}
