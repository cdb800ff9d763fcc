//! `qstat -xml`.

use std::io::{self, Write};

use fairing_messages::job::Seat;

use super::{View, extras, predecessors};
use crate::dialect::gridengine::jobs::Line;
use crate::dialect::gridengine::site::{self, Instance};
use crate::dialect::gridengine::values::{XML_TIME, local_time};
use crate::dialect::gridengine::xml::{Xml, document};
use crate::dialect::gridengine::{notes, resources};

pub const SCHEMA: Option<&str> = Some("qstat/qstat");

pub fn write(out: &mut impl Write, view: &View<'_>) -> io::Result<()> {
    document(out, "job_info", SCHEMA, |xml| {
        xml.group("queue_info", &[], |xml| match &view.instances {
            Some(instances) => instances.iter().try_for_each(|instance| write_instance(xml, view, instance)),
            None => view.running().iter().try_for_each(|line| write_job(xml, view, line, None)),
        })?;
        xml.group("job_info", &[], |xml| {
            view.waiting().iter().try_for_each(|line| write_job(xml, view, line, None))
        })
    })
}

fn write_instance(xml: &mut Xml<'_>, view: &View<'_>, instance: &Instance<'_>) -> io::Result<()> {
    xml.group("Queue-List", &[], |xml| {
        xml.value("name", instance.name())?;
        xml.value("qtype", site::QUEUE_TYPE)?;
        xml.value("slots_used", instance.host.used_slots)?;
        xml.value("slots_resv", 0)?;
        xml.value("slots_total", instance.slots())?;
        site::load(instance.host, "load_5")
            .map_or(Ok(()), |load| xml.value("load_avg", format!("{load:.5}")))?;
        xml.value("arch", site::architecture())?;
        if !instance.states().is_empty() {
            xml.value("state", instance.states())?;
        }
        view.explain(instance).map_or(Ok(()), |reason| xml.value("message", reason))?;
        for one in view.complexes_of(instance) {
            xml.labelled("resource", &[("name", &one.name), ("type", one.kind)], &one.value)?;
        }
        view.on(instance).try_for_each(|(line, seat)| write_job(xml, view, line, Some(seat)))
    })
}

fn write_job(xml: &mut Xml<'_>, view: &View<'_>, line: &Line<'_>, seat: Option<&Seat>) -> io::Result<()> {
    if !view.shows_roles || line.task.is_none() {
        return write_entry(xml, view, line, seat.or(line.seats().first()), line.slots_on(seat), None);
    }
    for seat in seat.map_or(line.seats(), std::slice::from_ref) {
        line.roles(seat).try_for_each(|role| write_entry(xml, view, line, Some(seat), 1, Some(role)))?;
    }
    Ok(())
}

fn write_entry(
    xml: &mut Xml<'_>,
    view: &View<'_>,
    line: &Line<'_>,
    seat: Option<&Seat>,
    slots: u64,
    role: Option<&str>,
) -> io::Result<()> {
    let (state, time) = match line.task {
        Some(_) => ("running", "JAT_start_time"),
        None => ("pending", "JB_submission_time"),
    };
    xml.group("job_list", &[("state", state)], |xml| {
        let record = line.record();
        xml.value("JB_job_number", record.id)?;
        xml.value("JAT_prio", format_args!("{:.5}", line.priority()))?;
        if view.extras.usage || view.extras.priorities {
            xml.value("JAT_ntix", "0.00000")?;
        }
        if view.extras.priorities {
            xml.value("JB_nppri", format_args!("{:.5}", line.priority()))?;
            xml.value("JB_nurg", "0.00000")?;
            xml.value("JB_priority", record.spec.priority)?;
        }
        xml.value("JB_name", &record.spec.name)?;
        xml.value("JB_owner", &record.owner.name)?;
        if view.extras.usage {
            xml.value("JB_project", record.spec.project.as_deref().unwrap_or_default())?;
            xml.value("JB_department", "defaultdepartment")?;
        }
        xml.value("state", line.state())?;
        if view.extras.has_time() {
            xml.value(time, local_time(line.time(), XML_TIME))?;
        }
        if view.extras.usage {
            write_usage(xml, line)?;
        }
        if view.instances.is_none() {
            xml.value("queue_name", line.queue_on(seat))?;
        }
        role.map_or(Ok(()), |role| xml.value("master", role))?;
        xml.value("slots", slots)?;
        if !line.tasks.is_empty() {
            xml.value("tasks", &line.tasks)?;
        }
        if view.shows_requests { write_requests(xml, line) } else { Ok(()) }
    })
}

fn write_usage(xml: &mut Xml<'_>, line: &Line<'_>) -> io::Result<()> {
    let used =
        extras::usage(line).map(|(cpu, io)| [("cpu_usage", cpu), ("mem_usage", 0.0), ("io_usage", io)]);
    used.iter().flatten().try_for_each(|(name, value)| xml.value(name, format_args!("{value:.5}")))?;
    let tickets = ["tickets", "JB_override_tickets", "JB_jobshare", "otickets", "ftickets", "stickets"];
    tickets.iter().try_for_each(|name| xml.value(name, 0))?;
    xml.value("JAT_share", "0.00000")
}

fn write_requests(xml: &mut Xml<'_>, line: &Line<'_>) -> io::Result<()> {
    let spec = &line.record().spec;
    xml.value("full_job_name", &spec.name)?;
    if let Some(name) = notes::parallel_environment(spec).map(crate::wording::printable) {
        xml.labelled("requested_pe", &[("name", &name)], notes::slot_range(spec))?;
        if line.task.is_some() {
            xml.labelled("granted_pe", &[("name", &name)], notes::slots(spec))?;
        }
    }
    for (name, value) in resources::describe(spec) {
        xml.labelled("hard_request", &[("name", &name), ("resource_contribution", "0.000000")], value)?;
    }
    predecessors(spec).iter().try_for_each(|id| xml.value("predecessor_jobs_req", id))?;
    predecessors(spec)
        .iter()
        .filter(|_| line.awaits_job())
        .try_for_each(|id| xml.value("predecessor_jobs", id))?;
    xml.value("binding", "NONE")
}
