//! `stageMode` and `stageWhere`.

use dsgate_tests::{Staging, json};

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
