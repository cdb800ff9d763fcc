//! Runs the site's health check now and then, and drains the host while that fails.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, WrapFuture};
use fairing_actors::extension::{Agent, Extension};
use fairing_messages::HostName;
use serde::Deserialize;

use super::program::{Program, check_path};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    program: PathBuf,
    #[serde(default, with = "humantime_serde")]
    every: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    timeout: Option<Duration>,
}

pub struct Health {
    config: Config,
    agent: Agent<Self>,
}

impl Extension for Health {
    const NAME: &'static str = "health";
    type Config = Config;
    type Message = ();

    fn check(Config { program, every, timeout }: &Config) -> Result<(), String> {
        let usable = Duration::from_secs(1)..=24 * 60 * MINUTE;
        if !every.iter().chain(timeout).all(|time| usable.contains(time)) {
            return Err("every and timeout must be between a second and a day".into());
        }
        check_path(program)
    }

    fn new(config: Config, agent: Agent<Self>) -> Self {
        agent.drain("the first check is under way");
        Self { config, agent }
    }
}

impl Actor for Health {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(watch(self.config.clone(), self.agent.clone()).into_actor(self));
    }
}

async fn watch(Config { program, every, timeout }: Config, agent: Agent<Health>) {
    let (name, timeout) = (program.display(), timeout.unwrap_or(MINUTE));
    loop {
        match tokio::time::timeout(timeout, complaint(program.clone(), agent.host())).await {
            Ok(Ok(None)) => agent.resume(),
            Ok(Ok(Some(complaint))) => agent.drain(complaint),
            Ok(Err(error)) => agent.drain(format!("cannot run {name}: {error}")),
            Err(_) => agent.drain(format!("{name} took more than {} s", timeout.as_secs())),
        }
        tokio::time::sleep(every.unwrap_or(MINUTE)).await;
    }
}

/// If the program fails: the last line that it printed, or else its status.
async fn complaint(path: PathBuf, host: &HostName) -> io::Result<Option<String>> {
    let Program { mut child, mut output, group } = Program::start(path, host).await?;
    let last_line = tokio::spawn(async move {
        let mut last = None;
        while let Ok(Some(line)) = output.line().await {
            last = Some(line).filter(|line| !line.is_empty()).or(last);
        }
        last
    });
    let status = child.wait().await?;
    // Whatever it leaves behind could hold its output open. A daemon that it has restarted still may.
    drop(group);
    if status.success() {
        return Ok(None);
    }
    Ok(Some(last_line.await?.unwrap_or(status.to_string())))
}
