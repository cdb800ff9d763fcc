//! What only the extensions can judge: their sections, and the names of load values.

use anyhow::Result;
use fairing_actors::extension::Kind;
use fairing_messages::host::Load;
use toml::de::DeTable;

use super::Config;
use super::mistakes::{Source, Unusable, require};
use crate::extensions;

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
        match extensions::load_names(kinds, |name| self.extensions.contains_key(name)) {
            Some(known) => self.check_thresholds(known).map_err(|value| file.unusable(&value)),
            None => Ok(()),
        }
    }

    fn check_thresholds(&self, known: &[&str]) -> Result<(), Unusable> {
        let check = |thresholds: &Load, table: &[&str]| {
            thresholds.keys().try_for_each(|name| {
                let problem = format!("no sensor reports {name:?}; the load values are {}", known.join(", "));
                require(known.contains(&&**name), &[table, &["load_thresholds", name]].concat(), problem)
            })
        };
        check(&self.load_thresholds, &[])?;
        self.hosts
            .iter()
            .try_for_each(|(list, host)| check(&host.load_thresholds, &["hosts", &list.to_string()]))
    }
}
