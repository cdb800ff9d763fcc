//! Programs that report load values in Grid Engine's protocol, as `sge_execd(8)` describes it.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, WrapFuture};
use fairing_actors::extension::{Agent, Extension};
use fairing_messages::HostName;
use fairing_messages::host::{CLUSTER_WIDE, Load, MAX_LOAD_VALUES, SILENT_SENSORS};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tracing::warn;

use super::program::{Program, check_path};
use crate::hardware::{is_same_host, machine_name};

const ANSWER_WITHIN: Duration = Duration::from_secs(60);
const MAX_LINES: usize = 16 * MAX_LOAD_VALUES;
const MAX_WARNINGS: usize = 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    programs: Vec<PathBuf>,
}

pub struct LoadSensors {
    agent: Agent<Self>,
    /// Each is absent while it is being asked, and has its last answer beside it, unless it failed to give one.
    sensors: Vec<(Option<Sensor>, Option<Load>)>,
}

impl Actor for LoadSensors {
    type Context = Context<Self>;

    /// Until they have answered, nobody knows whether the host is above a threshold.
    fn started(&mut self, _: &mut Context<Self>) {
        self.report();
    }
}

impl LoadSensors {
    fn report(&self) {
        let answers = self.sensors.iter().filter_map(|(_, answer)| answer.clone());
        let silent = self.sensors.iter().filter(|(_, answer)| answer.is_none()).count();
        self.agent
            .report(answers.flatten().chain((silent > 0).then(|| (SILENT_SENSORS.into(), silent as f64))));
    }
}

impl Extension for LoadSensors {
    const NAME: &'static str = "load_sensors";
    type Config = Config;
    type Message = ();

    fn check(config: &Config) -> Result<(), String> {
        config.programs.iter().try_for_each(|path| check_path(path))
    }

    fn new(config: Config, agent: Agent<Self>) -> Self {
        let sensor =
            |path| Sensor { path, host: agent.host().clone(), program: None, warned: HashSet::new() };
        Self { sensors: config.programs.into_iter().map(|path| (Some(sensor(path)), None)).collect(), agent }
    }

    fn sense(&mut self, ctx: &mut Context<Self>) {
        for at in 0..self.sensors.len() {
            let Some(sensor) = self.sensors[at].0.take() else { continue };
            ctx.spawn(sensor.read().into_actor(self).map(move |(sensor, load), all, _| {
                all.sensors[at] = (Some(sensor), load);
                all.report();
            }));
        }
    }
}

struct Sensor {
    path: PathBuf,
    host: HostName,
    program: Option<Program>,
    warned: HashSet<String>,
}

impl Sensor {
    /// A program that fails has no values, and is started anew the next time.
    async fn read(mut self) -> (Self, Option<Load>) {
        let answer = tokio::time::timeout(ANSWER_WITHIN, self.ask()).await.map_err(io::Error::from).flatten();
        let load = answer.map_err(|error| self.warn_once(error.to_string())).ok();
        (self, load)
    }

    async fn ask(&mut self) -> io::Result<Load> {
        let mut program = match self.program.take() {
            Some(program) => program,
            None => Program::start(self.path.clone(), &self.host).await?,
        };
        program.child.stdin.as_mut().expect("it is piped").write_all(b"\n").await?;
        let mut load = Load::new();
        for _ in 0..MAX_LINES {
            let line =
                program.output.line().await?.ok_or(io::Error::other("it ended in the middle of a report"))?;
            match line.to_lowercase().as_str() {
                "" => {}
                "begin" | "start" => load.clear(),
                "end" => {
                    self.program = Some(program);
                    return Ok(load);
                }
                _ => match parse(&line, |host| self.is_mine(host)) {
                    Ok(value) => load.extend([value]),
                    Err(why) => self.warn_once(format!("{line:?} {why}")),
                },
            }
        }
        Err(io::Error::other(format!("it printed {MAX_LINES} lines without `end`")))
    }

    /// Sensors print what `hostname` says, with or without a domain.
    fn is_mine(&self, host: &str) -> bool {
        is_same_host(host, self.host.as_str()) || is_same_host(host, &machine_name())
    }

    fn warn_once(&mut self, trouble: String) {
        if self.warned.len() < MAX_WARNINGS && self.warned.insert(trouble.clone()) {
            warn!(sensor = ?self.path, "a load sensor is of no use: {trouble}");
        }
    }
}

fn parse(line: &str, is_mine: impl Fn(&str) -> bool) -> Result<(String, f64), &'static str> {
    let [host, name, value] = line.splitn(3, ':').map(str::trim).collect::<Vec<_>>()[..] else {
        return Err("is not HOST:NAME:VALUE");
    };
    let name = match host {
        _ if host.eq_ignore_ascii_case("global") => format!("{CLUSTER_WIDE}{name}"),
        _ if is_mine(host) => name.into(),
        _ => return Err("is about another host"),
    };
    Ok((name, number(value).ok_or("has no number, size, time or truth value")?))
}

/// In bytes or seconds. A capital unit is a power of 1024, and a small one of 1000.
fn number(text: &str) -> Option<f64> {
    if let Ok(truth) = text.to_lowercase().parse::<bool>() {
        return Some(truth.into());
    }
    if let Some((digits, unit)) = text.split_at_checked(text.len().saturating_sub(1))
        && let Some(power) = ["k", "m", "g", "t"].iter().position(|known| unit.eq_ignore_ascii_case(known))
    {
        let base: f64 = if unit == unit.to_uppercase() { 1024.0 } else { 1000.0 };
        return Some(digits.parse::<f64>().ok()? * base.powi(power as i32 + 1));
    }
    text.split(':').try_fold(0.0, |sum, part| Some(sum * 60.0 + part.parse::<f64>().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_have_grid_engines_units() {
        for (text, value) in
            [("3", 3.0), ("-1.5e2", -150.0), ("2k", 2e3), ("1.5M", 1_572_864.0), ("TRUE", 1.0)]
        {
            assert_eq!(number(text), Some(value), "{text}");
        }
        assert_eq!(number("1:02:03"), Some(3723.0));
        assert_eq!(["", "k", "é", "lx-amd64", "1:"].map(number), [None; 5]);
    }

    #[test]
    fn a_value_belongs_to_this_host_or_to_the_cluster() {
        let parse = |line| parse(line, |host| host == "n1");
        assert_eq!(parse("n1 : users : 2"), Ok(("users".into(), 2.0)));
        assert_eq!(parse("global:licences:7"), Ok(("cluster.licences".into(), 7.0)));
        assert_eq!(parse("n2:users:2"), Err("is about another host"));
        assert_eq!(parse("users:2"), Err("is not HOST:NAME:VALUE"));
    }
}
