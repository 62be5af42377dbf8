//! The `file` driver: its directory, code over a file, parameters and masks.

use std::os::unix::fs::symlink;

use dsgate_tests::{Value, json, sandbox};

use super::{Site, action};

const ORDERS: &str = "Nr;Kunde;Betrag;Datum;PLZ\n1;Ada;1.200,50;24.12.2025;01067\n2;Bo;99,90;02.01.2026;10115\n3;Ada;5,00;03.01.2026;01067\n";

#[test]
fn only_a_superuser_defines_file_and_http_servers() {
    let site = Site::new("id int");
    let admin = site.db.create_role("admin");
    site.db.execute(&format!(
        "GRANT dsgate_admin, dsgate_operator TO {admin}; GRANT ALL ON t TO {admin}"
    ));
    let session = site.db.connect_as(&admin);
    for options in [
        "driver 'file'",
        "driver 'HTTP'",
        &format!("driver 'dummy', directory '{}'", site.directory.display()),
    ] {
        session
            .error(&format!("CREATE SERVER own FOREIGN DATA WRAPPER dsgate OPTIONS ({options})"))
            .assert_sqlstate("42501");
    }
    let load = site.file("a.csv", "id\n1\n", json!({}));
    session.run_error(&load).assert_sqlstate("42501");
    site.db.execute(&format!("ALTER SERVER files OWNER TO {admin}"));
    assert_eq!(session.run(&load)["rows_processed"], 1);
    let elsewhere = sandbox::new_directory("elsewhere");
    session
        .error(&format!("ALTER SERVER files OPTIONS (SET directory '{}')", elsewhere.display()))
        .assert_sqlstate("42501");
}

#[test]
fn no_name_leads_out_of_the_directory() {
    let site = Site::new("id int");
    let outside = sandbox::new_directory("outside");
    sandbox::write_file(&outside.join("a.csv"), "id\n666\n");
    symlink(outside.join("a.csv"), site.directory.join("link.csv")).unwrap();
    symlink(&outside, site.directory.join("folder")).unwrap();
    let upwards = format!("../{}/a.csv", outside.file_name().unwrap().display());
    for name in [
        &upwards,
        &format!("{}/a.csv", outside.display()),
        "link.csv",
        "folder/a.csv",
        "folder/missing.csv",
    ] {
        site.refuse(&action("DsModRemote", "files", name, json!({})))
            .assert_sqlstate("42501")
            .assert_mentions("outside");
    }

    site.file("a.csv", "id\n1\n", json!({}));
    symlink("a.csv", site.directory.join("latest.csv")).unwrap();
    assert_eq!(site.load(&action("DsModRemote", "files", "latest.csv", json!({}))), ["1"]);
    site.refuse(&action("DsModRemote", "files", "A.csv", json!({})))
        .assert_sqlstate("58P01")
        .assert_mentions("Did you mean \"a.csv\"?");
    sandbox::output_of(sandbox::command("mkfifo").arg(site.directory.join("pipe")));
    site.refuse(&action("DsModRemote", "files", "pipe", json!({})))
        .assert_mentions("not a regular file");
}

#[test]
fn code_picks_renames_filters_and_groups() {
    let site = Site::new("id int, amount numeric, zip text");
    let load = |code: &str| site.load(&site.file("orders.csv", ORDERS, json!({"code": code})));
    assert_eq!(
        load("SELECT nr AS id, \"Betrag\" AS amount FROM \"orders.csv\""),
        ["1|1200.50|NULL", "2|99.90|NULL", "3|5.00|NULL"]
    );
    assert_eq!(
        load("SELECT nr AS id FROM orders WHERE datum > '2026-01-01' AND betrag > 10"),
        ["2|NULL|NULL"]
    );
    assert_eq!(
        load("SELECT count(*) AS id, sum(betrag) AS amount, plz AS zip FROM orders GROUP BY plz"),
        ["1|99.90|10115", "2|1205.50|01067"]
    );
    assert_eq!(
        load("SELECT b.nr AS id FROM orders a JOIN orders b ON a.kunde = b.kunde AND a.nr < b.nr"),
        ["3|NULL|NULL"]
    );

    let refuse = |code: &str| site.refuse(&site.file("orders.csv", ORDERS, json!({"code": code})));
    refuse("SELECT numer AS id FROM orders").assert_sqlstate("42703").assert_mentions("numer");
    refuse("SELECT 1 AS id FROM others")
        .assert_mentions("at character 21")
        .assert_mentions("\"orders.csv\"");
}

/// An action over a file with the numbers up to `count` in the column `n`.
fn over_numbers(site: &Site, count: u32, code: &str) -> Value {
    let numbers: String = (1..=count).map(|n| format!("{n}\n")).collect();
    site.file("a.csv", format!("n\n{numbers}"), json!({"code": code}))
}

#[test]
fn code_that_reads_its_source_once_gets_the_rows_as_they_arrive() {
    let site = Site::new("total bigint");
    site.db.execute(
        "SET work_mem = '64kB'; SET temp_file_limit = 0;
         CREATE TABLE few AS SELECT generate_series(1, 150000, 50000) AS n; ANALYZE few",
    );
    for (code, total) in [
        ("SELECT sum(n) AS total FROM a", "11250075000"),
        ("SELECT n + 1 AS total FROM a WHERE n = 150000", "150001"),
        ("SELECT sum(n) AS total FROM a JOIN few USING (n)", "150003"),
        ("SELECT count(*) AS total FROM a WHERE n NOT IN (TABLE few)", "149997"),
        ("SELECT n + 1 AS total FROM a LIMIT 1", "2"),
    ] {
        assert_eq!(site.load(&over_numbers(&site, 150_000, code)), [total], "{code}");
    }

    site.mask("total", "-total");
    let held = "(SELECT sum(total_bytes) FROM pg_backend_memory_contexts WHERE n > 0)";
    let mut load = over_numbers(
        &site,
        400_000,
        &format!("SELECT {held} AS total FROM a WHERE n % 400000 IN (0, 1)"),
    );
    load["doAnonymize"] = json!("Y");
    site.load(&load);
    assert_eq!(site.db.value("SELECT count(*), max(total) - min(total) < 2e6 FROM t"), "2|t");

    let late_fault = format!("n\n{}x,y\n", "1\n".repeat(150_000));
    load = site.file("a.csv", late_fault, json!({"code": "SELECT n AS total FROM a WHERE n < 0"}));
    site.refuse(&load).assert_mentions("line 150002");
}

#[test]
fn code_that_reads_its_source_twice_has_it_gathered() {
    let site = Site::new("total bigint");
    site.db.execute("SET work_mem = '64kB'");
    let again =
        "SELECT sum((SELECT count(*) FROM a WHERE n > g)) AS total FROM generate_series(1, 2) g";
    assert_eq!(site.load(&over_numbers(&site, 50_000, again)), ["99997"]);
    let twice = "SELECT sum(n) + (SELECT max(n) FROM a) AS total FROM a";
    let mut load = over_numbers(&site, 50_000, twice);
    assert_eq!(site.load(&load), ["1250075000"]);

    site.mask("total", "-total");
    site.db.execute("SET temp_file_limit = 0");
    site.refuse(&load).assert_mentions("temp_file_limit");
    load["doAnonymize"] = json!("Y");
    assert_eq!(site.load(&load), ["-1250075000"], "raw rows stay in memory");
    assert!(site.db.take_notices().iter().all(|notice| notice.severity == "NOTICE"));
}

#[test]
fn parameters_and_a_loop_name_files_but_not_paths() {
    let site = Site::new("id int");
    for id in [1, 2] {
        site.file(&format!("day_{id}.csv"), format!("id\n{id}\n"), json!({}));
    }
    let with = |more| action("DsModRemote", "files", "day_${day}.csv", more);
    assert_eq!(site.load(&with(json!({"parameters": {"day": 2}}))), ["2"]);
    assert_eq!(
        site.load(&with(
            json!({"attributes": {"Loop Query": "SELECT generate_series(1, 2) AS day"}})
        )),
        ["1", "2"]
    );
    site.refuse(&with(json!({"parameters": {"day": "x/../day_1"}}))).assert_mentions("file name");
}

#[test]
fn a_masked_load_tells_where_a_bad_value_is_but_not_what() {
    let site = Site::new("id int, email varchar(9), born date");
    site.mask("email", "'user' || id");
    for code in [None, Some("SELECT * FROM a WHERE id > 0")] {
        let masked =
            |content| site.file("a.csv", content, json!({"doAnonymize": "Y", "code": code}));
        assert_eq!(site.load(&masked("id,email\n1,ada@secret.example\n")), ["1|user1|NULL"]);
        let shifted = site.refuse(&masked("id,email,born\n1,,ada@secret.example\n"));
        shifted
            .assert_mentions("file \"a.csv\", line 2, column \"born\"")
            .assert_mentions("date_order");
        let headless = site.refuse(&masked("1,ada@secret.example\n"));
        assert!(!(shifted.text() + &headless.text()).contains("secret"));
    }
    assert_eq!(site.db.count("dsgate.runs r WHERE r::text LIKE '%secret%'"), 0);
}

#[test]
fn validate_reads_the_header_and_loads_nothing() {
    let site = Site::new("id int");
    let answer = site.db.run(&site.file("a.csv", "ID\nnot read\n", json!({"command": "Validate"})));
    assert_eq!(answer["module_answer"]["columns"], json!([{"name": "id", "type": "integer"}]));
    assert_eq!(answer["module_answer"]["sources"][0]["name"], "a.csv");
    site.refuse(&site.file("a.csv", "id,other\n", json!({"command": "Validate"})))
        .assert_sqlstate("42703");
}

#[test]
fn a_file_that_is_still_being_written_is_refused() {
    let site = Site::new("id int, filler text");
    // Far more than the queue holds, so the reader cannot finish while the load is held up.
    let content = format!("id,filler\n{}", format!("1,{}\n", "x".repeat(1000)).repeat(12_000));
    let load = site.file("a.csv", &content, json!({}));
    let blocker = site.db.connect();
    site.db.execute(
        "CREATE FUNCTION pass() RETURNS bool LANGUAGE sql AS 'SELECT pg_advisory_xact_lock_shared(7) IS NOT NULL';
         ALTER TABLE t ADD CHECK (pass())",
    );
    blocker.execute("SELECT pg_advisory_lock(7)");
    std::thread::scope(|scope| {
        let run = scope.spawn(|| site.db.run_error(&load));
        blocker.wait_for("SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()");
        let mut file =
            std::fs::File::options().append(true).open(site.directory.join("a.csv")).unwrap();
        std::io::Write::write_all(&mut file, b"2,half a ro").unwrap();
        blocker.execute("SELECT pg_advisory_unlock(7)");
        run.join().unwrap().assert_mentions("changed while it was read");
    });
}
