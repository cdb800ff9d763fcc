//! The dashboards against Grafana's own SDK.
#![cfg(feature = "clients")]

use fairing_tests::harness::{Command, client_program, source_path};

#[test]
fn grafanas_models_hold_every_dashboard_whole() {
    let check = Command::new(client_program("python")).arg(source_path("tests/grafana/check.py"));
    assert_eq!(check.arg(source_path("../dashboards")).ok(), "4 dashboards are valid\n");
}
