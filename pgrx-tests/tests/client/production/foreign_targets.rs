//! A foreign target must not lead back to production, by whatever address.

use dsgate_tests::{Cluster, Database, HOST, Warehouse, json};

use crate::customers::{self, COLUMNS, PRODUCTION_ROWS, SOURCE_ROWS, import, import_with};

/// Makes DEV's `stage.customer` a foreign table on the server `live`.
fn link(warehouse: &Warehouse, port: u16, database: &str) {
    warehouse.dev.execute(&format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER live FOREIGN DATA WRAPPER postgres_fdw
             OPTIONS (hostaddr '{HOST}', host 'other-name', port '{port}', dbname '{database}');
         CREATE USER MAPPING FOR postgres SERVER live OPTIONS (user 'postgres');
         DROP TABLE stage.customer;
         CREATE FOREIGN TABLE stage.customer ({COLUMNS}) SERVER live"
    ));
}

fn on_private_production() -> Warehouse {
    let warehouse = Warehouse::builder().production_on(&Cluster::private()).build();
    customers::create(&warehouse, "customer");
    warehouse
}

#[test]
fn production_is_known_at_another_address_beneath_any_kind_of_target() {
    let warehouse = customers::warehouse();
    let (dev, production) = (&warehouse.dev, &warehouse.production);
    link(&warehouse, production.cluster.port(), &production.name);
    let proxy = dsgate_tests::Proxy::to(production.cluster.port());
    dev.set_server_option("sqts_db_9", "port", &proxy.port().to_string());
    let operator = warehouse.create_operator();
    dev.execute(&format!(
        "CREATE VIEW stage.shown AS TABLE stage.customer;
         GRANT ALL ON stage.shown TO {operator};
         CREATE TABLE stage.parts ({COLUMNS}) PARTITION BY LIST (id);
         CREATE FOREIGN TABLE stage.part PARTITION OF stage.parts DEFAULT SERVER live"
    ));
    let into = |target: &str| import_with(json!({"targets": [{"name": target}]}));

    for target in ["stage.customer", "stage.shown", "stage.parts"] {
        dev.run_error(&into(target)).assert_mentions("would write to production");
    }
    let through_the_owners_mapping = dev.connect_as(&operator).run_error(&into("stage.shown"));
    through_the_owners_mapping.assert_mentions("would write to production");

    dev.execute("ALTER USER MAPPING FOR postgres SERVER sqts_db_9 OPTIONS (SET password 'old')");
    dev.run_error(&import()).assert_mentions("might write to production");
    assert_eq!(production.table("stage.customer"), PRODUCTION_ROWS);
}

#[test]
fn a_physical_clone_is_not_production_but_a_standbys_primary_is() {
    let warehouse = on_private_production();
    let (dev, production) = (&warehouse.dev, &warehouse.production);
    let clone = Cluster::builder().clone_of(&production.cluster).start();
    let cloned = Database::adopt(&clone, production.name.clone());
    cloned.execute("TRUNCATE stage.customer");
    link(&warehouse, clone.port(), &cloned.name);
    customers::assert_staged(&dev.run(&import()));
    assert_eq!(cloned.table("stage.customer"), PRODUCTION_ROWS);

    let standby = Cluster::builder().standby_of(&production.cluster).start();
    dev.set_server_option("sqts_db_9", "port", &standby.port().to_string());
    dev.set_server_option("live", "port", &production.cluster.port().to_string());
    dev.run_error(&import()).assert_mentions("would write to production");
}

#[test]
fn a_database_of_another_name_is_loaded_while_production_is_down() {
    let warehouse = on_private_production();
    let other = warehouse.dev.cluster.create_database("other");
    other.execute(&format!("CREATE SCHEMA stage; CREATE TABLE stage.customer ({COLUMNS})"));
    link(&warehouse, other.cluster.port(), &other.name);
    warehouse.production.cluster.stop();

    customers::assert_original(&warehouse.dev.run(&import()), "connection_failed");
    assert_eq!(other.table("stage.customer"), SOURCE_ROWS);
}
