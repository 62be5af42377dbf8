//! `make demo` shows what its comments say.

use dsgate_tests::demo::Demo;
use dsgate_tests::sandbox::output_of;

#[test]
fn the_demo_stages_masks_and_falls_back() {
    let demo = Demo::set_up();
    let output = output_of(&mut demo.psql());

    let (staged, fallen_back) = output.split_once("ADD COLUMN country").unwrap();
    assert!(staged.contains("stageFromDB 9 will be used"), "{output}");
    assert!(staged.contains("user3@masked") && !staged.contains("user4@masked"), "{output}");
    assert!(
        fallen_back.contains("structure_mismatch") && fallen_back.contains("user4@masked"),
        "{output}"
    );
    assert!(output.contains("| t       |        2000 |        2000"), "{output}");
    assert!(!output.contains("@example.com"), "{output}");
}
