//! The extensions that every agent has. They use nothing that a user's could not.

mod health;
mod load_sensors;
mod program;
mod sensors;

use fairing_actors::extension::Kind;

pub fn built_in() -> Vec<Kind> {
    vec![
        Kind::of::<sensors::Sensors>(),
        Kind::of::<health::Health>(),
        Kind::of::<load_sensors::LoadSensors>(),
    ]
}
