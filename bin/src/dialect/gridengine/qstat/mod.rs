//! `qstat`: which jobs and queues it shows.

mod details;
mod extras;
mod summary;
mod text;
mod xml;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result, bail, ensure};
use fairing_messages::job::Seat;
use fairing_messages::request::{Filter, Obstacle, Scope};

use self::extras::Extras;
use super::arguments::Parsed;
use super::complexes::{self, ByHost, Complex};
use super::jobs::{self, Line};
use super::site::{self, Instance};
use super::tables::QSTAT;
use super::values::any_matches;
use super::{directives, notes, selection, user};
use crate::commands::connect;
use crate::wording;

/// What is to be shown.
struct View<'a> {
    lines: Vec<Line<'a>>,
    /// With `-f`, running jobs are listed under these.
    instances: Option<Vec<Instance<'a>>>,
    complexes: ByHost,
    shows_requests: bool,
    shows_roles: bool,
    /// With `-t`, the table has titles for a job's steps too.
    shows_steps: bool,
    /// Queues in these states say why.
    explained: String,
    extras: Extras,
}

/// An option on the command line replaces the same one from the files of defaults.
fn parse(arguments: Vec<OsString>) -> Result<Parsed> {
    let mut parsed = QSTAT.parse(arguments)?;
    for path in Vec::from_iter(directives::default_files("sge_qstat")).into_iter().rev() {
        let text = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut defaults = Vec::new();
        for (number, options) in directives::of_file(&QSTAT, &text) {
            defaults.extend(options.with_context(|| format!("{}, line {number}", path.display()))?);
        }
        defaults.retain(|given| !parsed.has(given.name));
        parsed.options.extend(defaults);
    }
    Ok(parsed)
}

pub fn main(arguments: Vec<OsString>) -> Result<u8> {
    let parsed = parse(arguments)?;
    let (grouping, queues, is_xml) = (parsed.list("-g").concat(), parsed.list("-q"), parsed.has("-xml"));
    ensure!(grouping.chars().all(|letter| "cdt".contains(letter)), "-g takes c, d or t");
    let states = parsed.last("-s").map(|given| parse_states(&given.text())).transpose()?;
    let (mut client, mut out) = (connect()?, BufWriter::with_capacity(1 << 16, io::stdout().lock()));
    if parsed.has("-j") {
        let status = details::show(&mut client, &mut out, &parsed.list("-j"), is_xml)?;
        return Ok(out.flush().map(|()| status)?);
    }

    let is_full = parsed.has("-f") || parsed.has("-F") || parsed.has("-explain");
    let (queue_states, picks_queues) = (site::states(&parsed)?, !queues.is_empty() || parsed.has("-qs"));
    let needs_hosts = is_full || grouping.contains('c') || picks_queues;
    let cluster = needs_hosts.then(|| client.cluster()).transpose()?;
    let mut instances = cluster.as_ref().map(site::instances).unwrap_or_default();
    instances.retain(|instance| instance.is_among(&queues));
    ensure!(queues.is_empty() || !instances.is_empty(), "no queues remaining after -q queue selection");
    instances.retain(|instance| instance.is_in(&queue_states));
    if grouping.contains('c') {
        summary::show(&mut out, &instances, is_xml)?;
        return Ok(out.flush().map(|()| 0)?);
    }

    let mut users: Vec<String> = parsed.list("-u");
    users.iter_mut().filter(|name| *name == "$user").for_each(|name| *name = user());
    if users.is_empty() {
        users.push(user());
    }
    let page = selection::search(&mut client, Scope::Queue, Filter { users, ..Filter::default() }, false)?;
    let (mut lines, environments) = (jobs::lines(&page, grouping.contains('d')), parsed.list("-pe"));
    let picked: BTreeSet<_> =
        instances.iter().map(|one| (site::queue_name(one.queue), &one.host.name)).collect();
    lines.retain(|line| {
        let spec = &line.record().spec;
        let is_picked = || match line.seats() {
            [] => queues.is_empty() || queues.iter().any(|queue| site::is_named(queue, &spec.queue)),
            seats => seats.iter().any(|seat| picked.contains(&(site::queue_name(&spec.queue), &seat.host))),
        };
        states.iter().all(|states| states.iter().any(|has| has(line)))
            && (!picks_queues || is_picked())
            && (environments.is_empty()
                || notes::parallel_environment(spec).is_some_and(|name| any_matches(&environments, name)))
    });
    let complexes = cluster.as_ref().filter(|_| parsed.has("-F"));
    let complexes = complexes.map(|cluster| complexes::read(&mut client, cluster, &parsed.list("-F")));
    let mut view = View {
        lines,
        instances: None,
        complexes: complexes.transpose()?.unwrap_or_default(),
        shows_requests: parsed.has("-r"),
        shows_roles: grouping.contains('t') || parsed.has("-t"),
        shows_steps: parsed.has("-t"),
        explained: parsed.list("-explain").concat(),
        extras: Extras { usage: parsed.has("-ext"), priorities: parsed.has("-pri") },
    };
    if is_full {
        instances.retain(|instance| !parsed.has("-ne") || view.on(instance).next().is_some());
        view.instances = Some(instances);
    }
    if is_xml { xml::write(&mut out, &view) } else { text::write(&mut out, &view) }?;
    Ok(out.flush().map(|()| 0)?)
}

type Test = fn(&Line<'_>) -> bool;

fn parse_states(mut letters: &str) -> Result<Vec<Test>> {
    let known: [(&str, Test); 11] = [
        ("hu", |line| line.is_held()),
        ("hj", |line| line.awaits_job()),
        ("hd", |line| line.awaits_job() && !line.tasks.is_empty()),
        ("ha", |line| line.task.is_none() && matches!(line.listing.obstacle, Some(Obstacle::Begin(_)))),
        // Operators and the system have no holds of their own.
        ("ho", |_| false),
        ("hs", |_| false),
        ("h", |line| line.state() == "hqw"),
        ("p", |line| line.task.is_none()),
        ("r", |line| line.task.is_some() && line.state() != "s"),
        ("s", |line| line.state() == "s"),
        ("a", |_| true),
    ];
    let mut tests = Vec::new();
    while !letters.is_empty() {
        let Some((code, test)) = known.iter().find(|(code, _)| letters.starts_with(code)) else {
            bail!("-s takes p, r, s, h, hu, hj, hd, ha or a, not \"{letters}\"; `qacct` shows ended jobs");
        };
        tests.push(*test);
        letters = &letters[code.len()..];
    }
    Ok(tests)
}

impl<'a> View<'a> {
    fn running(&self) -> &[Line<'a>] {
        &self.lines[..self.lines.partition_point(|line| line.task.is_some())]
    }

    fn waiting(&self) -> &[Line<'a>] {
        &self.lines[self.running().len()..]
    }

    fn complexes_of(&self, instance: &Instance<'_>) -> &[Complex] {
        self.complexes.get(&instance.host.name).map_or(&[], Vec::as_slice)
    }

    fn explain(&self, instance: &Instance<'_>) -> Option<String> {
        let is_asked = instance.states().contains(|state| self.explained.contains(state));
        wording::host_note(instance.host).filter(|_| is_asked)
    }

    fn on(&self, instance: &Instance<'_>) -> impl Iterator<Item = (&Line<'a>, &'a Seat)> {
        let queue = site::queue_name(instance.queue);
        let lines =
            self.running().iter().filter(move |line| site::queue_name(&line.record().spec.queue) == queue);
        lines.filter_map(|line| {
            Some((line, line.seats().iter().find(|seat| seat.host == instance.host.name)?))
        })
    }
}

/// The jobs that it was told to wait for.
fn predecessors(spec: &fairing_messages::job::JobSpec) -> Vec<String> {
    spec.after.iter().map(|dependency| dependency.on.job.to_string()).collect()
}
