use dsgate_tests::Database;
use dsgate_tests::sandbox::{output_of, postgres_command};

use super::*;

fn definitions(database: &Database) -> Vec<String> {
    let arguments = [
        "--schema-only",
        "--no-privileges",
        "--schema=stage",
        "--schema=Odd*",
        "--schema=\"Odd\"*",
        "-d",
        &database.conninfo(),
    ];
    let dump = output_of(postgres_command("pg_dump").args(arguments));
    dump.lines().filter(|line| !line.starts_with(['-', '\\'])).map(str::to_owned).collect()
}

#[test]
fn absent_tables_are_created_as_production_defines_them() {
    let warehouse = Warehouse::default();
    let (dev, production) = (&warehouse.dev, &warehouse.production);
    production.execute(SHOP);
    fill_production(&warehouse);
    production.execute(
        r#"CREATE SCHEMA "Odd $1"; CREATE TYPE "Odd $1".mood AS ENUM ('it''s fine', 'bad');
           CREATE DOMAIN "Odd $1".moods AS "Odd $1".mood[] CHECK (VALUE <> '{}');
           CREATE UNLOGGED TABLE "Odd $1"."a.b" (
               "x y" text COLLATE "C" NOT NULL DEFAULT 'z' UNIQUE CHECK ("x y" <> ''), m "Odd $1".moods,
               twice text GENERATED ALWAYS AS ("x y" || "x y") STORED) WITH (fillfactor = 70);
           INSERT INTO "Odd $1"."a.b" VALUES ('q', '{bad}');
           CREATE INDEX by_person ON stage.sale (person DESC) WHERE person > 1"#,
    );
    dev.insert_rule("person", "name", "'P'");
    assert_eq!(plan(dev, "action, reason", "")[1], "skip|target_missing");
    assert_eq!(
        plan(dev, "action, anonymized_columns", ", create_missing => true")[1],
        "create|{name}"
    );
    let call = "CALL dsgate.copy_environment('9', create_missing => true)";
    dev.execute(call);
    assert_eq!(definitions(dev), definitions(production));
    assert_copied(&warehouse, &["stage.sale", r#""Odd $1"."a.b""#]);
    assert_eq!(dev.count("stage.person WHERE name = 'P'"), 6);

    production.execute("CREATE TABLE stage.sale_3 PARTITION OF stage.sale FOR VALUES FROM (200) TO (300); INSERT INTO stage.sale VALUES (200, 1)");
    dev.execute(call);
    assert_copied(&warehouse, &["stage.sale_3"]);
}

#[test]
fn a_table_that_cannot_be_created_fails_alone() {
    let warehouse = Warehouse::default();
    warehouse.production.execute(
        "CREATE FUNCTION only_there() RETURNS int LANGUAGE sql AS 'SELECT 1';
         CREATE TABLE elsewhere (id int PRIMARY KEY); INSERT INTO elsewhere VALUES (1);
         CREATE TABLE stage.bad (id serial, n int DEFAULT only_there());
         CREATE TABLE stage.good (id int REFERENCES elsewhere); INSERT INTO stage.good VALUES (1)",
    );
    warehouse.dev.error(&call(", create_missing => true")).assert_mentions("only_there");
    assert!(notices(&warehouse.dev).contains("was left out"));
    assert_eq!(
        warehouse
            .dev
            .rows("SELECT relname FROM pg_class WHERE relnamespace = 'stage'::regnamespace"),
        ["good"]
    );
    assert_copied(&warehouse, &["stage.good"]);
}
