//! The Debian packages, and the manual's commands.

use std::path::PathBuf;

use super::{Sandbox, source_path};

/// Packages the binary under test into the working folder: `fairing`, and `fairing-dialects`.
#[track_caller]
pub fn build_packages(sandbox: &Sandbox) -> [PathBuf; 2] {
    let build = sandbox.command(source_path("../bin/debian/build")).env("DPKG_DEB_COMPRESSOR_TYPE", "none");
    let paths = build.arg(sandbox.root().join("bin/fairing")).arg(sandbox.path("")).ok();
    paths.lines().map(PathBuf::from).collect::<Vec<_>>().try_into().unwrap()
}

/// The lines of each `sh` block under this heading of `docs/deploy.md`.
#[track_caller]
pub fn documented_commands(heading: &str) -> Vec<Vec<String>> {
    let page = std::fs::read_to_string(source_path("../docs/deploy.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).expect("no such heading");
    let lines = |block: &str| block.lines().take_while(|&line| line != "```").map(String::from).collect();
    section.split("```sh\n").skip(1).map(lines).collect()
}
