//! What parameters must not let an operator or an administrator do with a superuser's servers.

use dsgate_tests::{Session, WebResponse, WebServer, json, sandbox};

use super::{Site, action};

fn session_of(site: &Site, group: &str, server: &str) -> Session {
    let role = site.db.create_role(group);
    site.db.execute(&format!(
        "GRANT {group} TO {role}; GRANT ALL ON t TO {role};
         GRANT USAGE ON FOREIGN SERVER {server} TO {role}"
    ));
    site.db.connect_as(&role)
}

#[test]
fn a_secret_goes_only_to_a_service_that_lists_it() {
    let server = WebServer::start(|_| WebResponse::json(json!([{"id": 1}])));
    let site = Site::new("id int").with_service(&server, "/");
    site.db.execute(
        "SELECT dsgate.set_parameter('Shop', 'token', 'own'), dsgate.set_parameter('Erp', 'password', 'other')",
    );
    site.db.set_server_option("api", "secrets", "#shop.token#");
    let operator = session_of(&site, "dsgate_operator", "api");
    let call = |attributes| {
        action("DsModWebServiceClient", "api", "orders", json!({"attributes": attributes}))
    };
    for attributes in [
        json!({"URL": "orders?key=#Erp.password#"}),
        json!({"Headers": {"X-Key": "#Erp.password#"}}),
        json!({"Body": {"key": "#Erp.password#"}}),
        json!({"Body": "<key>#Erp.password#</key>"}),
    ] {
        let error = operator.run_error(&call(attributes));
        error.assert_sqlstate("42501").assert_mentions("option secrets");
    }
    assert!(server.requests().is_empty());

    operator.run(&call(json!({"Headers": {"X-Key": "#Shop.token#"}})));
    assert_eq!(server.requests()[0].header("x-key"), Some("own"));
}

#[test]
fn an_administrator_only_chooses_among_a_superusers_directories_and_hosts() {
    let site = Site::new("id int");
    let load = site.file("a.csv", "id\n1\n", json!({}));
    let other = sandbox::new_directory("files");
    sandbox::write_file(&other.join("a.csv"), "id\n2\n");
    let set = |directory: &std::path::Path, file: &str| {
        format!("SELECT dsgate.set_parameter('In', 'path', '{}', {file})", directory.display())
    };
    site.db.execute(&set(&site.directory, "NULL"));
    site.db.execute(
        "ALTER SERVER files OPTIONS (SET directory '#In.path#');
         CREATE SERVER erp FOREIGN DATA WRAPPER dsgate OPTIONS (host '#In.path#');
         CREATE USER MAPPING FOR PUBLIC SERVER erp OPTIONS (password 'hidden')",
    );
    let admin = session_of(&site, "dsgate_admin", "files, erp");
    admin.execute(&set(&other, "'other'"));
    assert_eq!(site.load(&load), ["1"]);

    admin.execute("SELECT dsgate.use_value_file('In', 'other')");
    for action in [&load, &action("DsModRemote", "erp", "a", json!({}))] {
        let error = admin.run_error(action);
        error.assert_sqlstate("42501").assert_mentions("not set by a superuser");
    }
    site.db.execute(&set(&other, "'other'"));
    admin.run(&load);
    assert_eq!(site.db.table("t"), ["2"]);
}
