//! The reader's privileges on production bind both transports.

use dsgate_tests::{Staging, Transport, Warehouse};

#[test]
fn a_policy_on_production_gives_neither_a_short_copy_nor_an_empty_table() {
    Staging::for_each_transport(|staging| {
        staging.create_small_table("item");
        staging.production.execute(
            "ALTER TABLE stage.item ENABLE ROW LEVEL SECURITY;
             CREATE POLICY visible ON stage.item USING (true);
             CREATE VIEW stage.by_view WITH (security_invoker) AS TABLE stage.item",
        );
        staging.dev.execute("CREATE TABLE stage.by_view (LIKE stage.item)");
        for visible in ["id = 1", "false"] {
            staging
                .production
                .execute(&format!("ALTER POLICY visible ON stage.item USING ({visible})"));
            for table in ["item", "by_view"] {
                let answer = staging.decline(table, "permission_denied");
                assert!(answer["message"].to_string().contains("row-level security"), "{answer}");
            }
        }

        staging.production.execute(&format!("ALTER ROLE {} BYPASSRLS", staging.production_reader));
        staging.copy("item");
    });
}

#[test]
fn a_missing_grant_on_production_is_permission_denied() {
    Staging::for_each_transport(|staging| {
        staging.create_small_table("item");
        let reader = &staging.production_reader;
        for change in [
            format!("REVOKE SELECT ON stage.item FROM {reader}"),
            format!("GRANT SELECT (id) ON stage.item TO {reader}"),
            format!(
                "GRANT SELECT ON stage.item TO {reader}; REVOKE USAGE ON SCHEMA stage FROM {reader}"
            ),
        ] {
            staging.production.execute(&change);

            staging.decline("item", "permission_denied");
        }
    });
}

#[test]
fn a_reader_with_only_column_grants_can_copy_a_large_table() {
    Staging::for_each_transport(|staging| {
        staging.create_large_table("item");
        let reader = &staging.production_reader;
        staging.production.execute(&format!(
            "REVOKE ALL ON stage.item FROM {reader}; GRANT SELECT (id, note) ON stage.item TO {reader}"
        ));
        staging.set_option("streams", "3");

        staging.copy("item");
    });
}

#[test]
fn native_needs_the_reader_role_there_and_a_superusers_server_here() {
    for (on_production, on_dev) in [
        ("REVOKE dsgate_reader FROM {reader}", "SELECT"),
        ("SELECT", "ALTER SERVER sqts_db_9 OWNER TO pg_monitor"),
    ] {
        let mut staging = Staging::new(Warehouse::builder(), Transport::Native, None);
        staging.create_small_table("item");
        staging
            .production
            .execute(&on_production.replace("{reader}", &staging.production_reader.name));
        staging.dev.execute(on_dev);

        staging.transport = Transport::Copy;
        staging.copy("item");

        staging.set_option("transport", "native");
        staging.refuse("item").assert_mentions("native");
    }
}
