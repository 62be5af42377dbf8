//! Parameter sets, and values in actions and connection options.

use dsgate_tests::{Value, Warehouse, json, literal};

use crate::customers::*;

const S2PX: &str = "sequences: {retry: 3}
hashedFiles: # settings for hashed files
  type: ORACLE
  variant: 11
  connection: DEMO
  username: TESTDEV
  password: '{iisenc}AbCdEf=='
";

fn names(warehouse: &Warehouse, action: &Value) -> Vec<String> {
    warehouse.dev.run(action);
    warehouse.dev.rows("SELECT name FROM stage.customer ORDER BY id")
}

#[test]
fn the_runs_value_beats_the_value_file_which_beats_the_default() {
    let warehouse = ungated_warehouse();
    let with = |mut keys: Value| {
        keys["code"] = json!("SELECT '#crm.WHO#' AS name");
        names(&warehouse, &import_with(keys))
    };
    warehouse.dev.execute(
        "SELECT dsgate.set_parameter('Crm', 'who', 'default'), dsgate.set_parameter('CRM', 'Who', 'test', 'test'),
                dsgate.set_parameter('Crm', 'who', 'qa', value_file => 'qa')",
    );
    assert_eq!(with(json!({})), ["default"]);
    warehouse.dev.execute("SELECT dsgate.use_value_file('crm', 'TEST')");
    assert_eq!(with(json!({})), ["test"]);
    assert_eq!(
        warehouse.dev.rows("SELECT set_name, name, value FROM dsgate.parameters WHERE in_effect"),
        ["Crm|who|test"]
    );
    assert_eq!(with(json!({"valueFiles": {"Crm": "qa"}})), ["qa"]);
    assert_eq!(
        with(json!({"valueFiles": {"Crm": "qa"}, "parameters": {"Crm.who": "own"}})),
        ["own"]
    );

    for misspelt in
        [json!({"parameters": {"Crm": {"whoo": 1}}}), json!({"valueFiles": {"Crm": "tset"}})]
    {
        warehouse
            .dev
            .run_error(&import_with(misspelt))
            .assert_sqlstate("42P02")
            .assert_mentions("Did you mean");
    }
    warehouse
        .dev
        .error("SELECT dsgate.remove_parameters('Crm', value_file => 'test')")
        .assert_sqlstate("55000");
    assert_eq!(warehouse.dev.value("SELECT dsgate.remove_parameters('Crm')"), "3");
    assert_eq!(warehouse.dev.count("dsgate.value_file_choices"), 0);
}

#[test]
fn any_text_arrives_as_it_is_from_any_kind_of_string() {
    let warehouse = ungated_warehouse();
    let places = [
        "{{v}}",
        "'${v}'",
        "E'${v}'",
        "U&'{{ v }}'",
        "$$${v}$$",
        "$q$${v}$q$",
        "E''\n'${v}'",
        "''\n'${v}'",
    ];
    let selects: Vec<String> =
        places.iter().map(|place| format!("SELECT {place} AS name /* ${{no}} */")).collect();
    let pieces = [
        "'", "\\", "\"", "$$", "$q$", "--", "\n", "*/", ";", "${v}", "#A.b#", "ü", " OR true", ")",
    ];
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..15 {
        let value: String = (0..6).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let action =
            import_with(json!({"code": selects.join(" UNION ALL "), "parameters": {"v": value}}));
        assert_eq!(names(&warehouse, &action), vec![value; places.len()]);
    }
}

#[test]
fn numbers_keep_their_digits_and_look_alikes_are_left_alone() {
    let warehouse = ungated_warehouse();
    let code = "SELECT concat_ws(' ', 1-${n}, '{{1,2},{3,4}}'::int[], '{\"a\": 5}'::jsonb #> '{a}') AS name
                FROM crm.customer WHERE id IN (${ids}) AND name <> ${none} IS NULL";
    let action =
        import_with(json!({"code": code, "parameters": {"n": "N", "ids": [2, 7], "none": null}}));
    let action = action.to_string().replace("\"N\"", "-12345678901234567890.10");
    warehouse.dev.execute(&format!("SELECT dsgate.run({})", literal(&action)));
    assert_eq!(
        warehouse.dev.rows("SELECT name FROM stage.customer"),
        ["12345678901234567891.10 {{1,2},{3,4}} 5"]
    );

    let unknown =
        import_with(json!({"code": "SELECT {{sinse}} AS name", "parameters": {"since": 1}}));
    warehouse.dev.run_error(&unknown).assert_sqlstate("42P02").assert_mentions("\"since\"");
}

#[test]
fn the_schema_parameter_brings_its_dot_only_when_set() {
    let warehouse = ungated_warehouse();
    warehouse.source.execute("CREATE TABLE public.customer AS SELECT 'public' AS name");
    warehouse
        .dev
        .execute("SELECT dsgate.set_parameter('Crm', 'schema', 'CRM', value_file => 'test')");
    let actions = [
        import_with(
            json!({"code": "SELECT name FROM #Crm.schema#.customer", "sources": [{"connection": 7}]}),
        ),
        import_with(
            json!({"code": "SELECT name FROM #Crm.schema#customer", "sources": [{"connection": 7}]}),
        ),
        import_with(json!({"sources": [{"connection": 7, "name": "#Crm.schema#.customer"}]})),
        import_with(
            json!({"sources": [{"connection": 7, "schema": "#Crm.schema#", "name": "customer"}]}),
        ),
    ];
    actions.iter().for_each(|action| assert_eq!(names(&warehouse, action), ["public"]));
    warehouse.dev.execute("SELECT dsgate.use_value_file('Crm', 'test')");
    actions.iter().for_each(|action| assert_eq!(names(&warehouse, action), ["Ada", "Bob", "Cy"]));
}

/// The source's port and password are parameters, the right ones in the value file `test`.
fn with_parameters_in_the_connection() -> (Warehouse, dsgate_tests::Role) {
    let warehouse = ungated_warehouse();
    let operator = warehouse.create_operator();
    warehouse.dev.execute(&format!(
        "GRANT ALL ON stage.customer TO {operator};
         SELECT dsgate.set_parameter('Crm', 'port', '{}'), dsgate.set_parameter('Crm', 'password', 'wrong-secret'),
                dsgate.set_parameter('Crm', 'password', '{}', 'test');
         ALTER SERVER sqts_db_7 OPTIONS (SET port '#Crm.port#');
         ALTER USER MAPPING FOR {operator} SERVER sqts_db_7 OPTIONS (SET password '#Crm.password#')",
        warehouse.source.cluster.port(),
        warehouse.source_reader.password,
    ));
    (warehouse, operator)
}

#[test]
fn connection_options_follow_the_value_file_but_not_an_operators_own_value() {
    let (warehouse, operator) = with_parameters_in_the_connection();
    let session = warehouse.dev.connect_as(&operator);
    session.run_error(&import()).assert_mentions("password authentication failed");
    assert_eq!(
        session.run(&import_with(json!({"valueFiles": {"Crm": "test"}})))["rows_processed"],
        3
    );

    let own_port = json!({"parameters": {"Crm.port": warehouse.production.cluster.port()}});
    session.run_error(&import_with(own_port)).assert_sqlstate("42501");
    session.error("ALTER USER MAPPING FOR CURRENT_USER SERVER sqts_db_9 OPTIONS (SET password '#Crm.password#')").assert_sqlstate("42501");
    warehouse.dev.execute("SELECT dsgate.set_parameter('Crm', 'port', 'eighty')");
    session.run_error(&import()).assert_sqlstate("22023").assert_mentions("port");
}

#[test]
fn a_secret_is_never_shown_or_logged() {
    let (warehouse, operator) = with_parameters_in_the_connection();
    let (dev, session) = (&warehouse.dev, warehouse.dev.connect_as(&operator));
    let mut seen = vec![
        session.run_error(&import()).text(),
        session
            .run_error(&import_with(json!({"code": "SELECT '#Crm.password#' AS name"})))
            .assert_sqlstate("42501")
            .text(),
        session
            .error("SELECT dsgate.resolve('#Crm.password#', context => 'url')")
            .assert_sqlstate("42501")
            .text(),
        session.error("SELECT * FROM dsgate.parameter_values").assert_sqlstate("42501").text(),
        dev.error(
            "SELECT dsgate.set_parameter('Crm', 'password', 'other-secret', secret => false)",
        )
        .text(),
        dev.error("SELECT dsgate.import_parameters('hashedFiles: [other-secret')").text(),
        dev.run(&import_with(json!({"parameters": {"Crm.password": "own-secret"}}))).to_string(),
        dev.run_error(&import_with(
            json!({"parameters": {"Crm.password": "own-secret"}, "code": "SELEC"}),
        ))
        .text(),
        dev.run_error(&import_with(
            json!({"parameters": {"Crm.password": "own-secret"}, "stageMode": "?"}),
        ))
        .text(),
    ];
    seen.extend([
        session.table("dsgate.parameters").concat(),
        session.table("dsgate.runs").concat(),
        dev.log(),
    ]);
    for text in seen {
        assert!(!text.contains("-secret") && !text.contains("secret-of"), "{text}");
    }
}

#[test]
fn an_s2px_section_becomes_a_set_with_one_value_file() {
    let warehouse = Warehouse::default();
    let dev = &warehouse.dev;
    let import =
        |yaml: &str| dev.value(&format!("SELECT dsgate.import_parameters({})", literal(yaml)));
    let table = || dev.value("SELECT dsgate.resolve('TABLE #SPXHashedFiles.schema#orders')");

    assert_eq!(import(&format!("{S2PX}  schema: myuser\n")), "5");
    assert!(
        dev.take_notices()
            .iter()
            .any(|notice| notice.message.contains("password")
                && notice.message.contains("encrypted"))
    );
    assert_eq!(
        dev.rows("SELECT value_file, value, in_effect FROM dsgate.parameters WHERE name = 'variant' ORDER BY 1"),
        ["default|11|t", "NULL|11|f"]
    );
    assert_eq!(dev.count("dsgate.parameters WHERE name = 'password'"), 0);
    assert_eq!(table(), "TABLE \"myuser\".orders");

    import(&S2PX.replace("{iisenc}AbCdEf==", "plain"));
    assert_eq!(table(), "TABLE orders");
    assert_eq!(
        dev.value("SELECT DISTINCT value FROM dsgate.parameters WHERE name = 'password'"),
        "********"
    );
}
