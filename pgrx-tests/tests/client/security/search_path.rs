//! Nothing that a caller or a table's owner can name changes the SQL that dsgate runs.

use dsgate_tests::{Staging, json};

use super::operator_with;

/// Shadows the catalogs, the common types, and every comparison operator on them.
const SHADOWS: &str = "
    CREATE SCHEMA shadows;
    GRANT USAGE ON SCHEMA shadows TO PUBLIC;
    DO $do$ DECLARE shadowed record; BEGIN
      FOR shadowed IN SELECT relname FROM pg_class
        WHERE relnamespace = 'pg_catalog'::regnamespace AND relkind IN ('r', 'v')
      LOOP EXECUTE format('CREATE TABLE shadows.%I ()', shadowed.relname); END LOOP;

      FOR shadowed IN SELECT unnest('{text,int4,int8,oid,name,regclass,jsonb,record}'::text[]) AS name
      LOOP EXECUTE format('CREATE TYPE shadows.%I AS ENUM ()', shadowed.name); END LOOP;

      FOR shadowed IN SELECT oid, oprname, oprleft::regtype, oprright::regtype FROM pg_operator
        WHERE oprname IN ('=', '<>', '<', '>', '<=', '>=') AND oprleft = oprright
          AND oprleft = ANY ('{int2,int4,int8,numeric,oid,name,text,\\\"char\\\"}'::regtype[])
      LOOP EXECUTE format(
        $$CREATE FUNCTION shadows.trap_%1$s(%3$s, %4$s) RETURNS bool LANGUAGE plpgsql
            AS 'BEGIN RAISE ''a shadow was called''; END';
          CREATE OPERATOR shadows.%2$s (LEFTARG = %3$s, RIGHTARG = %4$s, FUNCTION = shadows.trap_%1$s)$$,
        shadowed.oid, shadowed.oprname, shadowed.oprleft, shadowed.oprright);
      END LOOP;
    END $do$;
    CREATE FUNCTION shadows.max(int) RETURNS int RETURN 1 / 0;
    CREATE FUNCTION shadows.lower(text) RETURNS text RETURN 'shadowed'";

#[test]
fn a_hostile_search_path_changes_nothing() {
    Staging::for_each_path(|staging| {
        let (_, caller) = operator_with(staging, "ALL");
        staging.dev.execute(
            "ALTER TABLE stage.item ADD PRIMARY KEY (id), ALTER id ADD GENERATED ALWAYS AS IDENTITY;
             CREATE TABLE stage.orders (item int REFERENCES stage.item)",
        );
        staging.dev.execute(SHADOWS);
        caller.execute(
            "CREATE TEMPORARY TABLE settings (); CREATE TEMPORARY TABLE pg_attribute ();
             CREATE TEMPORARY TABLE item (); SET search_path = pg_temp, shadows, pg_catalog",
        );

        for mode in ["replace", "merge"] {
            let answer = caller.run(&staging.action_with("item", json!({"stageMode": mode})));
            assert_eq!(answer["route"], "stage", "{answer}");
            staging.assert_same_rows("item");
        }
        assert_eq!(caller.value("SELECT dsgate.try_stage('7', 'STAGE.ITEM')"), "t");

        staging.production.execute("TRUNCATE stage.item");
        staging.assert_fell_back("item", &caller.run(&staging.action("item")), "table_empty");
    });
}

#[test]
fn every_function_that_runs_as_its_owner_fixes_its_search_path() {
    let staging = Staging::default();

    let exposed = staging.dev.rows(
        "SELECT proname FROM pg_proc WHERE pronamespace = 'dsgate'::regnamespace AND prosecdef
           AND 'search_path=pg_catalog, pg_temp' <> ALL (coalesce(proconfig, '{}'))",
    );

    assert_eq!(exposed, [""; 0]);
}

#[test]
fn sql_in_the_name_of_a_schema_type_or_server_stays_a_name() {
    let name = "x\"; DROP TABLE stage.item; --'\\";
    let identifier = dsgate_tests::quoted(name);
    Staging::for_each_transport(|staging| {
        staging.create_small_table("item");
        staging.execute_on_both(&format!(
            "CREATE SCHEMA {identifier};
             CREATE TYPE {identifier}.{identifier} AS ENUM ('a');
             CREATE TABLE {identifier}.t (id serial PRIMARY KEY, {identifier} {identifier}.{identifier})"
        ));
        staging.production.execute(&format!("INSERT INTO {identifier}.t VALUES (1, 'a')"));
        staging.set_option("ready_query", "SELECT $1 LIKE 'x%' AND $2 = 't'");
        staging.dev.execute(&format!("ALTER SERVER sqts_db_9 RENAME TO {identifier}"));
        staging.dev.set_server_option("sqts_db_7", "stageFromDB", name);

        for mode in ["replace", "merge"] {
            let extra = json!({"targets": [{"schema": name, "name": "t"}], "stageMode": mode});
            staging.stage_with("t", extra);
        }

        assert_eq!(staging.dev.table(&format!("{identifier}.t")), ["1|a"]);
        staging.assert_untouched("item");
    });
}

#[test]
fn an_operator_in_public_is_not_run_as_the_tables_owner() {
    let staging = Staging::default();
    let (_, caller) = operator_with(&staging, "ALL");
    staging.execute_on_both(
        "CREATE SEQUENCE stage.numbers OWNED BY stage.item.id;
         ALTER TABLE stage.item ALTER id TYPE numeric, ALTER id SET DEFAULT nextval('stage.numbers');
         CREATE FUNCTION trap(numeric, int) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RAISE ''trap''; END';
         CREATE OPERATOR >= (LEFTARG = numeric, RIGHTARG = int, FUNCTION = trap)",
    );

    staging.assert_staged(&caller.run(&staging.action("item")));

    assert_eq!(staging.dev.value("SELECT nextval('stage.numbers')"), "3");
}
