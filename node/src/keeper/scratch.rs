//! Where jobs' private folders go.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use fairing_actors::exec::custody::Event;
use fairing_messages::settings::HostSettings;

use super::chores::Chores;
use super::{folders, inspection};

/// Its paths are stems, as [`folders`] takes them.
pub struct Scratch {
    prefix: String,
    pub usual: PathBuf,
    pub shared_memory: PathBuf,
    /// Those that a check has found to be on a local file system.
    local: Arc<Mutex<HashSet<PathBuf>>>,
}

impl Scratch {
    pub fn new(prefix: &str) -> Self {
        Self {
            prefix: prefix.into(),
            usual: inspection::usual_scratch().join(prefix),
            shared_memory: Path::new(folders::SHARED_MEMORY).join(prefix),
            local: Arc::default(),
        }
    }

    pub fn stem(&self, settings: &HostSettings) -> PathBuf {
        settings
            .scratch
            .as_ref()
            .map_or_else(|| self.usual.clone(), |scratch| scratch.as_path().join(&self.prefix))
    }

    /// The stem, and whether it is local.
    pub fn place(&self, settings: &HostSettings) -> (PathBuf, bool) {
        let stem = self.stem(settings);
        let is_local = self.local.lock().unwrap_or_else(PoisonError::into_inner).contains(&stem);
        (stem, is_local)
    }

    pub fn check(&self, settings: Arc<HostSettings>, chores: &Chores) {
        let (stem, local) = (self.stem(&settings), self.local.clone());
        chores.run(move || {
            let result = inspection::check(&settings, &stem);
            if stem.parent().is_some_and(inspection::is_local) {
                local.lock().unwrap_or_else(PoisonError::into_inner).insert(stem);
            }
            [Event::Checked(settings, result)]
        });
    }
}
