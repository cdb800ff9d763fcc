//! An agent's log, on standard error.

use std::backtrace::{Backtrace, BacktraceStatus};

use clap::ValueEnum;
use tracing_subscriber::filter::{LevelFilter, ParseError, Targets};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object on each line
    Json,
}

pub fn start(format: LogFormat) {
    let wanted = wanted_targets();
    let filter = wanted.as_ref().and_then(|parsed| parsed.as_ref().ok()).cloned();
    let filter = filter.unwrap_or(Targets::new().with_default(LevelFilter::INFO));
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let filtered = tracing_subscriber::registry().with(filter);
    match format {
        LogFormat::Text => filtered.with(log.with_target(false)).init(),
        LogFormat::Json => filtered.with(log.json().flatten_event(true).with_span_list(false)).init(),
    }
    if let Some(Err(error)) = wanted {
        tracing::warn!("RUST_LOG is ignored: {error}");
    }
    std::panic::set_hook(Box::new(|panic| {
        let backtrace =
            Some(Backtrace::capture()).filter(|trace| trace.status() == BacktraceStatus::Captured);
        let at = panic.location().map(ToString::to_string);
        tracing::error!(
            at,
            cause = panic.payload_as_str(),
            backtrace = backtrace.map(|trace| trace.to_string()),
            "panic"
        );
    }));
}

/// Not an `EnvFilter`, whose Unicode tables the loader would relocate for every command.
fn wanted_targets() -> Option<Result<Targets, ParseError>> {
    let text = std::env::var("RUST_LOG").ok()?;
    let directives = Vec::from_iter(text.split(',').map(str::trim).filter(|part| !part.is_empty()));
    (!directives.is_empty()).then(|| directives.join(",").parse())
}
