//! Browsing files and services, and staging tables on them.

use dsgate_tests::{WebResponse, WebServer, json};

use super::Site;

#[test]
fn a_file_is_browsed_and_staged() {
    let site = Site::new("unused int");
    site.file("orders_1.csv", "Nr;Betrag;Tag\n1;1,50;31.01.2026\n2;20,25;01.02.2026\n", json!({}));
    site.file(
        "orders_2.csv",
        "\u{feff}TAG; nr ;betrag\r\n15.03.2026;3;7\r\n13.01.2026;4;8\r\n",
        json!({}),
    );
    site.file("orders_3.csv", "Nr;Tag\n5;31.01.2026\n", json!({}));
    let db = &site.db;
    assert_eq!(db.value("SELECT dsgate.test_connection('files') -> 'ok'"), "true");
    assert_eq!(db.count("dsgate.source_schemas('files')"), 0);
    assert_eq!(
        db.rows("SELECT source_table, kind FROM dsgate.source_tables('files')")[0],
        "orders_1.csv|file"
    );
    assert_eq!(
        db.value("SELECT data FROM dsgate.source_preview('files', 'orders_1.csv', 1)"),
        r#"{"Nr":1,"Betrag":1.50,"Tag":"2026-01-31"}"#
    );
    let sum = "source_query => 'SELECT sum(betrag) AS total FROM orders_1'";
    assert_eq!(
        db.value(&format!(
            "SELECT data FROM dsgate.source_preview('files', 'orders_1.csv', {sum})"
        )),
        r#"{"total":21.75}"#
    );

    db.execute(&format!(
        r#"SELECT dsgate.add_staging_table('files', 'orders_${{n}}.csv', 'orders', parameters => '{{"n": 1}}',
                  renames => '{{"betrag": "amount"}}', types => '{{"Nr": "text"}}', delta_clause => 'tag >= {{{{since}}}}');
           SELECT dsgate.add_staging_table('files', 'orders_1.csv', 'total', {sum})"#
    ));
    db.execute("CALL dsgate.load_system('files', jobs => 1)");
    assert_eq!(db.table("orders"), ["1|1.50|2026-01-31", "2|20.25|2026-02-01"]);
    assert_eq!(db.table("total"), ["21.75"]);
    db.execute(r#"SELECT dsgate.load('orders', true, '{"n": 2, "since": "2026-02-01"}')"#);
    assert_eq!(db.table("orders"), ["3|7|2026-03-15"]);
    db.error(r#"SELECT dsgate.load('orders', parameters => '{"n": "1/../x"}')"#)
        .assert_sqlstate("22023");

    db.execute(r#"SELECT dsgate.alter_staging_table('orders', parameters => '{"n": 3}')"#);
    assert_eq!(db.rows("SELECT column_name FROM dsgate.missing_columns('orders')"), ["amount"]);
}

#[test]
fn a_loop_reads_one_file_after_another() {
    let site = Site::new("id int");
    site.file("a.csv", "id\n1\n", json!({}));
    let looping = json!({"attributes": {"Loop Query": "SELECT source_table AS file FROM dsgate.source_tables('files')"}});
    let mut action = site.file("b.csv", "id\n2\n", looping);
    action["sources"][0]["name"] = json!("${file}");
    assert_eq!(site.load(&action), ["1", "2"]);
}

#[test]
fn a_service_is_staged_and_cannot_make_an_error_show_its_secret() {
    let server = WebServer::start(|request| match (request.path(), request.parameter("key")) {
        ("/items", Some("k%2Fey-1")) => WebResponse::json(json!([{"id": 1, "name": "a"}])),
        ("/items", key) => WebResponse::new(400, "text/plain", format!("bad key {key:?}")),
        _ => WebResponse::status(404),
    });
    let site = Site::new("unused int").with_service(&server, "/");
    let db = &site.db;
    assert_eq!(db.value("SELECT dsgate.test_connection('api') -> 'ok'"), "true");
    db.set_server_option("api", "secrets", "Api.api_key");
    db.execute(
        "SELECT dsgate.set_parameter('Api', 'api_key', 'k/ey-1');
         SELECT dsgate.add_staging_table('api', 'items?key=#Api.api_key#', 'items');
         SELECT dsgate.load('items');
         SELECT dsgate.set_parameter('Api', 'api_key', 'k/ey-2')",
    );
    assert_eq!(db.table("items"), ["1|a"]);
    let errors = ["SELECT dsgate.load('items')", "SELECT dsgate.missing_columns()"]
        .map(|sql| db.error(sql).text());
    for text in errors.into_iter().chain([db.table("dsgate.runs").concat(), db.log()]) {
        assert!(!text.contains("ey-"), "{text}");
    }
    db.execute("CREATE SERVER down FOREIGN DATA WRAPPER dsgate OPTIONS (driver 'http', url '#Api.url#', retries '0')");
    let refusing = WebServer::start(|_| WebResponse::status(401));
    db.execute(&format!("SELECT dsgate.set_parameter('Api', 'url', '{}')", refusing.url()));
    assert_eq!(db.value("SELECT dsgate.test_connection('down') -> 'ok'"), "false");
}
