//! The extensions that every agent has. They use nothing that a user's could not.

mod health;
mod load_sensors;
mod program;
mod sensors;

use fairing_actors::extension::{Extension, Kind};

pub fn built_in() -> Vec<Kind> {
    vec![
        Kind::of::<sensors::Sensors>(),
        Kind::of::<health::Health>(),
        Kind::of::<load_sensors::LoadSensors>(),
    ]
}

/// Every load value that a host can report, unless a site's own sensor or extension may add others.
pub(crate) fn load_names(
    kinds: &[Kind],
    has_section: impl Fn(&str) -> bool,
) -> Option<&'static [&'static str]> {
    (kinds.len() == built_in().len() && !has_section(load_sensors::LoadSensors::NAME))
        .then_some(&sensors::NAMES)
}
