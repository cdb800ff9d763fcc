//! The extensions' sections, which only the extensions can judge.

use anyhow::Result;
use fairing_actors::extension::Kind;
use toml::de::DeTable;

use super::Config;
use super::mistakes::Source;

impl Config {
    pub(crate) fn check_extensions(&self, kinds: &[Kind]) -> Result<()> {
        let (Some(path), root) = (&self.file, DeTable::parse(&self.text)?.into_inner()) else {
            return Ok(());
        };
        let file = Source { path, text: &self.text };
        let sections = root.get("extensions").and_then(|all| all.get_ref().as_table());
        for (name, section) in sections.into_iter().flatten() {
            let (offset, name) = (name.span().start, name.get_ref());
            let Some(kind) = kinds.iter().find(|kind| kind.name == name) else {
                let known = Vec::from_iter(kinds.iter().map(|kind| kind.name)).join(", ");
                return Err(
                    file.mistake(offset, format!("there is no extension {name:?}; this binary has {known}"))
                );
            };
            (kind.check)(section.clone().into()).map_err(|error| file.malformed(&error, offset))?;
        }
        Ok(())
    }
}
