//! Passwords, password files, and servers that ask for neither.

use std::os::unix::fs::PermissionsExt;

use dsgate_tests::{Cluster, Staging, Transport, Warehouse, json, literal, sandbox};

use super::{alter_mapping, operator_with};

const ODD_PASSWORD: &str = "p@ss 'w\"ord\\:ä";

fn give_the_reader_an_odd_password(staging: &Staging) {
    let (reader, password) = (&staging.production_reader, literal(ODD_PASSWORD));
    staging.production.execute(&format!("ALTER ROLE {reader} PASSWORD {password}"));
}

#[test]
fn md5_and_clear_text_count_as_signing_in_by_password() {
    for method in ["md5", "password"] {
        let production = Cluster::builder()
            .setting("password_encryption", "md5")
            .hba("host all postgres 127.0.0.1/32 trust")
            .hba(&format!("host all all 127.0.0.1/32 {method}"))
            .start();
        let staging =
            Staging::new(Warehouse::builder().production_on(&production), Transport::Copy, None);
        let (operator, caller) = operator_with(&staging, "ALL");
        give_the_reader_an_odd_password(&staging);
        assert_eq!(staging.production.count("pg_authid WHERE rolpassword LIKE 'md5%'"), 1);
        assert_eq!(caller.plan(&staging.action("item"))["reason"], "connection_failed");

        alter_mapping(&staging, &operator.name, &format!("SET password {}", literal(ODD_PASSWORD)));
        staging.assert_staged(&caller.run(&staging.action("item")));
    }
}

#[test]
fn an_odd_password_works_and_no_password_is_ever_shown() {
    let staging = Staging::default();
    staging.create_small_table("item");
    give_the_reader_an_odd_password(&staging);
    let wrong = &staging.production_reader.password;

    let mut shown = staging.decline("item", "connection_failed").to_string();
    assert!(shown.contains("password authentication failed"), "{shown}");
    shown += &staging.refuse_with("item", json!({"onFallback": "error"})).text();
    alter_mapping(&staging, "postgres", &format!("SET password {}", literal(ODD_PASSWORD)));
    shown += &staging.copy("item").to_string();
    for options in ["(pasword 'p@ss')", "(password_required 'p@ss')", "(password 'p@ss', usr 'x')"]
    {
        let create = format!("CREATE USER MAPPING FOR PUBLIC SERVER sqts_db_9 OPTIONS {options}");
        shown += &staging.dev.error(&create).assert_coded().text();
    }

    shown += &format!("{:?}{}", staging.dev.take_notices(), staging.dev.log());
    assert!(!shown.contains("p@ss") && !shown.contains(wrong), "{shown}");
}

#[test]
fn a_password_file_is_read_as_libpq_reads_it() {
    let staging = Staging::default();
    let (operator, caller) = operator_with(&staging, "ALL");
    give_the_reader_an_odd_password(&staging);
    let (reader, port) = (&staging.production_reader, staging.production.cluster.port());
    let file = sandbox::new_directory("secrets").join("pgpass");
    let escaped = ODD_PASSWORD.replace('\\', "\\\\").replace(':', "\\:");
    sandbox::write_file(
        &file,
        format!("# comment\n*:1:*:*:wrong\n127.0.0.1:{port}:*:{reader}:{escaped}\n*:*:*:*:late\n"),
    );
    for role in ["postgres", &operator.name] {
        alter_mapping(&staging, role, &format!("DROP password, ADD passfile '{}'", file.display()));
    }

    staging.copy("item");
    staging.assert_staged(&caller.run(&staging.action("item")));

    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    staging.refuse_in(&staging.dev.connect(), "item", json!({})).assert_mentions("pgpass");
}

#[test]
fn a_servers_password_file_is_not_lent_to_a_mapping_that_names_any_user() {
    let staging = Staging::default();
    let (operator, caller) = operator_with(&staging, "ALL");
    let file = sandbox::new_directory("secrets").join("pgpass");
    sandbox::write_file(&file, format!("*:*:*:*:{}\n", staging.production_reader.password));
    staging.set_option("passfile", &file.display().to_string());
    for role in ["postgres", &operator.name] {
        alter_mapping(&staging, role, "DROP password");
    }

    staging.copy("item");
    staging.refuse_in(&caller, "item", json!({})).assert_sqlstate("2F003");
}

#[test]
fn only_a_superuser_may_sign_in_where_no_password_is_asked_for() {
    let trusting = Cluster::builder().hba("host all all 127.0.0.1/32 trust").start();
    let staging =
        Staging::new(Warehouse::builder().production_on(&trusting), Transport::Copy, None);
    let (operator, caller) = operator_with(&staging, "ALL");

    staging.refuse_in(&caller, "item", json!({})).assert_sqlstate("2F003");

    // The superuser's connection has the same options, and is still open.
    staging.copy("item");
    staging.dev.execute(&format!("SET ROLE {operator}"));
    staging.refuse("item").assert_sqlstate("2F003");
    staging.dev.execute("RESET ROLE");

    alter_mapping(&staging, &operator.name, "DROP password");
    staging.refuse_in(&caller, "item", json!({})).assert_sqlstate("2F003");

    alter_mapping(&staging, &operator.name, "ADD password_required 'false'");
    staging.assert_staged(&caller.run(&staging.action("item")));
}

#[test]
fn changing_a_server_or_mapping_drops_the_kept_connection() {
    let staging = Staging::default();
    staging.create_small_table("item");
    let proxy = staging.insert_proxy();
    let sessions = || {
        staging.production.rows(&format!("SELECT pid FROM {}", staging.sessions_on_production()))
    };
    staging.copy("item");
    staging.copy("item");
    assert_eq!(proxy.connections(), 1);
    let kept = sessions();

    staging.set_option("dbname", "postgres");
    staging.decline("item", "table_missing");
    staging.set_option("dbname", &staging.production.name);
    staging.copy("item");
    assert_ne!(sessions(), kept);

    alter_mapping(&staging, "postgres", "SET password 'revoked'");
    staging.decline("item", "connection_failed");
}
