use super::*;

#[test]
fn the_table_has_the_nearest_types_without_limits() {
    let warehouse = warehouse();
    warehouse.source.execute(
        r#"CREATE TYPE crm.mood AS ENUM ('ok'); CREATE DOMAIN crm.code AS varchar(2);
           CREATE TABLE crm."Odd" ("A b" numeric(4,1), m crm.mood, c crm.code, t timestamp(0), v varchar(1)[], b bit(2), "select" jsonb);
           INSERT INTO crm."Odd" VALUES (1.5, 'ok', 'x', '2026-01-01', '{a}', '10', '[]')"#,
    );
    assert_eq!(
        warehouse.dev.value("SELECT dsgate.add_staging_table('7', 'CRM.ODD', 'STAGE.ODD')"),
        "stage.odd"
    );
    assert_eq!(
        columns(&warehouse.dev, "stage.odd"),
        "A b numeric, m text, c text, t timestamp without time zone, v text[], b bit varying, select jsonb"
    );
    warehouse.source.execute(r#"ALTER TABLE crm."Odd" ALTER "A b" TYPE numeric(9,3), ADD newer int; UPDATE crm."Odd" SET "A b" = 12345.678"#);
    warehouse.dev.execute("SELECT dsgate.load('Stage.Odd')");
    assert_eq!(warehouse.dev.table("stage.odd"), ["12345.678|ok|x|2026-01-01 00:00:00|{a}|10|[]"]);
}

#[test]
fn columns_are_chosen_renamed_retyped_and_changed_later() {
    let warehouse = warehouse();
    let dev = &warehouse.dev;
    dev.execute(&adding(
        r#"columns => '{ID,name,country}', renames => '{"name": "who"}', types => '{"id": "bigint"}', prototypes => '{"changed": "date"}',
           comment => 'It''s the CRM''s', column_comments => '{"who": "A name"}'"#,
    ));
    assert_eq!(columns(dev, "stage.customer"), "id bigint, who text, country text, changed date");
    assert_eq!(
        dev.value(
            "SELECT comment, col_description(target::regclass, 2) FROM dsgate.staging_tables"
        ),
        "It's the CRM's|A name"
    );
    dev.execute(FULL);
    assert_eq!(dev.table("stage.customer")[0], "1|Ada|DE|NULL");

    dev.error(&altering(r#"types => '{"who": "varchar(2)"}'"#)).assert_sqlstate("22001");
    dev.execute(&altering(r#"renames => '{"who": "country", "country": "who"}'"#));
    assert_eq!(dev.value("SELECT country FROM stage.customer WHERE id = 1"), "Ada");
    dev.execute(&altering(
        r#"columns => '{id,name,changed}', types => '{"id": "text"}', new_name => 'client'"#,
    ));
    assert_eq!(columns(dev, "stage.client"), "id text, country text, changed date");
    assert_eq!(dev.value("SELECT target, last_rows FROM dsgate.staging_tables"), "stage.client|3");
    dev.execute("SELECT dsgate.load('stage.client')");
    assert_eq!(dev.table("stage.client")[0], "1|Ada|2025-06-01");
}

#[test]
fn a_bad_definition_is_refused_and_leaves_nothing() {
    let warehouse = warehouse();
    let cases = [
        ("columns => '{nme}'", "42703"),
        ("columns => '{}'", "22023"),
        ("columns => '{id,NULL}'", "22023"),
        ("columns => '{id,id}'", "42701"),
        (r#"renames => '{"name": "id"}'"#, "42701"),
        (r#"renames => '["name"]'"#, "22023"),
        ("renames => jsonb_build_object('name', repeat('n', 64))", "42602"),
        (r#"types => '{"id": "int); DROP SCHEMA stage; --"}'"#, "42601"),
        (r#"types => '{"changed": "boolean"}'"#, "42804"),
        ("general_subset => 'true) OR (true'", "42601"),
        ("general_subset => 'land = 1'", "42703"),
        ("general_subset => $$id = 'one'$$", "22P02"),
        ("delta_clause => 'chnged > {{since}}'", "42703"),
        ("source_query => '{% if %}'", "42601"),
        ("source_query => 'SELECT {{ context.oops }}'", "42P02"),
        ("batch_size => -1", "22023"),
        (r#"options => '{"doAnonymise": "Y"}'"#, "22023"),
        (r#"options => '{"attributes": {"Truncate Before": "N"}}'"#, "22023"),
    ];
    for (arguments, sqlstate) in cases {
        println!("{arguments}");
        warehouse.dev.error(&adding(arguments)).assert_sqlstate(sqlstate);
    }
    assert_eq!(
        warehouse
            .dev
            .value("SELECT to_regclass('stage.customer'), count(*) FROM dsgate.staging_tables"),
        "NULL|0"
    );
    warehouse.dev.execute(&adding(""));
    warehouse.dev.error(&adding("")).assert_sqlstate("42710");
    warehouse
        .dev
        .error("SELECT dsgate.load('stage.custmer')")
        .assert_sqlstate("42704")
        .assert_mentions("stage.customer");
}

#[test]
fn a_source_stays_until_its_tables_are_removed() {
    let warehouse = warehouse();
    let dev = &warehouse.dev;
    dev.execute(&format!("{}; CREATE VIEW stage.user_of_it AS TABLE stage.customer", adding("")));
    for statement in ["DROP SERVER sqts_db_7 CASCADE", "ALTER SERVER sqts_db_7 RENAME TO other"] {
        dev.error(statement).assert_sqlstate("2BP01").assert_mentions("stage.customer");
    }
    let remove = "SELECT dsgate.remove_staging_table('stage.customer')";
    dev.error(remove).assert_sqlstate("2BP01");
    dev.execute(&format!("DROP VIEW stage.user_of_it; {remove}"));
    assert_eq!(dev.value("SELECT to_regclass('stage.customer')"), "NULL");

    // A table that was there before is taken over as it is, and outlives its definition.
    dev.execute(&format!(r#"CREATE TABLE stage.customer (id int, "NAME" text, own int DEFAULT 7); {}; {FULL}; {remove}"#, adding("")));
    assert_eq!(dev.table("stage.customer")[0], "1|Ada|7");
    dev.execute("DROP SERVER sqts_db_7 CASCADE");
}

#[test]
fn vanished_columns_are_listed_and_fail_the_load() {
    let warehouse = warehouse();
    let dev = &warehouse.dev;
    dev.execute(&format!(r#"{}; {FULL}"#, adding(r#"renames => '{"country": "land"}'"#)));
    assert_eq!(dev.count("dsgate.missing_columns()"), 0);
    warehouse.source.execute("ALTER TABLE crm.customer DROP country");
    assert_eq!(dev.rows("SELECT * FROM dsgate.missing_columns()"), ["stage.customer|land|country"]);
    dev.error(FULL).assert_sqlstate("42703").assert_mentions("missing_columns");
    assert_eq!(dev.count("stage.customer"), 3);
    dev.execute(&format!("{}; {FULL}", altering("columns => '{id,name}'")));
    warehouse.source.execute("DROP TABLE crm.customer");
    assert_eq!(dev.count("dsgate.missing_columns('stage.customer')"), 2);
}

#[test]
fn an_administrator_defines_and_an_operator_loads_within_their_privileges() {
    let warehouse = warehouse();
    let (admin, operator) = (warehouse.create_operator(), warehouse.create_operator());
    warehouse.dev.execute(&format!("GRANT dsgate_admin TO {admin}"));
    let (defining, loading) =
        (warehouse.dev.connect_as(&admin), warehouse.dev.connect_as(&operator));
    defining.error(&adding("")).assert_sqlstate("42501");
    warehouse.dev.execute(&format!("GRANT CREATE ON SCHEMA stage TO {admin}, {operator}"));
    loading.error(&adding("")).assert_sqlstate("42501");
    defining.execute(&adding(""));
    loading.error(FULL).assert_sqlstate("42501");
    defining.execute(&format!("GRANT ALL ON stage.customer TO {operator}"));
    assert_eq!(ids_after(&loading, FULL), ["1", "2", "3"]);
    assert_eq!(loading.value("SELECT last_rows FROM dsgate.staging_tables"), "3");
}

#[test]
fn definitions_and_parameters_survive_a_dump() {
    let warehouse = warehouse();
    warehouse.dev.execute(&format!(
        "SELECT dsgate.set_parameter('Crm', 'land', 'AT', 'test'), dsgate.use_value_file('Crm', 'test'); {}; {FULL}",
        adding("general_subset => 'country = #Crm.land#'")
    ));
    let restored = warehouse.dev.dump_and_restore();
    assert_eq!(
        restored.table("dsgate.staging_tables"),
        warehouse.dev.table("dsgate.staging_tables")
    );
    assert_eq!(ids_after(&restored, FULL), ["2"]);
    restored.error("DROP SERVER sqts_db_7 CASCADE").assert_sqlstate("2BP01");
    restored.execute("DROP EXTENSION dsgate CASCADE");
}
