//! The resources of `-l` that the kernel enforces on each process.

use anyhow::{Context, Result};
use fairing_messages::job::{Bounds, ProcessLimit, ProcessLimits};

use super::values::{is_infinity, parse_amount, parse_span};

/// The hard name, and the soft one.
pub const NAMES: [([&str; 2], ProcessLimit); 4] = [
    (["h_core", "s_core"], ProcessLimit::Core),
    (["h_cpu", "s_cpu"], ProcessLimit::Cpu),
    (["h_fsize", "s_fsize"], ProcessLimit::FileSize),
    (["h_stack", "s_stack"], ProcessLimit::Stack),
];

pub fn is_limit(name: &str) -> bool {
    NAMES.iter().any(|(names, _)| names.contains(&name))
}

/// CPU time and stack are for each slot, and a process may have `slots` of them.
pub fn read(resources: &[(String, String)], slots: u32) -> Result<ProcessLimits> {
    let mut limits = ProcessLimits::new();
    for (names, limit) in NAMES {
        let bound = |(name, value): &(String, String)| {
            let amount = match limit {
                _ if is_infinity(value) => Some(u64::MAX),
                ProcessLimit::Cpu => parse_span(value).map(|span| span.as_secs()),
                _ => parse_amount(value),
            };
            let kind = if limit == ProcessLimit::Cpu { "time" } else { "memory" };
            let factor = if matches!(limit, ProcessLimit::Cpu | ProcessLimit::Stack) { slots } else { 1 };
            (amount.map(|amount| amount.saturating_mul(factor.into())))
                .with_context(|| format!("attribute \"{name}\" is not a {kind} value"))
        };
        let [hard, soft] =
            names.map(|name| resources.iter().find(|(given, _)| given == name).map(bound).transpose());
        let (hard, soft) = (hard?, soft?);
        limits.extend(soft.or(hard).map(|soft| (limit, Bounds { soft, hard: hard.unwrap_or(u64::MAX) })));
    }
    Ok(limits)
}
