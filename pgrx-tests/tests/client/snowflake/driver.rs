//! Signing in, retries, partitions, cancels and secrets.

use dsgate_tests::{
    Authority, Certificate, HOST, Snowflake, Value, Warehouse, json, literal, sandbox, wait_until,
};

use super::*;

const THE_READ: &str = r#"SELECT "ID""#;

fn customers() -> Setting {
    Setting::with_customers(Snowflake::stand_in())
}

fn import() -> Value {
    with(Warehouse::import("customer"), "onFallback", "return")
}

#[test]
fn an_encrypted_key_signs_in_and_no_secret_is_shown() {
    let setting = customers();
    let dev = &setting.postgres.dev;
    let openssl = |arguments: &str| {
        sandbox::output_of(sandbox::command("openssl").args(arguments.split(' ')))
    };
    let file = sandbox::new_directory("key").join("key.p8").display().to_string();
    openssl(&format!(
        "genpkey -quiet -algorithm RSA -aes-256-cbc -pass pass:secret-phrase -out {file}"
    ));
    let key = std::fs::read_to_string(&file).unwrap();
    let public_key = openssl(&format!("pkey -in {file} -passin pass:secret-phrase -pubout"));
    setting.snowflake.control(json!({"public_keys": {"ETL": public_key}}));
    let map = |options: &str| {
        dev.execute(&format!(
            "DROP USER MAPPING FOR CURRENT_USER SERVER {PRODUCTION};
             CREATE USER MAPPING FOR CURRENT_USER SERVER {PRODUCTION} OPTIONS ({options})"
        ));
    };
    let with_key = |user: &str, phrase: &str| {
        map(&format!(
            "user '{user}', private_key {}, private_key_passphrase '{phrase}'",
            literal(&key)
        ));
    };

    with_key("etl", "secret-phrase");
    let mut shown = setting.run(&import(), "stage_from_db").to_string();
    map(&format!("user 'etl', private_key_file '{file}', private_key_passphrase 'secret-phrase'"));
    assert_eq!(dev.plan(&import())["reason"], "stage_from_db");
    with_key("somebody", "secret-phrase");
    shown += &setting.run(&import(), "connection_failed").to_string();
    with_key("etl", "secret-but-wrong");
    shown +=
        &dev.run_error(&import()).assert_sqlstate("22023").assert_mentions("passphrase").text();
    map("user 'etl', password 'secret-password'");
    shown += &dev.run_error(&import()).assert_mentions("no passwords").text();
    // The stand-in quotes a token that it refuses.
    map("token 'secret-and-expired'");
    let checks = dev.rows(r#"SELECT ok FROM dsgate.check_setup() WHERE "check" LIKE 'sign-in to sqts_db_2_' ORDER BY "check""#);
    assert_eq!(checks, ["f", "t"]);
    shown += &setting.run(&import(), "connection_failed").to_string();

    shown += &(dev.log() + &dev.table("dsgate.runs").concat());
    for secret in ["secret-", "eyJ", key.lines().nth(3).unwrap()] {
        assert!(!shown.contains(secret), "{secret} in {shown}");
    }
}

#[test]
fn a_server_is_checked_when_a_superuser_defines_it() {
    let setting = Setting::on(Snowflake::stand_in());
    let dev = &setting.postgres.dev;
    let create = |options: &str| {
        format!(
            "CREATE SERVER s FOREIGN DATA WRAPPER dsgate OPTIONS (driver 'snowflake', {options})"
        )
    };
    dev.error(&create("url 'http://dwh.example', database 'd'")).assert_mentions("https");
    dev.error(&create("account 'org-dwh'")).assert_mentions("\"database\"");
    dev.error(&create("database 'd'")).assert_mentions("\"account\"");
    dev.error(&create("account 'org-dwh', database 'd', dbname 'd'")).assert_sqlstate("HV00D");

    let admin = dev.create_role("admin");
    dev.execute(&format!("GRANT dsgate_admin TO {admin}"));
    dev.connect_as(&admin)
        .error(&create("account 'org-dwh', database 'd'"))
        .assert_sqlstate("42501");
}

#[test]
fn an_operator_needs_usage_and_a_mapping_but_no_password() {
    let setting = customers();
    let (dev, operator) = (&setting.postgres.dev, setting.postgres.create_operator());
    let (session, action) = (dev.connect_as(&operator), into_snowflake("customer"));
    for server in [TARGET, PRODUCTION] {
        session.run_error(&action).assert_sqlstate("42501").assert_mentions(server);
        dev.execute(&format!("GRANT USAGE ON FOREIGN SERVER {server} TO {operator}"));
        session.run_error(&action).assert_mentions("CREATE USER MAPPING");
        dev.execute(&format!(
            "CREATE USER MAPPING FOR {operator} SERVER {server} OPTIONS (token '{}')",
            setting.snowflake.token
        ));
    }
    assert_eq!(session.run(&action)["reason"], "stage_from_db");
}

#[test]
fn passing_faults_are_retried_and_no_row_is_lost_or_doubled() {
    let setting = customers();
    let Setting { postgres, snowflake } = &setting;
    snowflake.execute(
        "INSERT INTO PROD.STAGE.CUSTOMER SELECT n, MD5(n::VARCHAR)
         FROM (SELECT ROW_NUMBER() OVER (ORDER BY 1) + 2 AS n FROM TABLE(GENERATOR(ROWCOUNT => 45000)))",
    );
    let faults = [
        ("submit", json!({"status": 429})),
        ("submit", json!({"status": 503})),
        ("reply", json!({"hang_up": true})),
        ("poll", json!({"status": 202})),
        ("poll", json!({"status": 429, "times": 7})),
        ("poll", json!({"status": 500})),
        ("partition", json!({"status": 504})),
        ("partition", json!({"cut": true, "times": 2})),
        ("partition", json!({"lose_row": true})),
    ];
    snowflake
        .order_faults(faults.map(|(at, fault)| with(with(fault, "at", at), "on", THE_READ)).into());
    assert_eq!(setting.run(&import(), "stage_from_db")["rows_processed"], 45002);
    snowflake.assert_faults_were_met();
    assert_eq!(postgres.dev.count("stage.customer WHERE email = md5(id::text)"), 45000);
    assert_eq!(snowflake.logged("statements", THE_READ).len(), 1);

    postgres.dev.execute("TRUNCATE stage.customer; INSERT INTO stage.customer VALUES (9, 'old')");
    postgres.dev.set_server_option(PRODUCTION, "retries", "1");
    for (fault, reason) in [
        (json!({"at": "partition", "on": THE_READ, "lose_row": true}), "copy_failed"),
        (json!({"at": "submit", "on": "", "status": 503}), "connection_failed"),
    ] {
        snowflake.order_faults(json!([with(fault, "times", 99)]));
        setting.run(&import(), reason);
        assert_eq!(postgres.dev.table("stage.customer"), UNTOUCHED);
    }
}

#[test]
fn a_cancel_cancels_the_statement_and_starts_no_fallback() {
    let setting = customers();
    let Setting { postgres, snowflake } = &setting;
    let cancel_during = |action: Value, on: &str| {
        snowflake.order_faults(json!([{"at": "run", "on": on, "hang": true}]));
        let token = postgres.dev.cancel_token();
        std::thread::scope(|scope| {
            let running = scope.spawn(|| postgres.dev.run_error(&action));
            wait_until("the statement runs", || !snowflake.logged("statements", on).is_empty());
            token.cancel_query(postgres::NoTls).unwrap();
            running.join().unwrap().assert_sqlstate("57014");
        });
        wait_until("Snowflake has the cancel", || !snowflake.logged("cancelled", on).is_empty());
    };
    cancel_during(Warehouse::import("customer"), THE_READ);
    assert_eq!(postgres.dev.table("stage.customer"), UNTOUCHED);

    postgres.dev.set_server_option("sqts_db_7", "stageFromDB", "9");
    cancel_during(into_snowflake("customer"), "INSERT OVERWRITE");
    wait_until("no scratch table is left", || snowflake.dev_tables() == ["CUSTOMER"]);
    assert_eq!(setting.snowflake_customers(), UNTOUCHED);
}

/// fakesnow has neither nanoseconds nor offsets, so these cells are spelt out as the SQL API's
/// reference describes them.
#[test]
fn cells_that_fakesnow_cannot_give_are_read_as_documented() {
    let setting = Setting::on(Snowflake::stand_in());
    let dev = &setting.postgres.dev;
    dev.execute("SET TimeZone = 'UTC'; CREATE TABLE stage.t (a timestamp, b timestamptz, c timestamptz, d jsonb, e numeric)");
    let kinds = ["TIMESTAMP_NTZ", "timestamp_ltz", "timestamp_tz", "array", "decfloat"];
    let row_type: Vec<Value> = kinds
        .iter()
        .zip("ABCDE".chars())
        .map(|(kind, name)| json!({"name": name, "type": kind, "scale": 9}))
        .collect();
    let answer_with = |first: &str| {
        let row =
            [first, "-0.000000001", "1616173619.000000000 1500", "[\n 1,\n undefined\n]", "1.5e40"];
        setting.snowflake.order_faults(
            json!([{"at": "run", "on": "ordered", "rowType": row_type, "rows": [row], "times": 2}]),
        );
    };
    let action = with(
        with(Warehouse::import("t"), "sources", json!([{"connection": 20}])),
        "code",
        "SELECT * FROM ordered",
    );
    answer_with("253402300799.999999999");
    dev.run_error(&action).assert_sqlstate("22008").assert_mentions("A would lose its nanoseconds");
    dev.set_server_option(PRODUCTION, "nanoseconds", "drop");
    answer_with("253402300799.999999999");
    dev.run(&action);
    let expected = "9999-12-31 23:59:59.999999|1969-12-31 23:59:59.999999+00|2021-03-19 17:06:59+00|[1, null]|15";
    assert_eq!(dev.table("stage.t"), [format!("{expected}{}", "0".repeat(39))]);
    answer_with("2021-03-19 18:06:59");
    dev.run_error(&action).assert_sqlstate("08P01").assert_mentions("TIMESTAMP_NTZ");
}

#[test]
fn between_accounts_a_timestamp_arrives_whole_or_not_at_all() {
    let setting = Setting::on(Snowflake::stand_in());
    let (dev, snowflake) = (&setting.postgres.dev, &setting.snowflake);
    snowflake.execute("CREATE TABLE DEV.STAGE.T (a TIMESTAMP_TZ)");
    dev.set_server_option(PRODUCTION, "url", &format!("{}/#other", snowflake.url));
    let answer_with = |cell: &str| {
        let row_type = json!([{"name": "A", "type": "timestamp_tz", "scale": 9}]);
        snowflake.order_faults(
            json!([{"at": "run", "on": "ordered", "rowType": row_type, "rows": [[cell]], "times": 2}]),
        );
    };
    let action = with(into_snowflake("t"), "sources", json!([{"connection": 20}]));
    let action = with(action, "code", "SELECT * FROM ordered");
    answer_with("1616173619.000000001 1500");
    dev.run(&with(action.clone(), "attributes", json!({"Batch Size": 10})));
    assert_eq!(snowflake.logged("values", "2021-03-19 18:06:59.000000001+01:00").len(), 1);

    let same = json!({"target": "a", "type": "sql", "expression": "coalesce(a, now())"});
    let through_postgres = with(action, "transforms", json!([{"columns": [same]}]));
    answer_with("1616173619.000000000 1500");
    dev.run_error(&through_postgres).assert_sqlstate("22008").assert_mentions("offset");
    answer_with("1616173619.000000000 1440");
    dev.run(&through_postgres);
}

#[test]
fn https_needs_a_trusted_certificate_for_that_host() {
    let setting = customers();
    let dev = &setting.postgres.dev;
    let authority = Authority::named("accounts");
    let reach_with = |name: &str| {
        let Certificate { path, key } = authority.issue("account", name);
        let port = setting.snowflake.control(json!({"https": [path, key]}));
        dev.set_server_option(PRODUCTION, "url", &format!("https://{HOST}:{port}"));
    };
    let assert_refused = || {
        let answer = setting.run(&import(), "connection_failed");
        assert!(answer["message"].as_str().unwrap().contains("certificate"), "{answer}");
    };
    reach_with(&format!("IP:{HOST}"));
    assert_refused();
    dev.set_server_option(PRODUCTION, "sslrootcert", &authority.root.path);
    setting.run(&import(), "stage_from_db");
    assert_eq!(dev.table("stage.customer"), FROM_PRODUCTION);
    reach_with("DNS:another.example");
    assert_refused();
}

#[test]
fn raw_values_never_leave_snowflake_and_a_broken_mask_is_an_error() {
    let setting = customers();
    let dev = &setting.postgres.dev;
    for action in
        [import(), into_snowflake("customer")].map(|action| with(action, "doAnonymize", "Y"))
    {
        setting.add_rule("md5(email)", "");
        setting.run(&action, "stage_from_db");
        setting.add_rule("md5(email)", "no_such_function(email)");
        dev.run_error(&action).assert_mentions("rule for stage.customer.email");
        setting.add_rule(r"regexp_replace(email, '\w+', '')", "");
        dev.run_error(&action).assert_mentions("ausdruck_snowflake");
        setting.add_rule("md5(email)", "email::INT::VARCHAR");
        let error = dev.run_error(&action);
        assert!(!error.assert_mentions("while masking email").text().contains("raw@"), "{error:?}");
    }
    assert_eq!(setting.snowflake.logged("cells", "raw@"), [""; 0]);
    assert_eq!(setting.snowflake_customers(), dev.table("stage.customer"));
}
