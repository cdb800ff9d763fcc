use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};

/// So much of each thing that a host has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Amount {
    pub slots: u64,
    pub memory: u64,
    pub gpus: u64,
    pub consumables: BTreeMap<String, u64>,
}

impl Amount {
    /// A pool of one consumable counts its units as slots.
    pub fn units(slots: u64) -> Self {
        Self { slots, ..Self::default() }
    }

    pub fn consumable(&self, name: &str) -> u64 {
        self.consumables.get(name).copied().unwrap_or(0)
    }

    pub fn less(mut self, other: &Self) -> Self {
        self -= other;
        self
    }

    pub fn is_nothing(&self) -> bool {
        [self.slots, self.memory, self.gpus].iter().chain(self.consumables.values()).all(|&some| some == 0)
    }
}

impl AddAssign<&Amount> for Amount {
    fn add_assign(&mut self, other: &Self) {
        self.slots += other.slots;
        self.memory = self.memory.saturating_add(other.memory);
        self.gpus += other.gpus;
        for (name, &more) in &other.consumables {
            let some = self.consumables.entry(name.clone()).or_default();
            *some = some.saturating_add(more);
        }
    }
}

/// Stops at zero, since a host may come back smaller than the jobs that it is running.
impl SubAssign<&Amount> for Amount {
    fn sub_assign(&mut self, other: &Self) {
        self.slots = self.slots.saturating_sub(other.slots);
        self.memory = self.memory.saturating_sub(other.memory);
        self.gpus = self.gpus.saturating_sub(other.gpus);
        self.consumables
            .iter_mut()
            .for_each(|(name, some)| *some = some.saturating_sub(other.consumable(name)));
    }
}
