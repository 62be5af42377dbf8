//! The manual's examples run as they are written, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use dsgate_tests::Warehouse;
use dsgate_tests::sandbox::{self, output_of, postgres_command};

const CUSTOMER: &str =
    "id int PRIMARY KEY, name text, email text, country text, changed_at timestamptz";
const CUSTOMERS: &str = "VALUES (1, 'Ada', 'ada@example.com', 'DE', '2026-01-05'),
    (2, 'Ben', 'ben@example.com', 'AT', '2026-02-11'), (3, 'Cleo', 'cleo@example.com', 'DE', '2026-03-17')";

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pages() -> Vec<PathBuf> {
    let files = fs::read_dir(project().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// The fenced blocks of one language. Those marked `pgsql` need something that is not here.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
        .collect()
}

/// Runs a page's SQL in psql on a fresh DEV, and returns what it prints.
fn run_examples(page: &str) -> String {
    let warehouse = Warehouse::default();
    warehouse.create_table("customer", CUSTOMER);
    warehouse.source.execute(&format!("INSERT INTO crm.customer {CUSTOMERS}"));
    warehouse.production.execute(&format!("INSERT INTO stage.customer {CUSTOMERS}"));

    let mut sql = blocks(page, "sql").concat();
    if sql.contains("CREATE EXTENSION dsgate") {
        warehouse.dev.execute("DROP EXTENSION dsgate CASCADE");
    }
    for (placeholder, real) in [
        ("host 'prod-dwh', dbname 'dwh'", warehouse.production.server_options()),
        ("host 'crm', dbname 'crm'", warehouse.source.server_options()),
        ("user 'dwh_reader', password '...'", warehouse.production_reader.mapping_options()),
        ("user 'crm_reader', password '...'", warehouse.source_reader.mapping_options()),
    ] {
        sql = sql.replace(placeholder, &real);
    }
    let file = sandbox::new_directory("manual").join("examples.sql");
    sandbox::write_file(&file, sql);
    let options =
        ["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "-d", &warehouse.dev.conninfo(), "-f"];
    output_of(postgres_command("psql").env("PGCLIENTENCODING", "UTF8").args(options).arg(&file))
}

#[test]
fn the_readme_example_prints_what_the_readme_shows() {
    let readme = fs::read_to_string(project().join("README.md")).unwrap();
    let lines = |text: &str| {
        text.trim_end().lines().map(|line| line.trim_end().to_owned()).collect::<Vec<_>>()
    };
    let shown = blocks(&readme, "text").concat();
    assert!(!shown.is_empty());
    assert!(lines(&run_examples(&readme)).ends_with(&lines(&shown)));
}

#[test]
fn every_page_runs_from_top_to_bottom() {
    let pages: Vec<_> =
        pages().into_iter().map(|path| (fs::read_to_string(&path).unwrap(), path)).collect();
    let with_examples: Vec<_> =
        pages.iter().filter(|(page, _)| !blocks(page, "sql").is_empty()).collect();
    assert!(!with_examples.is_empty());
    for (page, path) in with_examples {
        println!("{}", path.display());
        run_examples(page);
    }
}

#[test]
fn links_lead_to_files_and_the_readme_lists_every_page() {
    let readme = project().join("README.md");
    for path in pages().iter().chain([&readme]) {
        let page = fs::read_to_string(path).unwrap();
        let prose: String = page.split("```").step_by(2).collect();
        let targets = prose.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.contains("://")) {
            assert!(
                path.parent().unwrap().join(target).exists(),
                "{} links to {target}",
                path.display()
            );
        }
    }
    let readme = fs::read_to_string(readme).unwrap();
    for page in pages() {
        let link = format!("(docs/{})", page.file_name().unwrap().display());
        assert!(readme.contains(&link), "the README lacks {link}");
    }
}
