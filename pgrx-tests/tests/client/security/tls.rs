//! TLS, in libpq's modes.

use std::fs;

use dsgate_tests::{
    Authority, Certificate, Cluster, ClusterBuilder, Staging, Transport, Warehouse, json,
};

use super::alter_mapping;

/// A server whose certificate is for `localhost`, and not for 127.0.0.1.
fn tls_server(authority: &Authority) -> ClusterBuilder {
    server_with(authority, &authority.issue("production", "DNS:localhost"))
}

fn server_with(authority: &Authority, certificate: &Certificate) -> ClusterBuilder {
    Cluster::builder()
        .setting("ssl", "on")
        .setting("ssl_ca_file", &authority.root.path)
        .file("server.crt", fs::read(&certificate.path).unwrap())
        .file("server.key", fs::read(&certificate.key).unwrap())
}

fn staging_from(production: &Cluster) -> Staging {
    let staging =
        Staging::new(Warehouse::builder().production_on(production), Transport::Copy, None);
    staging.create_small_table("item");
    staging
}

/// Loads `item` through a filter that passes rows only over the expected kind of connection.
#[track_caller]
fn assert_copies(staging: &Staging, is_encrypted: bool) {
    let filter =
        format!("{is_encrypted} = (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid())");
    staging.stage_with("item", json!({"stageWhere": filter}));
    staging.assert_same_rows("item");
}

#[test]
fn verify_full_with_a_private_authority_covers_every_stream() {
    let authority = Authority::named("ours");
    let cluster = tls_server(&authority).start();
    let place = || Warehouse::builder().production_on(&cluster);
    Staging::for_each_transport_on(place, |staging| {
        staging.create_large_table("item");
        staging.set_option("host", "localhost");
        staging.set_option("sslmode", "verify-full");
        staging.set_option("sslrootcert", &authority.root.path);
        staging.set_option("channel_binding", "require");
        staging.set_option("streams", "3");

        assert_copies(staging, true);
    });
}

#[test]
fn each_mode_checks_what_libpq_checks() {
    let (ours, other) = (Authority::named("ours"), Authority::named("other"));
    let staging = staging_from(&tls_server(&ours).start());
    for (mode, is_encrypted) in
        [("disable", false), ("allow", false), ("prefer", true), ("require", true)]
    {
        staging.set_option("sslmode", mode);
        assert_copies(&staging, is_encrypted);
    }

    staging.set_option("hostaddr", "127.0.0.1");
    for (mode, root, host, is_accepted) in [
        ("verify-full", &ours, "localhost", true),
        ("verify-full", &ours, "127.0.0.1", false),
        ("verify-full", &other, "localhost", false),
        ("verify-ca", &ours, "127.0.0.1", true),
        ("verify-ca", &other, "localhost", false),
        ("require", &other, "localhost", false),
    ] {
        println!("{mode} at {host}");
        staging.set_option("sslmode", mode);
        staging.set_option("sslrootcert", &root.root.path);
        staging.set_option("host", host);
        if is_accepted {
            assert_copies(&staging, true);
        } else {
            let answer = staging.decline("item", "connection_failed");
            assert!(answer["message"].to_string().contains("certificate"), "{answer}");
        }
    }
}

#[test]
fn a_server_without_tls_is_refused_by_every_mode_that_requires_it() {
    let staging = Staging::default();
    staging.create_small_table("item");
    staging.set_option("sslrootcert", &Authority::named("ours").root.path);

    for mode in ["require", "verify-ca", "verify-full"] {
        staging.set_option("sslmode", mode);
        staging.decline("item", "connection_failed");
    }
}

#[test]
fn the_lenient_modes_use_whichever_kind_of_connection_the_server_admits() {
    let authority = Authority::named("ours");
    for (mode, rejected, is_encrypted) in
        [("allow", "hostnossl", true), ("prefer", "hostssl", false)]
    {
        let server = tls_server(&authority).hba("host all postgres 127.0.0.1/32 trust");
        let staging = staging_from(&server.hba(&format!("{rejected} all all all reject")).start());
        staging.set_option("sslmode", mode);

        assert_copies(&staging, is_encrypted);
    }
}

#[test]
fn a_client_certificate_signs_in_with_a_plain_or_an_encrypted_key() {
    let authority = Authority::named("ours");
    let server = tls_server(&authority).hba("hostssl all all 127.0.0.1/32 cert");
    let staging = staging_from(&server.start());
    staging.set_option("sslmode", "require");
    staging.decline("item", "connection_failed");

    let mut certificate = authority.issue(&staging.production_reader.name, "DNS:dev");
    let alter = |options: &str| alter_mapping(&staging, "postgres", options);
    alter(&format!("DROP password, sslcert '{}', sslkey '{}'", certificate.path, certificate.key));
    assert_copies(&staging, true);

    certificate.encrypt_key("open sesame");
    alter(&format!("SET sslkey '{}'", certificate.key));
    staging.refuse("item").assert_mentions("sslkey");
    alter("sslpassword 'open barley'");
    assert!(!staging.refuse("item").assert_mentions("sslkey").text().contains("barley"));
    alter("SET sslpassword 'open sesame'");
    assert_copies(&staging, true);
}

#[test]
fn a_revoked_server_certificate_is_refused() {
    let authority = Authority::named("ours");
    let own = authority.issue("production", "DNS:localhost");
    let cluster = server_with(&authority, &own).start();
    let (of_another, of_own) =
        (authority.revoke(&authority.issue("other", "DNS:other")), authority.revoke(&own));
    for (option, harmless, revoking) in [
        ("sslcrl", &of_another.file, &of_own.file),
        ("sslcrldir", &of_another.directory, &of_own.directory),
    ] {
        let staging = staging_from(&cluster);
        staging.set_option("sslmode", "verify-ca");
        staging.set_option("sslrootcert", &authority.root.path);
        staging.set_option(option, harmless);
        assert_copies(&staging, true);

        staging.set_option(option, revoking);
        let answer = staging.decline("item", "connection_failed");
        assert!(answer["message"].to_string().contains("revoked"), "{answer}");
    }
}

#[test]
fn an_unreadable_root_certificate_is_a_local_error() {
    let staging = staging_from(&tls_server(&Authority::named("ours")).start());
    staging.set_option("sslmode", "verify-full");
    staging.set_option("sslrootcert", "missing.crt");

    staging.refuse("item").assert_mentions("missing.crt");
}
