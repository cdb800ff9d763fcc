//! The series that name a host, a user or a load value. Each scrape makes them anew, so that none
//! outlives what it names.

use fairing_actors::job::Survey;
use fairing_actors::schedule::Portions;
use fairing_actors::store::timestamp;
use fairing_messages::host::{HostState, HostView, Load};
use metrics::{Label, describe_gauge, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;

pub fn render(load: &Load, cluster: Option<(&Survey, &[HostView])>) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        let values = load.iter().map(|(name, &value)| (name, value));
        family("fairing_load", "This host's load values, in their own units.", "name", values);
        if let Some((survey, views)) = cluster {
            queue(survey);
            shares(survey);
            hosts(views);
        }
    });
    recorder.handle().render()
}

fn family<V: ToString>(
    name: &'static str,
    help: &'static str,
    label: &'static str,
    series: impl IntoIterator<Item = (V, f64)>,
) {
    describe_gauge!(name, help);
    for (of, value) in series {
        gauge!(name, vec![Label::new(label, of.to_string())]).set(value);
    }
}

fn queue(&Survey { pending, blocked, held, running, suspended, oldest, ref occupancy, .. }: &Survey) {
    let tasks = [
        ("pending", pending),
        ("blocked", blocked),
        ("held", held),
        ("running", running),
        ("suspended", suspended),
    ];
    family("fairing_tasks", "Tasks that have not ended.", "state", tasks.map(|(state, n)| (state, n as f64)));
    describe_gauge!("fairing_oldest_pending_job_age_seconds", "Since its submission, or 0 if there is none.");
    gauge!("fairing_oldest_pending_job_age_seconds")
        .set(oldest.map_or(0.0, |at| timestamp().0.saturating_sub(at.0) as f64 / 1e3));
    for (name, help, &Portions { used, free, unavailable }) in [
        ("fairing_slots", "The cluster's slots.", &occupancy.slots),
        ("fairing_memory_bytes", "The memory that jobs can reserve.", &occupancy.memory),
        ("fairing_gpus", "The cluster's GPUs.", &occupancy.gpus),
    ] {
        family(
            name,
            help,
            "state",
            [("used", used as f64), ("free", free as f64), ("unavailable", unavailable as f64)],
        );
    }
}

fn shares(survey: &Survey) {
    let rows = || survey.shares.iter().filter(|row| row.depth > 0);
    let help = "A share-tree node's due among the nodes that have jobs.";
    family("fairing_share_target_ratio", help, "node", rows().map(|row| (&row.path, row.long_target)));
    let help = "A share-tree node's part of all decayed usage.";
    family("fairing_share_actual_ratio", help, "node", rows().map(|row| (&row.path, row.actual_share)));
    let help = "A share-tree node's running tasks.";
    family("fairing_share_running_tasks", help, "node", rows().map(|row| (&row.path, row.running as f64)));
    let help = "A share-tree node's jobs that wait for their turn.";
    family("fairing_share_pending_jobs", help, "node", rows().map(|row| (&row.path, row.pending as f64)));
}

fn hosts(views: &[HostView]) {
    let count =
        |state: HostState| (state.name(), views.iter().filter(|view| view.state == state).count() as f64);
    let states = [HostState::Up, HostState::Draining, HostState::Unknown];
    family("fairing_hosts", "The cluster's hosts.", "state", states.map(count));
    describe_gauge!("fairing_host_state", "1 for the state that each host is in.");
    for view in views {
        gauge!("fairing_host_state", "host" => view.name.to_string(), "state" => view.state.name()).set(1);
    }
}
