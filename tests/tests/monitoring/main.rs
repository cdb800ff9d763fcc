//! Metrics, Prometheus, logs and the built-in extensions.

mod extensions;
mod pages;
mod prometheus;
