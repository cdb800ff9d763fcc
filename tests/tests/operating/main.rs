//! What an administrator uses: `doctor`, `top`, the configuration file and the packages.

mod configuration;
mod doctor;
mod packages;
mod top;
