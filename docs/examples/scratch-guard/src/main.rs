//! Fairing, with a guard that drains its host while a scratch disk is nearly full.

use std::path::PathBuf;
use std::process::ExitCode;

use actix::{Actor, Context};
use fairing_bin::extension::{Agent, Event, Extension};
use fairing_bin::messages::{HostName, Size};
use serde::{Deserialize, Serialize};

/// `[extensions.scratch_guard]` in the manager's file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    folder: PathBuf,
    least_free: Size,
}

#[derive(Serialize, Deserialize)]
struct Alarm {
    free: u64,
}

struct ScratchGuard {
    config: Config,
    agent: Agent<Self>,
    has_raised_alarm: bool,
}

impl Actor for ScratchGuard {
    type Context = Context<Self>;
}

impl Extension for ScratchGuard {
    const NAME: &'static str = "scratch_guard";
    const HEARS_EVENTS: bool = true;
    type Config = Config;
    type Message = Alarm;

    fn new(config: Config, agent: Agent<Self>) -> Self {
        metrics::describe_counter!("scratch_guard_jobs_total", "Jobs after which the disk was checked.");
        metrics::describe_counter!("scratch_guard_alarms_total", "Alarms that the manager has heard.");
        Self { config, agent, has_raised_alarm: false }
    }

    fn sense(&mut self, _: &mut Context<Self>) {
        // If this panics, a new guard takes over.
        let disk = rustix::fs::statvfs(&self.config.folder).expect("the scratch folder is there");
        let free = disk.f_bavail * disk.f_frsize;
        self.agent.report([("guarded_free", free as f64)]);
        if free >= self.config.least_free.0 {
            self.agent.resume();
            self.has_raised_alarm = false;
        } else {
            self.agent.drain(format!("{} is nearly full", self.config.folder.display()));
            self.has_raised_alarm =
                self.has_raised_alarm || self.agent.tell(self.agent.manager(), &Alarm { free }).is_ok();
        }
    }

    /// A job may have left files behind, so this is a good time to look.
    fn on_event(&mut self, event: Event, ctx: &mut Context<Self>) {
        if let Event::Left(_) = event {
            metrics::counter!("scratch_guard_jobs_total").increment(1);
            self.sense(ctx);
        }
    }

    fn on_message(&mut self, host: HostName, Alarm { free }: Alarm, _: &mut Context<Self>) {
        metrics::counter!("scratch_guard_alarms_total").increment(1);
        tracing::warn!(%host, free, "scratch space is running out");
    }
}

fn main() -> ExitCode {
    fairing_bin::main(|node| node.extension::<ScratchGuard>())
}
