//! DsModSAP.

use dsgate_tests::{Value, Warehouse, WebRequest, WebResponse, WebServer, json};

use super::{Site, action};

const ROOT: &str = "/sap/opu/odata/sap/ZORDERS/?sap-client=100";

/// `properties` are a name and a type each, and the first is the key.
fn metadata(properties: &[(&str, &str)]) -> WebResponse {
    let property = |(name, data_type): &(&str, &str)| {
        let format = if *name == "Day" { r#"sap:display-format="Date""# } else { "" };
        format!(r#"<Property Name="{name}" Type="Edm.{data_type}" {format}/>"#)
    };
    let (key, others) = (&properties[0], properties[1..].iter().map(property).collect::<String>());
    let document = format!(
        r#"<?xml version="1.0"?><edmx:Edmx xmlns:edmx="urn:edmx" xmlns:sap="urn:sap"><edmx:DataServices>
           <Schema Namespace="z.orders" Alias="self">
             <EntityType Name="Keyed"><Key><PropertyRef Name="{}"/></Key>{}</EntityType>
             <EntityType Name="Order" BaseType="self.Keyed">{others}<NavigationProperty Name="Items"/></EntityType>
             <EntityContainer><EntitySet Name="Orders" EntityType="z.orders.Order"/></EntityContainer>
           </Schema></edmx:DataServices></edmx:Edmx>"#,
        key.0,
        property(key)
    );
    WebResponse::new(200, "application/xml", document)
}

fn version_2(request: &WebRequest) -> WebResponse {
    if request.path().ends_with("$metadata") {
        return metadata(&[
            ("OrderID", "String"),
            ("Amount", "Decimal"),
            ("Day", "DateTime"),
            ("Changed", "DateTimeOffset"),
            ("Clock", "Time"),
            ("Due", "String"),
            ("Blob", "Binary"),
            ("Unused", "String"),
        ]);
    }
    WebResponse::json(match request.parameter("$skiptoken") {
        None => json!({"d": {"__next": "Orders?$skiptoken='1'", "results": [{
            "__metadata": {"uri": "Orders('1')"}, "OrderID": "0000000001", "Amount": "1.234", "Day": "/Date(1767225600000)/",
            "Changed": "/Date(1767229200500+0060)/", "Clock": "PT13H05M09S", "Due": "20260131", "Blob": "+/8=",
        }]}}),
        Some(_) => json!({"d": {"results": [{
            "OrderID": "2", "Amount": "12.50-", "Day": "/Date(-86400000)/", "Changed": null, "Clock": "PT00H00M00S", "Due": "00000000", "Blob": null,
        }]}}),
    })
}

fn import(more: Value) -> Value {
    action("DsModSAP", "api", "ORDERS", more)
}

#[test]
fn version_2_is_paged_and_its_forms_are_read() {
    let server = WebServer::start(version_2);
    let columns = "order_id int, amount numeric, day date, changed timestamptz, clock time, due date, blob bytea, own int DEFAULT 7";
    let site = Site::new(columns).with_service(&server, ROOT);
    assert_eq!(
        site.load(&import(json!({}))),
        [
            "1|1.234|2026-01-01|2026-01-01 00:00:00.5+00|13:05:09|2026-01-31|\\xfbff|7",
            "2|-12.50|1969-12-31|NULL|00:00:00|NULL|NULL|7"
        ]
    );
    assert!(
        site.db.take_notices().iter().any(|notice| notice.message.ends_with("no column for own"))
    );
    let requests = server.requests();
    assert_eq!(requests[1].path(), "/sap/opu/odata/sap/ZORDERS/Orders");
    assert_eq!(requests[1].parameter("$select"), Some("OrderID,Amount,Day,Changed,Clock,Due,Blob"));
    assert!(requests.iter().all(|request| request.parameter("sap-client") == Some("100")));

    site.retype("order_id text, day text");
    assert_eq!(site.load(&import(json!({}))), ["0000000001|2026-01-01", "2|1969-12-31"]);
    site.refuse(&action("DsModSAP", "api", "Order", json!({})))
        .assert_sqlstate("42P01")
        .assert_mentions("Did you mean \"Orders\"?");
}

#[test]
fn code_and_filter_narrow_the_request() {
    let server = WebServer::start(version_2);
    let site = Site::new("id int").with_service(&server, ROOT);
    let narrowed = import(json!({
        "code": "SELECT orderid AS id FROM orders WHERE day > '2000-01-01'",
        "attributes": {"Filter": "Name eq '{{name}}'"},
        "parameters": {"name": "O'Neil & Co"},
    }));
    assert_eq!(site.load(&narrowed), ["1"]);
    let request = &server.requests()[1];
    assert_eq!(request.parameter("$select"), Some("OrderID,Day"));
    assert_eq!(request.parameter("$filter"), Some("Name%20eq%20%27O%27%27Neil%20%26%20Co%27"));
}

#[test]
fn version_4_keeps_every_digit_with_or_without_metadata() {
    for has_metadata in [true, false] {
        let server = WebServer::start(move |request| match request.parameter("$skiptoken") {
            _ if request.path().ends_with("$metadata") && has_metadata => {
                metadata(&[("ID", "Int64"), ("Amount", "Decimal"), ("At", "DateTimeOffset")])
            }
            _ if request.path().ends_with("$metadata") => WebResponse::status(404),
            None => WebResponse::json(
                r#"{"@odata.context": "$metadata#Orders", "@odata.nextLink": "Orders?$skiptoken=1",
                    "value": [{"@odata.etag": "x", "ID": 9007199254740993, "Amount": 1234567890123456789.01, "At": "2026-01-01T01:00:00.1234567+01:00", "Other": 1}]}"#,
            ),
            Some(_) => WebResponse::json(json!({"value": [{"ID": "2"}]})),
        });
        let site =
            Site::new("id bigint, amount numeric, at timestamptz").with_service(&server, "/odata4");
        assert_eq!(
            site.load(&import(json!({}))),
            [
                "2|NULL|NULL",
                "9007199254740993|1234567890123456789.01|2026-01-01 00:00:00.123457+00"
            ]
        );
    }
}

#[test]
fn the_client_pages_in_key_order_past_a_lower_limit_of_the_service() {
    let server = WebServer::start(|request| {
        if request.path().ends_with("$metadata") {
            return metadata(&[("ID", "Int32")]);
        }
        let skip = request.parameter("$skip").filter(|_| request.parameter("$top") == Some("3"));
        let ids = (1..=5).skip(skip.unwrap_or("0").parse().unwrap()).take(2);
        WebResponse::json(
            json!({"d": {"results": ids.map(|id| json!({"ID": id})).collect::<Value>()}}),
        )
    });
    let site = Site::new("id int").with_service(&server, ROOT);
    assert_eq!(
        site.load(&import(json!({"attributes": {"Page Size": 3}}))),
        ["1", "2", "3", "4", "5"]
    );
    assert_eq!(server.requests()[2].parameter("$orderby"), Some("ID"));
    // With any other size, this service ignores $skip.
    site.refuse(&import(json!({"attributes": {"Page Size": 2}}))).assert_mentions("circle");
}

#[test]
fn an_error_or_a_sign_in_page_is_not_an_empty_table() {
    let server = WebServer::start(|request| match request.parameter("$filter") {
        _ if request.path().ends_with("$metadata") => metadata(&[("ID", "Int32")]),
        Some(_) => WebResponse::new(
            400,
            "application/json",
            json!({"error": {"message": {"value": "Invalid filter"}}}).to_string(),
        ),
        None => WebResponse::new(200, "text/html", "<html>Log on</html>"),
    });
    let site = Site::new("id int").with_service(&server, ROOT);
    site.refuse(&import(json!({"attributes": {"Filter": "x"}}))).assert_mentions("Invalid filter");
    site.refuse(&import(json!({}))).assert_mentions("expected a JSON object");
}

#[test]
fn a_foreign_table_serves_too_and_production_spares_sap() {
    let warehouse = Warehouse::default();
    warehouse.create_table("mara", "matnr text");
    warehouse.source.execute("INSERT INTO crm.mara VALUES ('from SAP')");
    warehouse.dev.execute(&format!(
        "CREATE EXTENSION postgres_fdw; CREATE SCHEMA sap;
         CREATE SERVER erp FOREIGN DATA WRAPPER postgres_fdw OPTIONS ({});
         CREATE USER MAPPING FOR CURRENT_USER SERVER erp OPTIONS ({});
         IMPORT FOREIGN SCHEMA crm FROM SERVER erp INTO sap;
         CREATE SERVER sqts_db_10 FOREIGN DATA WRAPPER dsgate OPTIONS (driver 'local', stageFromDB '9')",
        warehouse.source.server_options(),
        warehouse.source_reader.mapping_options(),
    ));
    let import = action("DsModSAP", "10", "SAP.MARA", json!({"targets": [{"name": "stage.mara"}]}));
    warehouse.dev.run(&import);
    assert_eq!(warehouse.dev.table("stage.mara"), ["from SAP"]);

    let server = WebServer::start(version_2);
    warehouse.dev.execute(&format!(
        "ALTER SERVER sqts_db_10 OPTIONS (SET driver 'http', url '{}')",
        server.url()
    ));
    warehouse.production.execute("INSERT INTO stage.mara VALUES ('from production')");
    assert_eq!(warehouse.dev.run(&import)["route"], "stage");
    assert!(server.requests().is_empty());
}

#[test]
fn an_entity_set_may_have_no_more_properties_than_a_table_has_columns() {
    let names: Vec<String> = (0..1601).map(|number| format!("P{number}")).collect();
    let server = WebServer::start(move |_| {
        metadata(&names.iter().map(|name| (name.as_str(), "String")).collect::<Vec<_>>())
    });
    let site = Site::new("p0 text").with_service(&server, ROOT);
    site.refuse(&import(json!({}))).assert_sqlstate("54000").assert_mentions("1600 columns");
}
