//! `manuals`.

use std::fs;
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::Cli;

/// Where Debian's shells look, below `/usr/share`.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "fairing"),
    (Shell::Zsh, "zsh/vendor-completions", "_fairing"),
    (Shell::Fish, "fish/vendor_completions.d", "fairing.fish"),
];

pub fn write(share: &Path) -> Result<u8> {
    let folder = |name| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    let write = || -> io::Result<()> {
        for (shell, place, name) in COMPLETIONS {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "fairing", &mut script);
            fs::write(folder(place)?.join(name), script)?;
        }
        clap_mangen::generate_to(Cli::command(), folder("man/man1")?)
    };
    write().with_context(|| format!("cannot write in {}", share.display()))?;
    Ok(0)
}
