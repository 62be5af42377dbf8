//! The README's chart: how many times as fast as the COPY pipe each transport is.

use std::path::Path;
use std::time::Duration;

pub struct Bars {
    title: String,
    pub native: f64,
    pub copy: f64,
}

impl Bars {
    pub fn new(title: &str, pipe: Duration, native: Duration, copy: Duration) -> Self {
        Self {
            title: title.replace('`', ""),
            native: pipe.div_duration_f64(native),
            copy: pipe.div_duration_f64(copy),
        }
    }
}

const WIDTH: f64 = 720.0;
const LEFT: f64 = 250.0;
const TOP: f64 = 56.0;
const ROW: f64 = 30.0;
const NATIVE: &str = "#1f6fb2";
const COPY: &str = "#e08a1e";

pub fn draw(rows: &[Bars], path: &Path) {
    let longest = rows.iter().map(|bars| bars.native.max(bars.copy)).fold(1.0, f64::max);
    let unit = (WIDTH - LEFT - 50.0) / longest;
    let bottom = TOP + ROW * rows.len() as f64;
    let mut parts = vec![
        format!(r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{}" font-family="sans-serif" font-size="12">"##, bottom + 24.0),
        r##"<rect width="100%" height="100%" fill="#fff"/>"##.to_owned(),
        r##"<text x="12" y="22" font-size="14" font-weight="bold">Times as fast as COPY TO piped to COPY FROM</text>"##.to_owned(),
        format!(r##"<text x="{LEFT}" y="44" fill="{NATIVE}">■ production has dsgate</text>"##),
        format!(r##"<text x="{}" y="44" fill="{COPY}">■ production is stock PostgreSQL</text>"##, LEFT + 180.0),
    ];
    for (bars, index) in rows.iter().zip(0..) {
        let top = TOP + ROW * f64::from(index);
        parts.push(format!(
            r##"<text x="{}" y="{}" text-anchor="end">{}</text>"##,
            LEFT - 8.0,
            top + 16.0,
            bars.title
        ));
        for (ratio, colour, y) in [(bars.native, NATIVE, top), (bars.copy, COPY, top + 12.0)] {
            let length = ratio * unit;
            parts.push(format!(
                r##"<rect x="{LEFT}" y="{y}" width="{length:.0}" height="11" fill="{colour}"/>"##
            ));
            parts.push(format!(
                r##"<text x="{:.0}" y="{}" font-size="10">{ratio:.1}</text>"##,
                LEFT + length + 4.0,
                y + 9.0
            ));
        }
    }
    let even = LEFT + unit;
    parts.push(format!(
        r##"<path d="M{even:.0} {}V{bottom}" stroke="#000" stroke-dasharray="3"/>"##,
        TOP - 4.0
    ));
    parts.push(format!(
        r##"<text x="{even:.0}" y="{}" text-anchor="middle">the pipe</text></svg>"##,
        bottom + 14.0
    ));
    std::fs::write(path, parts.join("\n") + "\n").unwrap();
}
