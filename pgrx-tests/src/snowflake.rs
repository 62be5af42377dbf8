//! A Snowflake account for one test: a stand-in, or a real one for `make test-snowflake`.

use std::env;
use std::net::TcpStream;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::{Daemon, HOST, Session, free_port, literal, sandbox, wait_until};

/// One process serves every test's accounts.
static STAND_IN: LazyLock<(Daemon, String)> = LazyLock::new(|| {
    let python = env::var("DSGATE_FAKESNOW_PYTHON").expect("run this through make");
    let (port, log) = (free_port(), sandbox::root().join("snowflake.log"));
    let mut command = Command::new(python);
    command.args([
        "-B",
        concat!(env!("CARGO_MANIFEST_DIR"), "/snowflake/front.py"),
        &port.to_string(),
    ]);
    let mut daemon = Daemon::spawn(command.current_dir(sandbox::root()), &log);
    wait_until("the stand-in for Snowflake listens", || {
        assert!(daemon.is_running(), "{}", std::fs::read_to_string(&log).unwrap());
        TcpStream::connect((HOST, port)).is_ok()
    });
    (daemon, format!("http://{HOST}:{port}"))
});

/// Two databases of its own, each with an empty schema `STAGE`. In the SQL given to it, `PROD.`
/// and `DEV.` stand for them.
pub struct Snowflake {
    pub account: String,
    pub url: String,
    pub token: String,
    pub production: String,
    pub dev: String,
    pub is_real: bool,
}

fn variable(name: &str) -> Option<String> {
    env::var(format!("SNOWFLAKE_{name}")).ok().filter(|value| !value.is_empty())
}

impl Snowflake {
    /// The real account under `make test-snowflake`, and otherwise a stand-in.
    pub fn any() -> Self {
        if env::var_os("DSGATE_REAL_SNOWFLAKE").is_none() {
            return Self::stand_in();
        }
        let required =
            |name| variable(name).unwrap_or_else(|| panic!("SNOWFLAKE_{name} is not set"));
        let prefix = format!("DSGATE_TEST_{:08X}", fastrand::u32(..));
        let account = Self {
            account: required("ACCOUNT"),
            url: required("URL"),
            token: required("TOKEN"),
            production: format!("{prefix}_P"),
            dev: format!("{prefix}_D"),
            is_real: true,
        };
        account.with_databases()
    }

    pub fn stand_in() -> Self {
        let account = sandbox::unique_name("ORG-ACCOUNT");
        let account = Self {
            token: format!("secret-token-of-{account}"),
            account,
            url: STAND_IN.1.clone(),
            production: "PROD".into(),
            dev: "DEV".into(),
            is_real: false,
        };
        account.with_databases()
    }

    fn with_databases(self) -> Self {
        for database in [&self.production, &self.dev] {
            self.execute(&format!("CREATE DATABASE {database}; CREATE SCHEMA {database}.STAGE"));
        }
        self
    }

    /// Defines a server for one of the databases, with a mapping for the session's user.
    pub fn create_server(&self, session: &Session, server: &str, database: &str) {
        let mut options = vec![("url", self.url.clone()), ("account", self.account.clone())];
        let mut mapping = vec![("token", self.token.clone())];
        if self.is_real {
            options.extend(variable("WAREHOUSE").map(|name| ("warehouse", name)));
            options.extend(variable("ROLE").map(|name| ("role", name)));
            if let (Some(user), Some(file)) = (variable("USER"), variable("PRIVATE_KEY_FILE")) {
                mapping =
                    vec![("user", user), ("private_key", std::fs::read_to_string(file).unwrap())];
                mapping.extend(variable("PASSPHRASE").map(|text| ("private_key_passphrase", text)));
            }
        }
        let [options, mapping] = [options, mapping].map(|pairs| {
            let pairs = pairs.iter().map(|(name, value)| format!("{name} {}", literal(value)));
            pairs.collect::<Vec<_>>().join(", ")
        });
        // Not `execute`, whose panic would print the token.
        let created = session.try_execute(&format!(
            "CREATE SERVER {server} FOREIGN DATA WRAPPER dsgate
                 OPTIONS (driver 'snowflake', database '{database}', {options});
             CREATE USER MAPPING FOR CURRENT_USER SERVER {server} OPTIONS ({mapping})"
        ));
        created.unwrap();
    }

    /// Runs statements that have semicolons between them, and nowhere else.
    #[track_caller]
    pub fn execute(&self, statements: &str) {
        statements.split(';').for_each(|statement| drop(self.rows(statement)));
    }

    /// Each row as text such as `1|Ada|NULL`, sorted, with the cells as the SQL API spells them.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        let sql = sql
            .replace("PROD.", &format!("{}.", self.production))
            .replace("DEV.", &format!("{}.", self.dev));
        let rows = if self.is_real {
            let mut request = json!({"statement": sql, "parameters": {"timezone": "UTC"}});
            for name in ["WAREHOUSE", "ROLE"] {
                if let Some(value) = variable(name) {
                    request[name.to_lowercase()] = value.to_uppercase().into();
                }
            }
            self.post("api/v2/statements", &request)["data"].take()
        } else {
            self.control(json!({"sql": [sql]}))
        };
        let rows: Vec<Vec<Option<String>>> = serde_json::from_value(rows).unwrap();
        let line = |row: Vec<Option<String>>| {
            row.into_iter().map(|cell| cell.unwrap_or("NULL".into())).collect::<Vec<_>>().join("|")
        };
        let mut rows: Vec<String> = rows.into_iter().map(line).collect();
        rows.sort();
        rows
    }

    pub fn dev_tables(&self) -> Vec<String> {
        self.rows(
            "SELECT TABLE_NAME FROM DEV.INFORMATION_SCHEMA.TABLES WHERE TABLE_SCHEMA = 'STAGE'",
        )
    }

    /// Replaces the faults to come. `snowflake/front.py` says what there are.
    pub fn order_faults(&self, faults: Value) {
        self.control(json!({"faults": faults}));
    }

    #[track_caller]
    pub fn assert_faults_were_met(&self) {
        assert_eq!(self.control(json!({"unused_faults": true})), json!([]));
    }

    /// Those entries of the log `statements`, `values`, `cancelled` or `cells` that hold `part`.
    pub fn logged(&self, log: &str, part: &str) -> Vec<String> {
        let entries: Vec<String> =
            serde_json::from_value(self.control(json!({"log": log}))).unwrap();
        entries.into_iter().filter(|entry| entry.contains(part)).collect()
    }

    #[track_caller]
    pub fn control(&self, order: Value) -> Value {
        self.post(&format!("control/{}", self.account), &order)
    }

    #[track_caller]
    fn post(&self, path: &str, body: &Value) -> Value {
        use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
        let tls = TlsConfig::builder()
            .provider(TlsProvider::NativeTls)
            .root_certs(RootCerts::PlatformVerifier);
        let config =
            ureq::Agent::config_builder().http_status_as_error(false).tls_config(tls.build());
        let config = if self.is_real { config } else { config.proxy(None) };
        let request =
            config.build().new_agent().post(format!("{}/{path}", self.url.trim_end_matches('/')));
        let request = request.header("Authorization", format!("Bearer {}", self.token));
        let request = request.header("Accept", "application/json").content_type("application/json");
        let mut response = request.send(body.to_string()).unwrap();
        let answer: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
        assert_eq!(response.status(), 200, "{body}\nfailed: {answer}");
        answer
    }
}

impl Drop for Snowflake {
    fn drop(&mut self) {
        if self.is_real {
            let drop_both = || {
                self.execute(&format!(
                    "DROP DATABASE {}; DROP DATABASE {}",
                    self.production, self.dev
                ))
            };
            // On a thread of its own, a failure here cannot abort a test that is already failing.
            std::thread::scope(|scope| drop(scope.spawn(drop_both).join()));
        }
    }
}
