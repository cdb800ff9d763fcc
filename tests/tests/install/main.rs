//! `cargo install --git`, which builds the checkout's last commit afresh.
#![cfg(feature = "clients")]

use std::path::Path;
use std::process::Command;

use fairing_tests::harness::Toolchain::OpenMpi;
use fairing_tests::harness::{Sandbox, documented_commands, mpi_turn, source_path};
use fairing_tests::scenarios::mpi::EIGHT_ON_FOUR;

/// A copy of the compiled dependencies, since a build of other sources must not touch the workspace's own.
const SEED: &str = "mkdir -p \"$CARGO_TARGET_DIR/debug\"
    cd \"$BUILT\"
    tar -c --format=posix --exclude='*fairing*' .fingerprint build deps/lib* deps/*.d | tar -xC \"$CARGO_TARGET_DIR/debug\"";

#[test]
fn the_manuals_command_gives_a_binary_that_runs_mpi() {
    let (sandbox, scratch) = (Sandbox::default(), Path::new(env!("CARGO_TARGET_TMPDIR")));
    std::fs::remove_file(sandbox.root().join("bin/fairing")).unwrap();
    let target = tempfile::tempdir_in(scratch).unwrap();
    let install = &documented_commands("Without a package")[0][0];
    // It may take longer than the harness lets a command.
    let built = Command::new("bash")
        .args(["-ec", &format!("({SEED}); {install} --debug")])
        .current_dir(sandbox.path(""))
        .env_remove("AWS_LC_SYS_NO_JITTER_ENTROPY")
        .env_remove("LIBSQLITE3_FLAGS")
        .env("URL", format!("file://{}", source_path("..").canonicalize().unwrap().display()))
        .env("BUILT", scratch.with_file_name("debug"))
        .env("CARGO_TARGET_DIR", target.path())
        .env("CARGO_INSTALL_ROOT", sandbox.root())
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&built.stderr);
    eprintln!("{log}");
    assert!(built.status.success() && !log.contains("in the environment of this build"));

    let _turn = mpi_turn();
    let run = sandbox.fairing("run -N 4 -n 8").arg(OpenMpi.build("mpi_check")).arg("8");
    assert_eq!(run.ok(), EIGHT_ON_FOUR);
}
