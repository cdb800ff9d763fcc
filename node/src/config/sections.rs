//! The extensions' sections, which only the extensions can judge.

use anyhow::{Result, bail};
use fairing_actors::extension::Kind;
use toml::de::DeTable;

use super::Config;

impl Config {
    pub(crate) fn check_extensions(&self, kinds: &[Kind]) -> Result<()> {
        let (Some(file), root) = (&self.file, DeTable::parse(&self.text)?.into_inner()) else {
            return Ok(());
        };
        let sections = root.get("extensions").and_then(|all| all.get_ref().as_table());
        for (name, section) in sections.into_iter().flatten() {
            let (span, problem) = match kinds.iter().find(|kind| kind.name == name.get_ref()) {
                Some(kind) => match (kind.check)(section.clone().into()) {
                    Ok(()) => continue,
                    Err(error) => (error.span(), error.message().to_owned()),
                },
                None => {
                    let known = Vec::from_iter(kinds.iter().map(|kind| kind.name)).join(", ");
                    (None, format!("there is no extension {:?}; this binary has {known}", name.get_ref()))
                }
            };
            let line = self.text[..span.unwrap_or(name.span()).start].matches('\n').count() + 1;
            bail!("{}, line {line}: {problem}", file.display());
        }
        Ok(())
    }
}
