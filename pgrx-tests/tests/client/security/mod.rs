//! A caller can do nothing through dsgate that its own privileges forbid.

mod roles;
mod search_path;
mod sign_in;
mod targets;
mod tls;

use dsgate_tests::{Role, Session, Staging};

/// An operator with `privileges` on a new small table `item`, and its session.
fn operator_with(staging: &Staging, privileges: &str) -> (Role, Session) {
    staging.create_small_table("item");
    let operator = staging.create_operator();
    staging.dev.execute(&format!("GRANT {privileges} ON stage.item TO {operator}"));
    let session = staging.dev.connect_as(&operator);
    (operator, session)
}

fn alter_mapping(staging: &Staging, role: &str, options: &str) {
    let alter = format!("ALTER USER MAPPING FOR {role} SERVER sqts_db_9 OPTIONS ({options})");
    staging.dev.execute(&alter);
}
