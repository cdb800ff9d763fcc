//! `links`.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::dialect;

/// Another scheduler's real commands may be there, so only links to a `fairing` are replaced.
pub fn make(folder: &Path) -> Result<u8> {
    let binary = std::env::current_exe()?;
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let links: Vec<_> = dialect::names().iter().map(|name| folder.join(name)).collect();
    for link in links.iter().filter(|link| link.symlink_metadata().is_ok()) {
        if !link.read_link().is_ok_and(|target| target.file_name() == binary.file_name()) {
            bail!(
                "{} is already there, and is not a link to fairing; move it, or name another folder",
                link.display()
            );
        }
    }
    for link in links {
        let cleared = std::fs::remove_file(&link)
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) });
        let made = cleared.and_then(|()| std::os::unix::fs::symlink(&binary, &link));
        made.with_context(|| format!("cannot make {}", link.display()))?;
    }
    Ok(0)
}
