//! Databases in different encodings.

use dsgate_tests::{Cluster, Loader, Staging, Transport, Warehouse};

/// Production has dsgate, but `native` is expected only between equal encodings.
fn for_each_loader(production: &str, dev: &str, test: impl Fn(&Staging)) {
    let cluster = Cluster::private();
    let database = |encoding| cluster.create_database_with("dwh", &format!("ENCODING {encoding}"));
    for loader in Loader::ALL {
        let place = Warehouse::builder().production(database(production)).dev(database(dev));
        let mut staging = Staging::new(place, Transport::Native, Some(loader));
        if production != dev {
            staging.transport = Transport::Copy;
        }
        test(&staging);
    }
}

#[test]
fn text_is_converted_in_names_values_and_containers() {
    for (production, dev) in [("LATIN1", "UTF8"), ("UTF8", "LATIN1"), ("LATIN1", "LATIN1")] {
        for_each_loader(production, dev, |staging| {
            staging.execute_on_both("CREATE TYPE stage.maß AS ENUM ('groß')");
            staging.execute_on_both(
                "CREATE TABLE stage.größe
                   (länge text, fixed char(3), list text[], doc jsonb, x xml, maß stage.maß)",
            );
            staging.production.execute(
                r#"INSERT INTO stage.größe VALUES ('Öl', 'äöü', '{ß}', '{"é": "ÿ"}', '<ä/>', 'groß')"#,
            );

            staging.stage("größe");

            assert_eq!(staging.dev.table("stage.größe"), [r#"Öl|äöü|{ß}|{"é": "ÿ"}|<ä/>|groß"#]);
            let matches = "SELECT matches FROM dsgate.verify('9', '{stage}')";
            assert_eq!(staging.dev.value(matches), "t");
            staging.dev.execute("UPDATE stage.größe SET länge = 'Ol'");
            assert_eq!(staging.dev.value(matches), "f");
        });
    }
}

#[test]
fn a_byte_that_is_no_character_is_an_error() {
    for_each_loader("SQL_ASCII", "UTF8", |staging| {
        staging.create_small_table("item");
        staging.production.execute(r"INSERT INTO stage.item VALUES (3, E'\xff')");

        staging.refuse("item").assert_sqlstate("22021").assert_mentions("0xff");
    });
}

#[test]
fn a_character_that_the_target_cannot_hold_is_an_error() {
    for_each_loader("UTF8", "LATIN1", |staging| {
        staging.create_small_table("item");
        staging.production.execute("INSERT INTO stage.item VALUES (3, '日本')");

        staging.refuse("item").assert_sqlstate("22P05");
    });
}
