//! The values that dsgate lays out by itself are, to the byte, those that PostgreSQL would store.

use dsgate_tests::{Staging, Value, json, literal};
use fastrand::Rng;

fn document(rng: &mut Rng, depth: u32) -> Value {
    let text = |rng: &mut Rng| {
        (0..rng.usize(..6))
            .filter_map(|_| rng.choice(['a', 'ä', '"', '\n', '😀']))
            .collect::<String>()
    };
    // Past 32 children, a container notes offsets as well as lengths.
    let count = rng.choice([0, 1, 3, 70 >> (2 * depth)]).unwrap();
    match rng.u8(..if depth < 3 { 8 } else { 5 }) {
        0 => Value::Null,
        1 => json!(rng.bool()),
        2 => json!(rng.i64(..) >> rng.u32(..64)),
        3 => json!((rng.f64() - 0.5) * 10_f64.powi(rng.i32(-300..300))),
        4 => json!(text(rng)),
        5 => (0..count).map(|_| document(rng, depth + 1)).collect(),
        _ => Value::Object((0..count).map(|_| (text(rng), document(rng, depth + 1))).collect()),
    }
}

#[test]
fn jsonb_and_arrays_are_laid_out_as_postgresql_lays_them_out() {
    let columns = [
        ("jsonb", "doc"),
        ("jsonb[]", "ARRAY[doc, NULL, '1.50']"),
        ("int2[]", "array_fill(n, ARRAY[n % 4, 3], ARRAY[-n, 1])"),
        ("int8[]", "ARRAY(SELECT nullif(i % 9, n % 12) FROM generate_series(1, n % 40) i)"),
        ("bool[]", "ARRAY[n % 2 = 0, NULL, true]"),
        ("uuid[]", "ARRAY[md5(n::text)::uuid]"),
        ("char(3)[]", "ARRAY['', 'ä', NULL]"),
        ("text[]", "ARRAY[repeat('x', n), 'y']"),
        ("numeric(9,2)[]", "ARRAY[n / 7.0, 'NaN']"),
    ];
    let list = |item: &dyn Fn(usize, &str, &str) -> String| {
        columns
            .iter()
            .enumerate()
            .map(|(at, (of, value))| item(at, of, value))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let mut rng = Rng::with_seed(7);
    let documents: Value = (0..300).map(|_| document(&mut rng, 0)).collect();
    let deep = format!("{}1{}", "[{\"a\": ".repeat(1500), "}]".repeat(1500));

    Staging::for_each_transport(|staging| {
        staging.execute_on_both(&format!(
            "CREATE TABLE stage.item ({})",
            list(&|at, of, _| format!("c{at} {of}"))
        ));
        staging.production.execute(&format!(
            "INSERT INTO stage.item SELECT {}
             FROM jsonb_array_elements({}::jsonb || '{deep}') WITH ORDINALITY AS d(doc, i), int4(i) AS n",
            list(&|_, of, value| format!("({value})::{of}")),
            literal(&documents.to_string()),
        ));

        staging.copy("item");

        let reread = list(&|at, of, _| format!("c{at}::text::{of}"));
        assert_eq!(
            staging.dev.count(&format!("stage.item WHERE record_image_eq(item, ROW({reread}))")),
            301
        );
    });
}
