use dsgate_tests::Transport;

use super::*;

#[test]
fn the_table_holds_its_last_load_and_the_status_follows_the_clauses() {
    let warehouse = warehouse();
    let dev = &warehouse.dev;
    let status_after = |sql: &str| {
        dev.execute(sql);
        dev.value("SELECT subset_status, general_subset_status, delta_clause_status FROM dsgate.staging_tables")
    };
    assert_eq!(status_after(&adding("")), "none|none|none");
    dev.error(DELTA).assert_sqlstate("55000");
    assert_eq!(status_after(&altering(CLAUSES)), "pending|pending|pending");
    assert_eq!(status_after(&format!("BEGIN; {FULL}; ROLLBACK")), "pending|pending|pending");
    assert_eq!(ids_after(dev, FULL), ["1", "3"]);
    assert_eq!(status_after(FULL), "current|current|pending");

    dev.error("SELECT dsgate.load('stage.customer', delta => true)")
        .assert_sqlstate("42P02")
        .assert_mentions("since");
    assert_eq!(ids_after(dev, DELTA), ["3"]);
    assert_eq!(dev.value("SELECT last_load_type, last_rows, last_success <= now(), last_duration >= '0' FROM dsgate.staging_tables"), "delta|1|t|t");
    assert_eq!(
        status_after(&altering("delta_clause => 'WHERE changed >= ${since};'")),
        "changed|current|changed"
    );
    assert_eq!(
        status_after(&format!("{DELTA}; {}", altering("general_subset => ''"))),
        "removed|removed|current"
    );
    assert_eq!(ids_after(dev, FULL), ["1", "2", "3"]);
    assert_eq!(
        status_after(&altering("general_subset => 'id = 1', delta_clause => ''")),
        "changed|changed|none"
    );
}

#[test]
fn a_full_load_passes_the_gate_and_a_delta_goes_to_the_source() {
    let warehouse = Warehouse::new(Transport::Native);
    add_customers(&warehouse);
    let (dev, production) = (&warehouse.dev, &warehouse.production);
    production.create_server("sqts_db_7", &warehouse.source, &warehouse.source_reader);
    warehouse.execute_on_both(&adding(CLAUSES));
    production.execute(&format!("{FULL}; UPDATE stage.customer SET id = -id"));

    assert_eq!(
        answer(dev, "SELECT dsgate.plan(dsgate.staging_action('stage.customer'))")["route"],
        "stage"
    );
    assert_eq!(ids_after(dev, FULL), ["-3", "-1"]);
    assert_eq!(answer(dev, DELTA)["reason"], "delta_load");
    assert_eq!(dev.rows("SELECT id FROM stage.customer"), ["3"]);

    // Production's delta must not pass for the whole table.
    production.execute(DELTA);
    for _ in 0..2 {
        assert_eq!(answer(dev, FULL)["reason"], "not_ready");
        assert_eq!(dev.count("stage.customer"), 2);
        production.execute(&format!("REVOKE dsgate_reader FROM {}", warehouse.production_reader));
    }
}

#[test]
fn a_source_query_sees_the_context_the_subset_and_the_system() {
    let warehouse = warehouse();
    let dev = &warehouse.dev;
    dev.execute(&adding(&format!(
        "{CLAUSES}, source_query => $q$
         SELECT id, '{{{{ system.source_type_parameters.port }}}}' AS port, {{{{ context.is_job_load }}}} AS job, '{{{{1,2}},{{3,4}}}}'::int[] AS grid,
                concat(''{{% for a in subset.delta_arguments %}}, '{{{{ a.parameter }}}}=', {{{{ a.value }}}}, {{{{ a.filled_value }}}}{{% endfor %}}) AS arguments
         FROM crm.customer WHERE {{{{ subset.general_part }}}}
         {{% if context.is_delta_load %}} AND {{{{ subset.delta_part_filled }}}} {{% endif %}};$q$"
    )));
    assert_eq!(ids_after(dev, FULL), ["1", "3"]);
    dev.execute(&DELTA.replace("\"}", r#"", "x": "''); --"}"#));
    let port = warehouse.source.cluster.port();
    assert_eq!(
        dev.table("stage.customer"),
        [format!("3|{port}|f|{{{{1,2}},{{3,4}}}}|since=2026-01-012026-01-01x='); --'); --")]
    );
}

#[test]
fn a_changed_parameter_needs_no_new_definition() {
    let warehouse = warehouse();
    let dev = &warehouse.dev;
    warehouse
        .source
        .execute("CREATE SCHEMA crm_test; CREATE TABLE crm_test.customer AS SELECT 7 AS id");
    dev.execute(
        r#"SELECT dsgate.set_parameter('Crm', 'schema', 'crm'), dsgate.set_parameter('Crm', 'schema', 'crm_test', 'test'),
                  dsgate.set_parameter('Crm', 'server', '7');
           SELECT dsgate.add_staging_table('#Crm.server#', '#Crm.schema#.customer', 'stage.customer', columns => '{id}',
                                           general_subset => 'id >= {{least}}', parameters => '{"least": 2}')"#,
    );
    assert_eq!(ids_after(dev, FULL), ["2", "3"]);
    assert_eq!(
        ids_after(dev, r#"SELECT dsgate.load('stage.customer', parameters => '{"LEAST": 3}')"#),
        ["3"]
    );
    assert_eq!(
        ids_after(dev, r#"SELECT dsgate.load('stage.customer', value_files => '{"Crm": "test"}')"#),
        ["7"]
    );
    dev.execute(&format!("{FULL}; SELECT dsgate.use_value_file('Crm', 'test')"));
    assert_eq!(ids_after(dev, "CALL dsgate.load_system('7')"), ["7"]);
}

#[test]
fn a_load_in_batches_is_still_atomic() {
    let warehouse = warehouse();
    let dev = &warehouse.dev;
    warehouse
        .source
        .execute("INSERT INTO crm.customer SELECT i, 'n' FROM generate_series(4, 20000) i");
    dev.execute(&format!("{}; {FULL}", adding("batch_size => 7")));
    assert_eq!(dev.checksum("stage.customer"), warehouse.source.checksum("crm.customer"));
    dev.execute("ALTER TABLE stage.customer ADD CHECK (id <= 20000)");
    warehouse.source.execute("INSERT INTO crm.customer VALUES (20001, 'last')");
    dev.error(FULL).assert_sqlstate("23514");
    assert_eq!(
        dev.value(
            "SELECT count(*), (SELECT last_rows FROM dsgate.staging_tables) FROM stage.customer"
        ),
        "20000|20000"
    );
}

#[test]
fn the_local_driver_loads_in_one_statement_without_a_worker() {
    let cluster = dsgate_tests::Cluster::builder().setting("max_worker_processes", "0").start();
    let dev = cluster.create_database("dev");
    dev.install_dsgate();
    dev.execute(
        "CREATE SERVER here FOREIGN DATA WRAPPER dsgate OPTIONS (driver 'local'); CREATE SCHEMA stage;
         CREATE VIEW public.numbers AS SELECT i AS id FROM generate_series(1, 50000) i;
         SELECT dsgate.add_staging_table('here', 'numbers', 'stage.customer', general_subset => 'id > 1', batch_size => 100);
         CREATE SEQUENCE statements;
         CREATE FUNCTION count_it() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM nextval('statements'); RETURN NULL; END $$;
         CREATE TRIGGER counted AFTER INSERT ON stage.customer EXECUTE FUNCTION count_it()",
    );
    assert_eq!(answer(&dev, FULL)["rows_processed"], 49999);
    assert_eq!(dev.value("SELECT currval('statements')"), "1");
    assert_eq!(
        dev.rows("SELECT source_table FROM dsgate.source_tables('here')"),
        ["public.numbers", "stage.customer"]
    );
    assert_eq!(dev.count("dsgate.source_preview('here', 'numbers')"), 20);
    dev.error("SELECT dsgate.add_staging_table('here', 'numbers', 'numbers')")
        .assert_mentions("its own source");
}
