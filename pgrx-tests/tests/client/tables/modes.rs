//! `stageMode` and `stageWhere`.

use dsgate_tests::{Staging, json};

fn create_items(staging: &Staging) {
    let columns = "id int, part int, note text, PRIMARY KEY (id, part)";
    staging.create_filled(
        "item",
        columns,
        "(1, 1, 'new'), (2, 1, NULL)",
        "(2, 1, 'old'), (2, 2, 'old')",
    );
}

#[test]
fn the_mode_overrides_what_the_name_implies() {
    Staging::for_each_path(|staging| {
        staging.create_small_table("item");
        staging.create_small_table("vv_item");

        staging.stage_with("item", json!({"stageMode": "append"}));
        staging.stage_with("vv_item", json!({"stageMode": "replace"}));

        assert_eq!(staging.dev.table("stage.item"), ["-1|old", "1|new", "2|new"]);
        staging.assert_same_rows("vv_item");
    });
}

#[test]
fn merge_updates_by_primary_key_and_keeps_other_rows() {
    Staging::for_each_transport(|staging| {
        create_items(staging);

        for _ in 0..2 {
            let answer = staging.stage_with("item", json!({"stageMode": "merge"}));
            assert_eq!(answer["rows_processed"], 2);
            assert_eq!(staging.dev.table("stage.item"), ["1|1|new", "2|1|NULL", "2|2|old"]);
        }
    });
}

#[test]
fn merge_copes_with_identity_generated_and_key_only_columns() {
    let staging = Staging::default();
    staging.create_filled("key_only", "id int PRIMARY KEY", "(1), (2)", "(2), (3)");
    staging.create_filled(
        "derived",
        "n int, id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
         twice int GENERATED ALWAYS AS (2 * n) STORED",
        "(5), (6)",
        "(0)",
    );

    for table in ["key_only", "derived"] {
        staging.stage_with(table, json!({"stageMode": "merge"}));
    }

    assert_eq!(staging.dev.table("stage.key_only"), ["1", "2", "3"]);
    staging.assert_same_rows("derived");
}

#[test]
fn merge_needs_a_primary_key() {
    let staging = Staging::default();
    staging.create_small_table("item");

    staging.refuse_with("item", json!({"stageMode": "merge"})).assert_mentions("primary key");
}

#[test]
fn a_filter_picks_productions_rows_on_every_stream() {
    Staging::for_each_path(|staging| {
        staging.create_large_table("item");
        staging.set_option("streams", "3");

        let filter = json!({"stageWhere": "id = 1 OR id % 5000 = 0 -- a sample"});
        assert_eq!(staging.stage_with("item", filter)["rows_processed"], 5);

        let ids = staging.dev.rows("SELECT id FROM stage.item ORDER BY id");
        assert_eq!(ids, ["1", "5000", "10000", "15000", "20000"]);
    });
}

#[test]
fn a_filter_that_matches_nothing_does_not_start_the_original_import() {
    Staging::for_each_transport(|staging| {
        staging.create_small_table("item");

        assert_eq!(
            staging.stage_with("item", json!({"stageWhere": "id > 9"}))["rows_processed"],
            0
        );
        assert_eq!(staging.dev.count("stage.item"), 0);
    });
}

#[test]
fn a_faulty_filter_is_an_error_and_no_reason_to_fall_back() {
    Staging::for_each_transport(|staging| {
        staging.create_small_table("item");

        for (filter, sqlstate) in [("idd = 1", "42703"), ("id =", "42601"), ("id / 0 = 1", "22012")]
        {
            staging.refuse_with("item", json!({"stageWhere": filter})).assert_sqlstate(sqlstate);
        }
    });
}
