//! Transforms and mappings over files, whose columns have no types of their own.

use dsgate_tests::json;

use super::Site;

const ORDERS: &str = "Nr;Betrag (EUR);Post Code;Menge;Due Date;Notiz\r\n\
                      1;1.234,50;01067;2,5;31.01.2026;x\r\n2;7,00;80331;1,5;28.02.2026;y\r\n";

#[test]
fn a_transform_reads_a_file_in_its_own_notation() {
    let site = Site::new("id int, amount numeric, region text, twice numeric, due_date date");
    let columns = json!([
        {"target": "id", "source": "nr"},
        {"target": "amount", "source": "Betrag (EUR)"},
        {"target": "region", "source": "post_code", "type": "left", "expression": 2},
        {"target": "twice", "source": "menge", "type": "math", "expression": "#{menge} * 2"},
        {"source": "notiz", "type": "remove"},
    ]);
    let transforms = json!({"transforms": [{"point": "extract", "columns": columns}]});
    let action = site.file("orders.csv", ORDERS, transforms.clone());
    assert_eq!(site.db.plan(&action)["pipeline"]["steps"][0]["runs_on"], "target");
    site.db.run(&action);
    assert_eq!(site.db.table("t"), ["1|1234.50|01|5.0|2026-01-31", "2|7.00|80|3.0|2026-02-28"]);

    site.db.run(&site.file("none.json", "[]", transforms));
    assert_eq!(site.db.count("t"), 0);
}

#[test]
fn a_key_is_made_of_a_files_own_text() {
    let site = Site::new("id int, key text");
    let mut action = site.file("orders.csv", ORDERS, json!({}));
    action["sources"][0]["mappings"] = json!([
        {"target": "id", "from": "nr"},
        {"target": "key", "from": ["post code", "notiz"], "transformation": "BUSINESS_KEY"},
    ]);
    site.db.run(&action);
    assert_eq!(site.db.table("t"), ["1|01067~X", "2|80331~Y"]);
}
