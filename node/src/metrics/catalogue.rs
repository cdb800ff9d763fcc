//! Every series, with its help text and its buckets.

use anyhow::Result;
use fairing_actors::collective::Dropped;
use fairing_actors::host::Refused;
use fairing_actors::store::timestamp;
use fairing_messages::fence::FenceError;
use fairing_messages::job::State;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use strum::VariantNames;

const BRIEF: &[f64] = &[1e-5, 1e-4, 2.5e-4, 1e-3, 2.5e-3, 0.01, 0.025, 0.1, 0.25, 1.0, 10.0, 60.0, 300.0];
const LONG: &[f64] = &[0.01, 0.1, 1.0, 10.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0, 604_800.0];
const DEPTHS: &[f64] = &[1.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0, 16_384.0];

const COUNTERS: &[(&str, &str)] = &[
    ("fairing_jobs_submitted_total", "Jobs accepted."),
    ("fairing_tasks_started_total", "Attempts started."),
    ("fairing_tasks_ended_total", "Tasks ended, by final state."),
    ("fairing_reports_total", "Report lists from hosts, by outcome."),
    ("fairing_fences_total", "Fences delivered on this host, by algorithm."),
    ("fairing_fence_resets_total", "Fences that timed out or failed, by reason."),
    ("fairing_fence_frames_sent_total", "Fence frames sent to other hosts."),
    ("fairing_fence_frames_dropped_total", "Fence frames dropped, by reason."),
    ("fairing_endpoint_sent_bytes_total", "Bytes sent, by kind of link."),
    ("fairing_endpoint_received_bytes_total", "Bytes received, by kind of link."),
    ("fairing_endpoint_unknown_handler_total", "Messages dropped because no handler has their id."),
    ("fairing_connections_refused_total", "Connections to the cluster port that did not become a link."),
    ("fairing_actor_panics_total", "Panics, by type of actor."),
    ("fairing_actor_restarts_total", "Extensions started again after a panic or a stop."),
    ("fairing_actor_dropped_messages_total", "Events and messages for which an extension had no room."),
];
const GAUGES: &[(&str, &str)] = &[
    ("fairing_start_time_seconds", "When this agent started, since the Unix epoch."),
    ("fairing_actors", "Live actors, by type."),
    ("fairing_jobs_live", "Jobs that have not ended."),
    ("fairing_store_healthy", "1 while the store takes new work, and 0 while it is full or damaged."),
    ("fairing_steps", "Steps with a server on this host."),
    ("fairing_fence_contexts", "Fences in flight on this host."),
    ("fairing_fence_unexpected_frames", "Frames that wait for their step to start here."),
    ("fairing_endpoints", "Open links."),
    ("fairing_pool_loans", "Buffers on loan."),
    ("fairing_pool_loaned_bytes", "The size of the buffers on loan."),
];
const HISTOGRAMS: &[(&str, &[f64], &str)] = &[
    ("fairing_task_wait_seconds", LONG, "From a job's submission to the first start of each of its tasks."),
    ("fairing_fence_duration_seconds", BRIEF, "From the first local rank's arrival to the result."),
    ("fairing_store_commit_duration_seconds", BRIEF, "One transaction, with its sync."),
    ("fairing_actor_turn_duration_seconds", BRIEF, "An actor's handling of what was waiting for it."),
    ("fairing_actor_mailbox_depth", DEPTHS, "Messages that were waiting when an actor's turn came."),
];

/// Must come before any actor starts, since actors keep their metric handles.
pub fn install() -> Result<PrometheusHandle> {
    let mut builder = PrometheusBuilder::new().set_buckets(BRIEF)?;
    for &(name, buckets, _) in HISTOGRAMS {
        builder = builder.set_buckets_for_metric(Matcher::Full(name.into()), buckets)?;
    }
    let handle = builder.install_recorder()?;
    COUNTERS.iter().for_each(|&(name, help)| describe_counter!(name, help));
    GAUGES.iter().for_each(|&(name, help)| describe_gauge!(name, help));
    HISTOGRAMS.iter().for_each(|&(name, _, help)| describe_histogram!(name, help));
    start_at_zero();
    gauge!("fairing_start_time_seconds").set(timestamp().0 as f64 / 1e3);
    Ok(handle)
}

/// Prometheus sees no increase in a counter that first appears with 1, and so would miss a rare event.
fn start_at_zero() {
    use State::*;
    let endings = [Completed, Failed, Cancelled, Timeout, OutOfMemory, Lost].map(State::name);
    for (name, label, values) in [
        ("fairing_tasks_ended_total", "state", &endings[..]),
        ("fairing_reports_total", "outcome", Refused::VARIANTS),
        ("fairing_fence_resets_total", "reason", FenceError::VARIANTS),
        ("fairing_fence_frames_dropped_total", "reason", Dropped::VARIANTS),
    ] {
        values.iter().for_each(|&value| counter!(name, label => value).increment(0));
    }
    for name in
        ["fairing_jobs_submitted_total", "fairing_tasks_started_total", "fairing_connections_refused_total"]
    {
        counter!(name).increment(0);
    }
    gauge!("fairing_steps").set(0);
    gauge!("fairing_fence_unexpected_frames").set(0);
}
