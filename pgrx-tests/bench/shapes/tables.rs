//! Tables of many shapes, none of which dsgate was tuned to.

pub enum Arrival {
    Replace,
    /// Into 100 hash partitions.
    Partitioned,
    /// Into the empty table, with its primary key in place.
    Append,
    /// Through a view's INSTEAD OF trigger.
    VersionedView,
    /// Half the rows are there already, and half of those differ.
    Merge,
    OverTls,
    /// Behind 20 ms of delay.
    Distant,
}

pub struct Shape {
    pub table: &'static str,
    pub title: &'static str,
    /// At scale 0.5.
    pub rows: u64,
    pub columns: String,
    /// A select list over the row's number `n`.
    pub values: String,
    /// Run on both sides once the table exists.
    pub afterwards: &'static str,
    pub arrival: Arrival,
}

fn shape(
    table: &'static str,
    title: &'static str,
    rows: u64,
    columns: &str,
    values: &str,
) -> Shape {
    Shape {
        table,
        title,
        rows,
        columns: columns.into(),
        values: values.into(),
        afterwards: "",
        arrival: Arrival::Replace,
    }
}

pub const ORDER_COLUMNS: &str = "id bigint NOT NULL, customer int, placed date, total numeric(12,2), status varchar(12), note text";
pub const ORDER_VALUES: &str =
    "n, hashint8(n) % 50000, date '2020-01-01' + (n % 2000)::int, n % 99991 / 100.0,
    (ARRAY['open', 'shipped', 'cancelled'])[1 + n % 3], left(md5(n::text), 8 + (n % 24)::int)";

fn orders(table: &'static str, title: &'static str, rows: u64, arrival: Arrival) -> Shape {
    Shape { arrival, ..shape(table, title, rows, ORDER_COLUMNS, ORDER_VALUES) }
}

/// `count` columns, by turns of the kinds that `kind` makes of a column's number.
pub fn repeated(count: u32, kind: impl Fn(u32) -> (&'static str, String)) -> (String, String) {
    let column = |number| {
        let (data_type, value) = kind(number);
        (format!("c{number} {data_type}"), value)
    };
    let (columns, values): (Vec<_>, Vec<_>) = (0..count).map(column).unzip();
    (columns.join(", "), values.join(", "))
}

pub fn sap_column(number: u32) -> (&'static str, String) {
    match number % 4 {
        0 => ("varchar(10)", format!("lpad((n % {})::text, 10, '0')", 7 + number * 97)),
        1 => (
            "varchar(4)",
            format!("CASE WHEN n % 3 = 0 THEN '' ELSE 'A' || (n + {number}) % 90 END"),
        ),
        2 => ("numeric(13,2)", format!("n * {number} % 9973 / 100.0")),
        _ => ("char(1)", format!("CASE WHEN (n + {number}) % 5 = 0 THEN 'X' ELSE ' ' END")),
    }
}

pub const TYPES: &str = "CREATE TYPE stage.status AS ENUM ('open', 'shipped', 'cancelled');
    CREATE DOMAIN stage.amount AS numeric(12,2) CHECK (VALUE >= 0)";

pub fn all() -> Vec<Shape> {
    let sap = repeated(300, sap_column);
    let sparse = repeated(60, |number| {
        ("text", format!("CASE WHEN (n + {number}) % 20 = 0 THEN n::text END"))
    });
    vec![
        shape("narrow", "two integer columns", 6_000_000, "a int, b int", "n, n % 1000"),
        shape("sap", "300 short text and numeric columns", 100_000, &sap.0, &sap.1),
        shape("sparse", "60 columns, mostly NULL", 1_500_000, &sparse.0, &sparse.1),
        shape("documents", "jsonb and arrays", 500_000, "id int, doc jsonb, sizes int[], tags text[]",
            "n, jsonb_build_object('id', n, 'name', md5(n::text), 'address', jsonb_build_object('zip', n % 99999, 'city', 'Town')),
             ARRAY[n, n % 7, n % 11, n % 13], ARRAY['t' || n % 50, 'u' || n % 9]"),
        shape("toasted", "large TOASTed text", 10_000, "id int, body text",
            "n, (SELECT string_agg('line ' || i || ' of the document says ' || left(md5((n * i)::text), 8), E'\\n') FROM generate_series(1, 400) i)"),
        shape("events", "uuid and timestamptz", 2_500_000, "id uuid, session uuid, began timestamptz, ended timestamptz",
            "md5(n::text)::uuid, md5((n / 9)::text)::uuid, to_timestamp(1.6e9 + n), to_timestamp(1.6e9 + n * 1.5)"),
        shape("typed", "an enum and a domain", 1_500_000,
            &ORDER_COLUMNS.replace("varchar(12)", "stage.status").replace("numeric(12,2)", "stage.amount"),
            &ORDER_VALUES.replace("'cancelled']", "'cancelled']::stage.status[]")),
        orders("partitioned", "100 partitions", 1_500_000, Arrival::Partitioned),
        Shape {
            afterwards: "ALTER TABLE stage.indexed ADD PRIMARY KEY (id); CREATE INDEX ON stage.indexed (customer); CREATE INDEX ON stage.indexed (placed, status)",
            ..orders("indexed", "three indexes", 750_000, Arrival::Replace)
        },
        Shape { afterwards: "ALTER TABLE stage.appended ADD PRIMARY KEY (id)", ..orders("appended", "an append, with a primary key", 1_000_000, Arrival::Append) },
        orders("vv_orders", "a `VV_` view with a trigger", 300_000, Arrival::VersionedView),
        Shape { afterwards: "ALTER TABLE stage.merged ADD PRIMARY KEY (id)", ..orders("merged", "a merge", 400_000, Arrival::Merge) },
        orders("encrypted", "TLS", 1_500_000, Arrival::OverTls),
        orders("distant", "20 ms of delay", 1_500_000, Arrival::Distant),
    ]
}
