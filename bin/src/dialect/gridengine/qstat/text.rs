//! `qstat`'s tables.

use std::io::{self, Write};

use fairing_messages::job::Seat;

use super::{View, predecessors};
use crate::dialect::gridengine::jobs::Line;
use crate::dialect::gridengine::{notes, resources, site};

pub fn write(out: &mut impl Write, view: &View<'_>) -> io::Result<()> {
    let Some(instances) = &view.instances else {
        if !view.lines.is_empty() {
            let column = if view.shows_roles { "master" } else { "slots" };
            let steps =
                if view.shows_steps { "task-ID state cpu        mem     io      stat failed " } else { "" };
            let header = format!("{}{:30} {column} ja-task-ID {steps}", view.extras.titles(), "queue");
            let overhang = if view.extras.priorities && !view.extras.usage { 5 } else { 0 };
            writeln!(out, "{header}\n{}", "-".repeat(header.len() - 1 + overhang))?;
        }
        return view.lines.iter().try_for_each(|line| write_job(out, view, line, None));
    };
    let wider = if view.extras.usage { 108 } else { 0 };
    if !instances.is_empty() {
        writeln!(out, "queuename                      qtype resv/used/tot. load_avg arch          states")?;
    }
    for instance in instances {
        let load = site::load(instance.host, "load_5").map_or("-NA-".into(), |load| format!("{load:.2}"));
        let (name, occupancy, states) = (instance.name(), instance.occupancy(), instance.states());
        writeln!(out, "{}", "-".repeat(81 + wider))?;
        writeln!(
            out,
            "{name:30.30} {:5} {occupancy:14} {load:8} {:13} {states}",
            site::QUEUE_TYPE,
            site::architecture()
        )?;
        if let Some(reason) = view.explain(instance) {
            writeln!(out, "\t{}", crate::wording::printable(&reason))?;
        }
        for one in view.complexes_of(instance) {
            writeln!(out, "\t{}:{}={}", one.kind, one.name, one.value)?;
        }
        view.on(instance).try_for_each(|(line, seat)| write_job(out, view, line, Some(seat)))?;
    }
    if !view.waiting().is_empty() {
        writeln!(
            out,
            "\n{0}\n{1}\n{0}",
            "#".repeat(76 + wider + 2 * usize::from(view.extras.usage)),
            " - PENDING JOBS".repeat(5)
        )?;
    }
    view.waiting().iter().try_for_each(|line| write_job(out, view, line, None))
}

/// With a seat, only the job's part on that host.
fn write_job(out: &mut impl Write, view: &View<'_>, line: &Line<'_>, seat: Option<&Seat>) -> io::Result<()> {
    let queue = |seat| match view.instances {
        Some(_) => String::new(),
        None => format!("{:30.30} ", line.queue_on(seat)),
    };
    let (head, tail) = (view.extras.head(line), line.tail());
    if !view.shows_roles {
        writeln!(out, "{head} {}{:5} {tail}", queue(line.seats().first()), line.slots_on(seat))?;
    } else if line.task.is_none() {
        writeln!(out, "{head} {}{:7}{tail}", queue(None), "")?;
    }
    for seat in seat.map_or(line.seats(), std::slice::from_ref).iter().filter(|_| view.shows_roles) {
        for (at, role) in line.roles(seat).enumerate() {
            let (width, head) = (head.chars().count(), if at == 0 { &head } else { "" });
            writeln!(out, "{head:width$} {}{role:7}{tail}", queue(Some(seat)))?;
        }
    }
    if view.shows_requests { write_requests(out, line) } else { Ok(()) }
}

fn write_requests(out: &mut impl Write, line: &Line<'_>) -> io::Result<()> {
    let spec = &line.record().spec;
    let mut field = |name: &str, value: &str| writeln!(out, "       {name:17} {value}");
    field("Full jobname:", &spec.name)?;
    if line.task.is_some() {
        field("Master Queue:", &line.queue_on(line.seats().first()))?;
    }
    if let Some(name) = notes::parallel_environment(spec).map(crate::wording::printable) {
        field("Requested PE:", &format!("{name} {}", crate::wording::printable(&notes::slot_range(spec))))?;
        if line.task.is_some() {
            field("Granted PE:", &format!("{name} {}", notes::slots(spec)))?;
        }
    }
    let requests =
        resources::describe(spec).into_iter().map(|(name, value)| format!("{name}={value} (0.000000)"));
    field("Hard Resources:", &requests.collect::<Vec<_>>().join(&format!("\n{:25}", "")))?;
    field("Soft Resources:", "")?;
    if !spec.after.is_empty() {
        field("Predecessor Jobs (request):", &predecessors(spec).join(", "))?;
    }
    if line.awaits_job() {
        field("Predecessor Jobs:", &predecessors(spec).join(", "))?;
    }
    field("Binding:", "NONE")
}
