//! `qhost`.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use anyhow::{Result, ensure};
use fairing_messages::host::HostView;
use fairing_messages::job::Seat;
use fairing_messages::request::{Filter, Scope};

use super::complexes::{self, Complex};
use super::jobs::{self, Line};
use super::selection;
use super::site::{self, Instance};
use super::tables::QHOST;
use super::values::{any_matches, matches, scaled};
use super::xml::{Xml, document};
use crate::commands::connect;

/// Each one's title, its name in XML, and its width.
const COLUMNS: [(&str, &str, usize); 10] = [
    ("ARCH", "arch_string", 12),
    ("NCPU", "num_proc", 4),
    ("NSOC", "m_socket", 4),
    ("NCOR", "m_core", 4),
    ("NTHR", "m_thread", 4),
    ("LOAD", "load_avg", 5),
    ("MEMTOT", "mem_total", 7),
    ("MEMUSE", "mem_used", 7),
    ("SWAPTO", "swap_total", 7),
    ("SWAPUS", "swap_used", 7),
];
/// The columns that `-ncb` leaves out.
const TOPOLOGY: std::ops::Range<usize> = 2..5;

/// A host, or `global`, with what is listed under it.
struct Block<'a> {
    name: &'a str,
    values: [String; 10],
    complexes: Vec<&'a Complex>,
    instances: Vec<&'a Instance<'a>>,
    jobs: Vec<(&'a Line<'a>, &'a Seat)>,
}

pub fn main(arguments: Vec<OsString>) -> Result<u8> {
    let (parsed, mut client) = (QHOST.parse(arguments)?, connect()?);
    let (cluster, chosen) = (client.cluster()?, parsed.list("-h"));
    for pattern in &chosen {
        let exists = cluster.hosts.iter().any(|(host, _)| matches(pattern, host.name.as_str()));
        ensure!(exists, "can't resolve hostname \"{pattern}\"");
    }
    let filter = Filter { users: parsed.list("-u"), ..Filter::default() };
    let page = (parsed.has("-j") || parsed.has("-u"))
        .then(|| selection::search(&mut client, Scope::Queue, filter, false));
    let page = page.transpose()?.unwrap_or_default();
    let lines = jobs::lines(&page, false);
    let instances = if parsed.has("-q") { site::instances(&cluster) } else { Vec::new() };
    let complexes = parsed.has("-F").then(|| complexes::read(&mut client, &cluster, &parsed.list("-F")));
    let complexes = complexes.transpose()?.unwrap_or_default();

    let global = Block {
        name: "global",
        values: values(None),
        complexes: Vec::new(),
        instances: Vec::new(),
        jobs: Vec::new(),
    };
    let hosts = site::execution_hosts(&cluster)
        .filter(|host| chosen.is_empty() || any_matches(&chosen, host.name.as_str()));
    let mut blocks = [global].into_iter().chain(hosts.map(|host| {
        Block {
            name: host.name.as_str(),
            values: values(Some(host)),
            complexes: complexes
                .get(&host.name)
                .into_iter()
                .flatten()
                .filter(|one| one.kind != "qc")
                .collect(),
            instances: instances.iter().filter(|instance| instance.host.name == host.name).collect(),
            jobs: (lines.iter())
                .filter_map(|line| Some((line, line.seats().iter().find(|seat| seat.host == host.name)?)))
                .collect(),
        }
    }));
    let shown: Vec<usize> =
        (0..COLUMNS.len()).filter(|at| !parsed.has("-ncb") || !TOPOLOGY.contains(at)).collect();
    let mut out = BufWriter::new(io::stdout().lock());
    if parsed.has("-xml") {
        document(&mut out, "qhost", Some("qhost/qhost"), |xml| {
            blocks.try_for_each(|block| block.write_xml(xml, &shown))
        })?;
    } else {
        let header = row("HOSTNAME", &COLUMNS.map(|(title, ..)| title.into()), &shown);
        writeln!(out, "{header}\n{}", "-".repeat(header.len()))?;
        blocks.try_for_each(|block| block.write_text(&mut out, &shown, !parsed.list("-F").is_empty()))?;
    }
    Ok(out.flush().map(|()| 0)?)
}

/// Agents count processors, and not sockets or cores.
fn values(host: Option<&HostView>) -> [String; 10] {
    let load = |name| site::load(host?, name);
    let size = |bytes: Option<f64>| bytes.map(|bytes| scaled(bytes, 1));
    let processors = host.and_then(site::processors).map(|count| count.to_string());
    let values = [
        host.map(|_| site::architecture().into()),
        processors.clone(),
        None,
        None,
        processors,
        load("load_5").map(|load| format!("{load:.2}")),
        size(host.map(|host| site::capacity(host).memory as f64)),
        size(load("memory_used")),
        size(load("swap_used").zip(load("swap_free")).map(|(used, free)| used + free)),
        size(load("swap_used")),
    ];
    values.map(|value| value.unwrap_or("-".into()))
}

fn row(name: &str, values: &[String; 10], shown: &[usize]) -> String {
    let cell = |&at: &usize| match (at, COLUMNS[at].2) {
        (0, width) => format!(" {:width$}", values[at]),
        (_, width) => format!(" {:>width$}", values[at]),
    };
    format!("{name:23}{}", shown.iter().map(cell).collect::<String>())
}

impl Block<'_> {
    fn write_text(&self, out: &mut impl Write, shown: &[usize], has_caption: bool) -> io::Result<()> {
        writeln!(out, "{}", row(self.name, &self.values, shown))?;
        for (at, Complex { kind, name, value }) in self.complexes.iter().enumerate() {
            let caption = if at == 0 && has_caption { "    Host Resource(s):   " } else { "" };
            writeln!(out, "{caption}   {kind}:{name}={value}")?;
        }
        for instance in &self.instances {
            let (queue, occupancy) = (site::queue_name(instance.queue), instance.occupancy());
            writeln!(out, "   {queue:20} {:5} {occupancy:13} {}", site::QUEUE_TYPE, instance.states())?;
        }
        // Under its queue, a job needs neither a header nor that column.
        let is_bare = self.instances.is_empty();
        if is_bare && !self.jobs.is_empty() {
            writeln!(
                out,
                "   job-ID  prior   name       user         state submit/start at     queue      master ja-task-ID "
            )?;
            writeln!(out, "   {}", "-".repeat(94))?;
        }
        for &(line, seat) in &self.jobs {
            for (at, role) in line.roles(seat).enumerate() {
                let head = if at == 0 { line.head() } else { String::new() };
                let queue =
                    if is_bare { format!("{:10.10} ", line.queue_on(Some(seat))) } else { String::new() };
                writeln!(out, "   {head:65} {queue}{role:7}{}", line.tail())?;
            }
        }
        Ok(())
    }

    fn write_xml(&self, xml: &mut Xml<'_>, shown: &[usize]) -> io::Result<()> {
        xml.group("host", &[("name", self.name)], |xml| {
            shown.iter().try_for_each(|&at| {
                xml.labelled("hostvalue", &[("name", COLUMNS[at].1)], &self.values[at])
            })?;
            for Complex { kind, name, value } in &self.complexes {
                xml.labelled("resourcevalue", &[("name", name), ("dominance", kind)], value)?;
            }
            for instance in &self.instances {
                let values = [
                    ("qtype_string", site::QUEUE_TYPE.into()),
                    ("slots_used", instance.host.used_slots.to_string()),
                    ("slots", instance.slots().to_string()),
                    ("slots_resv", "0".into()),
                    ("state_string", instance.states().into()),
                ];
                write_group(xml, "queue", ("qname", site::queue_name(instance.queue)), values)?;
            }
            for &(line, seat) in &self.jobs {
                let record = line.record();
                let values = [
                    ("priority", format!("'{:.6}'", line.priority())),
                    ("qinstance_name", line.queue_on(Some(seat))),
                    ("job_name", record.spec.name.clone()),
                    ("job_owner", record.owner.name.clone()),
                    ("job_state", line.state().into()),
                    ("start_time", (line.time().0 / 1000).to_string()),
                    ("pe_master", line.roles(seat).next().unwrap_or_default().into()),
                ];
                let task = (!line.tasks.is_empty()).then(|| ("taskid", line.tasks.clone()));
                write_group(xml, "job", ("jobid", &record.id.to_string()), values.into_iter().chain(task))?;
            }
            Ok(())
        })
    }
}

/// Each value repeats the key of its group.
fn write_group(
    xml: &mut Xml<'_>,
    kind: &str,
    key: (&str, &str),
    values: impl IntoIterator<Item = (&'static str, String)>,
) -> io::Result<()> {
    xml.group(kind, &[("name", key.1)], |xml| {
        values.into_iter().try_for_each(|(name, value)| {
            xml.labelled(&format!("{kind}value"), &[key, ("name", name)], value)
        })
    })
}
