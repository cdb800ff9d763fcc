//! `/metrics`, in Prometheus's text format.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use metrics::{describe_counter, describe_gauge, describe_histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const SECONDS: [f64; 15] =
    [1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 10.0, 60.0, 300.0];
/// Samples pile up until they are put into buckets, whether or not anyone scrapes.
const UPKEEP_EVERY: Duration = Duration::from_secs(10);
const MAX_SCRAPES: usize = 64;
const SCRAPE_WITHIN: Duration = Duration::from_secs(10);

const COUNTERS: &[(&str, &str)] = &[
    ("fairing_jobs_submitted_total", "Jobs accepted."),
    ("fairing_tasks_started_total", "Attempts started."),
    (
        "fairing_tasks_ended_total",
        "Tasks ended, by final state. Tasks withdrawn with their whole job do not count.",
    ),
    ("fairing_reports_total", "Report lists from hosts, by outcome."),
    ("fairing_fences_total", "Fences delivered on this host, by algorithm."),
    ("fairing_fence_resets_total", "Fences that timed out or failed."),
    ("fairing_fence_frames_sent_total", "Fence frames sent to other hosts."),
    ("fairing_fence_frames_dropped_total", "Fence frames dropped, by reason."),
    ("fairing_endpoint_sent_bytes_total", "Bytes sent, by kind of link."),
    ("fairing_endpoint_received_bytes_total", "Bytes received, by kind of link."),
    ("fairing_endpoint_unknown_handler_total", "Messages dropped because no handler has their id."),
    ("fairing_connections_refused_total", "Connections to the cluster port that did not become a link."),
];
const GAUGES: &[(&str, &str)] = &[
    ("fairing_jobs_live", "Jobs that have not ended."),
    ("fairing_store_healthy", "1 while the store takes new work, and 0 while it is full or damaged."),
    ("fairing_steps", "Steps with a server on this host."),
    ("fairing_fence_contexts", "Fences in flight on this host."),
    ("fairing_fence_unexpected_frames", "Frames that wait for their step to start here."),
    ("fairing_endpoints", "Open links."),
    ("fairing_pool_loans", "Buffers on loan."),
    ("fairing_pool_loaned_bytes", "The size of the buffers on loan."),
];
const HISTOGRAMS: &[(&str, &str)] = &[
    ("fairing_fence_duration_seconds", "From the first local rank's arrival to the result."),
    ("fairing_store_commit_duration_seconds", "One transaction, with its sync."),
];

/// Must come before any actor starts, since actors keep their metric handles.
pub fn install() -> Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new().set_buckets(&SECONDS)?.install_recorder()?;
    COUNTERS.iter().for_each(|&(name, help)| describe_counter!(name, help));
    GAUGES.iter().for_each(|&(name, help)| describe_gauge!(name, help));
    HISTOGRAMS.iter().for_each(|&(name, help)| describe_histogram!(name, help));
    Ok(handle)
}

pub async fn serve(listener: TcpListener, handle: PrometheusHandle) {
    let (scrapes, mut upkeep) = (Arc::new(Semaphore::new(MAX_SCRAPES)), tokio::time::interval(UPKEEP_EVERY));
    loop {
        tokio::select! {
            _ = upkeep.tick() => handle.run_upkeep(),
            (stream, _) = crate::link::accepted(|| listener.accept()) => {
                let (handle, Ok(permit)) = (handle.clone(), scrapes.clone().try_acquire_owned()) else { continue };
                let service = service_fn(move |request| std::future::ready(Ok::<_, Infallible>(respond(&request, &handle))));
                let scrape = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
                actix::spawn(async move { (tokio::time::timeout(SCRAPE_WITHIN, scrape).await, permit) });
            }
        }
    }
}

fn respond<B>(request: &Request<B>, handle: &PrometheusHandle) -> Response<String> {
    let found = request.uri().path() == "/metrics";
    let mut response = Response::new(if found { handle.render() } else { "see /metrics\n".into() });
    *response.status_mut() = if found { StatusCode::OK } else { StatusCode::NOT_FOUND };
    response
        .headers_mut()
        .insert(CONTENT_TYPE, hyper::header::HeaderValue::from_static("text/plain; version=0.0.4"));
    response
}
