//! Guarantees that must hold where two features meet.

use dsgate_tests::{Value, Warehouse, WebResponse, WebServer, json, literal};

use crate::customers::{import, import_with, loaded};
use crate::pipeline::importing;

const RAW: &str = "source.example";
const SECRET: &str = "Zq7SecretValue";

fn masking() -> Warehouse {
    let warehouse = importing();
    warehouse.dev.execute(
        "SELECT dsgate.add_rule('stage.customer', 'email', $$'hidden'$$), dsgate.configure('anonymize', 'on')",
    );
    warehouse
}

fn add_service(warehouse: &Warehouse, server: &WebServer) {
    warehouse.dev.execute(&format!(
        "CREATE SERVER api FOREIGN DATA WRAPPER dsgate OPTIONS (driver 'http', url '{}')",
        server.url()
    ));
}

fn from_service(mut keys: Value) -> Value {
    keys["moduleClass"] = json!("DsModWebServiceClient");
    keys["sources"] = json!([{"connection": "api", "name": "people"}]);
    import_with(keys)
}

#[test]
fn a_loop_shows_no_raw_value() {
    let warehouse = masking();
    let looping = |query: &str, condition: &str| {
        import_with(json!({
            "code": format!("SELECT * FROM crm.customer WHERE {condition}"),
            "attributes": {"Loop Query": query},
            "transforms": [{"point": "extract", "columns": [{"target": "name", "type": "sql", "expression": "upper(name)"}]}],
        }))
    };
    let (dev, emails) = (&warehouse.dev, "SELECT email AS e FROM crm.customer");
    let (good, bad) = (looping(emails, "email = ${e}"), looping(emails, "id = ${e}"));
    let unreadable = looping("SELECT email::int AS e FROM crm.customer", "id = ${e}");
    let shown = [
        dev.plan(&good).to_string(),
        dev.run(&good).to_string(),
        dev.plan_error(&bad).text(),
        dev.run_error(&bad).text(),
        dev.run_error(&unreadable).assert_sqlstate("22P02").text(),
    ];
    assert_eq!(shown.iter().find(|text| text.contains(RAW)), None);
    assert_eq!(loaded(&warehouse), ["1|ADA|hidden", "2|BOB|hidden", "3|CY|hidden"]);
}

#[test]
fn code_over_a_services_raw_rows_writes_no_temporary_file() {
    let warehouse = masking();
    let person = |id| json!({"id": id, "email": format!("{id:0>200}@{RAW}")});
    let server =
        WebServer::start(move |_| WebResponse::json((0..900).map(person).collect::<Value>()));
    add_service(&warehouse, &server);
    warehouse
        .dev
        .execute("SET work_mem = '64kB'; SET log_temp_files = 0; SET client_min_messages = log");
    let action = from_service(json!({"code": "SELECT id, email FROM people ORDER BY email DESC"}));
    let spills = || {
        warehouse.dev.take_notices();
        assert_eq!(warehouse.dev.run(&action)["rows_processed"], 900);
        format!("{:?}", warehouse.dev.take_notices()).contains("temporary file")
    };
    assert!(!spills());
    warehouse.dev.execute("SELECT dsgate.configure('anonymize', 'off')");
    assert!(spills());
}

#[test]
fn a_secret_reaches_no_filter_preview_or_log() {
    let warehouse = importing();
    let dev = &warehouse.dev;
    let server = WebServer::start(|request| {
        WebResponse::new(400, "text/plain", format!("bad key {:?}", request.parameter("key")))
    });
    add_service(&warehouse, &server);
    dev.execute(&format!(
        "SELECT dsgate.set_parameter('Api', 'token', '{SECRET}');
         ALTER SERVER api OPTIONS (secrets 'Api.token');
         CREATE TABLE notes (note jsonb);
         CREATE FUNCTION note(jsonb) RETURNS void LANGUAGE sql AS 'INSERT INTO notes VALUES ($1)';
         SELECT dsgate.add_load_filter('failed', '*', routine => 'note(jsonb)', event => 'on_failure')"
    ));
    let action = from_service(json!({"attributes": {"URL": "people?key=#Api.token#"}}));
    let preview = format!("SELECT dsgate.preview({})", literal(&action.to_string()));
    let errors = [dev.run_error(&action), dev.plan_error(&action), dev.error(&preview)];
    let mut shown = errors.map(|error| error.assert_mentions("bad key").text()).to_vec();
    dev.wait_for("SELECT count(*) = 1 FROM notes");
    shown.extend(dev.table("notes"));

    for mut keys in [json!({"misspelt": 1}), json!({"targets": [{"name": "stage.missing"}]})] {
        keys["parameters"] = json!({"Api.token": SECRET});
        dev.error(&format!("SELECT dsgate.run({})", literal(&from_service(keys).to_string())));
    }
    shown.push(dev.log());
    assert_eq!(shown.iter().find(|text| text.contains(SECRET)), None);
}

#[test]
fn a_renamed_staging_table_keeps_its_rules() {
    let warehouse = masking();
    warehouse.dev.execute(
        "SELECT dsgate.add_staging_table('7', 'crm.customer', 'stage.customer');
         SELECT dsgate.alter_staging_table('stage.customer', new_name => 'public.client');
         SELECT dsgate.load('public.client')",
    );
    assert_eq!(warehouse.dev.rows("SELECT DISTINCT email FROM client"), ["hidden"]);
}

#[test]
fn emptying_a_view_never_cascades() {
    let warehouse = importing();
    for tables in [
        "CREATE TABLE base (id int PRIMARY KEY, name text, email text, parent int REFERENCES base ON DELETE CASCADE);
         INSERT INTO base (id, parent) VALUES (8, NULL), (9, 8);
         CREATE VIEW other AS SELECT id FROM base WHERE id = 9",
        "CREATE TABLE base (id int PRIMARY KEY, name text, email text) PARTITION BY LIST (id);
         CREATE TABLE part PARTITION OF base DEFAULT;
         CREATE TABLE other (id int REFERENCES part ON DELETE CASCADE);
         INSERT INTO base VALUES (8); INSERT INTO other VALUES (8)",
    ] {
        warehouse.dev.execute(&format!(
            "DROP TABLE IF EXISTS stage.customer, base CASCADE; {tables};
             CREATE VIEW stage.shown AS SELECT id, name, email FROM base WHERE id < 9"
        ));
        let action = import_with(json!({"targets": [{"name": "stage.shown"}]}));
        warehouse.dev.run_error(&action).assert_sqlstate("0A000");
        assert_eq!(warehouse.dev.count("other"), 1);
    }
}

#[test]
fn a_limit_after_a_subquery_limits_the_code() {
    let warehouse = importing();
    let mut action = import();
    action["code"] = json!("SELECT id FROM crm.customer WHERE (SELECT true) LIMIT 1");
    assert_eq!(warehouse.dev.run(&action)["rows_processed"], 1);
}
