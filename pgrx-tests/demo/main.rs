//! `make demo`.

use std::process::ExitCode;

use dsgate_tests::demo::Demo;

fn main() -> ExitCode {
    let demo = Demo::set_up();
    let status = demo.psql().status().expect("psql did not start");
    if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
