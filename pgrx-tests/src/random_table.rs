//! Seeded random tables: the same columns on both sides, stored differently on each.

use std::io::Read;
use std::ops::Range;

use fastrand::Rng;

use crate::sample_types::{self, SampleType};
use crate::{Session, Staging, literal};

/// Types with a decoder of their own, which random tables hold more often than the rest.
const COMMON: &[&str] = &[
    "boolean",
    "smallint",
    "integer",
    "bigint",
    "double precision",
    "numeric",
    "numeric(15,2)",
    "text",
    "character(6)",
    "bytea",
    "date",
    "timestamp with time zone",
    "uuid",
];

/// The statements that make one table, which has the key `id`.
pub struct RandomTable {
    name: String,
    /// Creates and fills it on production.
    production: String,
    /// Creates it, empty, on the target.
    target: String,
    /// Lists its rows the same way on both sides.
    select: String,
}

struct Column {
    name: String,
    sample: &'static SampleType,
    is_array: bool,
    null_share: f64,
}

impl RandomTable {
    /// Production's copy has rows older than a dropped and an added column, and updated and deleted
    /// ones; the target has another column order and dropped columns of its own.
    fn generate(seed: u64) -> Self {
        let name = format!("seed_{seed}");
        let table = &format!("stage.{name}");
        let rng = &mut Rng::with_seed(seed);
        let width = if rng.u8(..5) == 0 { rng.usize(30..70) } else { rng.usize(1..12) };
        let columns: Vec<_> = (0..width).map(|number| Column::random(number, rng)).collect();
        let (original, added) = columns.split_at(rng.usize(width.saturating_sub(3)..=width));
        let doomed = Column::random(width, rng);
        let mut first: Vec<_> = original.iter().collect();
        first.insert(rng.usize(..=first.len()), &doomed);

        let mut production = create(table, &first);
        production += &insert(table, &first, 0..rng.usize(1..40), rng);
        production += &drop_column(table, &doomed);
        for column in added {
            let (definition, default) = (column.definition(), column.value(rng));
            production += &format!("ALTER TABLE {table} ADD {definition} DEFAULT {default};");
        }
        let mut all: Vec<_> = columns.iter().collect();
        production += &insert(table, &all, 100..100 + rng.usize(1..40), rng);
        production += &format!(
            "UPDATE {table} SET id = id WHERE id % 5 = 0; DELETE FROM {table} WHERE id % 7 = 3;"
        );

        let select = select(table, &all);
        rng.shuffle(&mut all);
        let target = if rng.bool() {
            create(table, &all)
        } else {
            let doomed = Column::random(width, rng);
            all.insert(rng.usize(..=all.len()), &doomed);
            create(table, &all) + &drop_column(table, &doomed)
        };
        Self { name, production, target, select }
    }

    /// A column of `sample` and one of its array type, with every literal and a NULL.
    pub fn of_type(name: &str, sample: &'static SampleType) -> Self {
        Self::of_types(name, &[sample])
    }

    pub fn of_every_type(name: &str) -> Self {
        Self::of_types(name, &sample_types::all().collect::<Vec<_>>())
    }

    fn of_types(name: &str, samples: &[&'static SampleType]) -> Self {
        let table = &format!("stage.{name}");
        let shapes = samples.iter().flat_map(|sample| [(*sample, false), (*sample, true)]);
        let columns: Vec<_> = (0..)
            .zip(shapes)
            .map(|(n, (sample, is_array))| Column {
                name: format!("c{n}"),
                sample,
                is_array,
                null_share: 0.0,
            })
            .collect();
        let columns: Vec<_> = columns.iter().collect();
        let target = create(table, &columns);
        let mut production = format!("{target} INSERT INTO {table} VALUES (-1);");
        for id in 0..samples.iter().map(|sample| sample.literals.len()).max().unwrap() {
            let values = list(columns.iter().map(|column| column.nth_literal(id)));
            production += &format!("INSERT INTO {table} VALUES ({id}, {values});");
        }
        Self { name: name.into(), production, target, select: select(table, &columns) }
    }

    pub fn assert_seeds_arrive(staging: &Staging, seeds: Range<u64>) {
        sample_types::create_user_types(staging);
        seeds.for_each(|seed| Self::generate(seed).assert_arrives(staging));
    }

    pub fn assert_arrives(&self, staging: &Staging) {
        self.assert_arrives_for(&staging.dev, staging);
    }

    /// Has `caller` load the table, then compares what plain COPY prints on the two sides.
    pub fn assert_arrives_for(&self, caller: &Session, staging: &Staging) {
        println!("{}", self.target);
        staging.production.execute(&self.production);
        staging.dev.execute(&self.target);

        staging.assert_staged(&caller.run(&staging.action(&self.name)));

        staging.assert_sound(&self.name);
        let (sent, arrived) = (self.copy_out(&staging.production), self.copy_out(&staging.dev));
        assert_eq!(arrived.len(), sent.len(), "values in {}", self.name);
        for (arrived, sent) in arrived.iter().zip(&sent) {
            assert_eq!(arrived, sent, "a value in {}", self.name);
        }
    }

    fn copy_out(&self, session: &Session) -> Vec<String> {
        let (mut client, mut text) = (session.client(), String::new());
        let mut rows = client.copy_out(&format!("COPY ({}) TO STDOUT", self.select)).unwrap();
        rows.read_to_string(&mut text).unwrap();
        text.split(['\t', '\n']).map(str::to_owned).collect()
    }
}

impl Column {
    fn random(number: usize, rng: &mut Rng) -> Self {
        let only_common = rng.bool();
        let candidates: Vec<_> =
            sample_types::all().filter(|one| !only_common || COMMON.contains(&one.name)).collect();
        Self {
            name: format!("c{number}"),
            sample: candidates[rng.usize(..candidates.len())],
            is_array: rng.u8(..6) == 0,
            null_share: [0.0, 0.0, 0.3, 0.9][rng.usize(..4)],
        }
    }

    fn definition(&self) -> String {
        format!("{} {}{}", self.name, self.sample.name, if self.is_array { "[]" } else { "" })
    }

    fn nth_literal(&self, number: usize) -> String {
        match self.sample.literals.get(number).map(|text| cast(text, self.sample)) {
            Some(value) if self.is_array => array(&[value.clone(), value], self.sample),
            Some(value) => value,
            None => "NULL".into(),
        }
    }

    fn value(&self, rng: &mut Rng) -> String {
        if rng.f64() < self.null_share {
            "NULL".into()
        } else if self.is_array {
            let elements: Vec<_> = (0..rng.usize(..4)).map(|_| self.element(rng)).collect();
            array(&elements, self.sample)
        } else {
            self.element(rng)
        }
    }

    fn element(&self, rng: &mut Rng) -> String {
        let literals = self.sample.literals;
        match rng.bool().then(|| random_value(self.sample.name, rng)).flatten() {
            Some(value) => format!("({value})::{}", self.sample.name),
            None => cast(literals[rng.usize(..literals.len())], self.sample),
        }
    }
}

fn random_value(type_name: &str, rng: &mut Rng) -> Option<String> {
    Some(match type_name {
        "smallint" => rng.i16(..).to_string(),
        "integer" => rng.i32(..).to_string(),
        "bigint" => rng.i64(..).to_string(),
        "double precision" => format!("'{:e}'", f64::from_bits(rng.u64(..))),
        "numeric" => format!("{}e{}", rng.i64(..) >> rng.u8(..64), rng.i32(-90..280)),
        "numeric(15,2)" => format!("{}e-2", rng.i64(..) >> rng.u8(15..64)),
        "date" => format!("date '2000-01-01' + {}", rng.i32(-99_999..99_999)),
        "text" | "character varying" | "citext" => random_text(rng),
        "bytea" => format!("convert_to({}, 'UTF8')", random_text(rng)),
        "jsonb" => format!("to_jsonb({})", random_text(rng)),
        _ => return None,
    })
}

/// Text in each stored form: short and long header, compressed in line, and out of line.
fn random_text(rng: &mut Rng) -> String {
    let mut noise = |lengths| {
        let length = rng.usize(lengths);
        (0..length).map(|_| rng.alphanumeric()).collect::<String>()
    };
    let forms = [
        format!("'{}'::text", noise(0..20)),
        format!("'{}'::text", noise(120..135)),
        format!("repeat('ä{}', 1000)", noise(2..9)),
        format!("'{}'::text", noise(2_000..9_000)),
        format!("repeat('{}', 500)", noise(300..600)),
    ];
    let form = if rng.u8(..4) == 0 { rng.usize(2..forms.len()) } else { rng.usize(..2) };
    forms[form].clone()
}

/// By way of `text`, because a default may hold no constant of type `regrole`.
fn cast(text: &str, sample: &SampleType) -> String {
    format!("{}::text::{}", literal(text), sample.name)
}

/// Built from text, because `ARRAY[...]` takes a vector type's values for a further dimension.
/// An array of two elements gets a NULL as well.
fn array(elements: &[String], sample: &SampleType) -> String {
    let separator = if sample.name == "box" { ";" } else { "," };
    let quoted = elements.iter().map(|element| {
        format!(r#", '"' || regexp_replace(concat({element}), '["\\]', '\\\&', 'g') || '"'"#)
    });
    let null = if elements.len() == 2 { "'NULL'" } else { "NULL" };
    let quoted: String = quoted.collect();
    format!("('{{' || concat_ws('{separator}', {null}{quoted}) || '}}')::{}[]", sample.name)
}

fn create(table: &str, columns: &[&Column]) -> String {
    let definitions = list(columns.iter().map(|column| column.definition()));
    format!("CREATE TABLE {table} (id integer PRIMARY KEY, {definitions});")
}

fn drop_column(table: &str, column: &Column) -> String {
    format!("ALTER TABLE {table} DROP {};", column.name)
}

fn insert(table: &str, columns: &[&Column], ids: Range<usize>, rng: &mut Rng) -> String {
    let rows = ids.map(|id| format!("({id}, {})", list(columns.iter().map(|c| c.value(rng)))));
    format!("INSERT INTO {table} (id, {}) VALUES {};", names(columns), list(rows))
}

fn select(table: &str, columns: &[&Column]) -> String {
    format!("SELECT id, {} FROM {table} ORDER BY id", names(columns))
}

fn names(columns: &[&Column]) -> String {
    list(columns.iter().map(|column| column.name.clone()))
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
