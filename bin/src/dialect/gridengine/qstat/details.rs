//! `qstat -j`: all that any user may know of a job.

use std::io::{self, Write};

use anyhow::Result;
use fairing_messages::OsText;
use fairing_messages::job::{JobRecord, TaskRecord};
use fairing_messages::request::{Listing, Obstacle};
use fairing_node::client::Client;

use super::predecessors;
use crate::dialect::gridengine::selection::{self, Mention};
use crate::dialect::gridengine::values::{GIGABYTE, LONG_TIME, clock, local_time, scaled};
use crate::dialect::gridengine::xml::{Xml, document};
use crate::dialect::gridengine::{Complaint, group_name, jobs, notes, resources, site};
use crate::wording;

/// Grid Engine's `JRUNNING`.
const RUNNING: u32 = 128;

/// Without a list, every job.
pub fn show(client: &mut Client, out: &mut impl Write, list: &[String], is_xml: bool) -> Result<u8> {
    let everyone = ["*".to_owned()];
    let mentions = Mention::parse_all(if list.is_empty() { &everyone } else { list })?;
    let page = selection::live(client, &mentions, &everyone)?;
    match (page.jobs.is_empty() && !list.is_empty(), is_xml) {
        (true, true) => document(out, "unknown_jobs", None, |xml| {
            list.iter().try_for_each(|job| xml.value("ST_name", job))
        })?,
        (true, false) => {
            return Err(Complaint {
                status: 1,
                lines: vec!["Following jobs do not exist: ".into(), list.join(", ")],
            }
            .into());
        }
        (false, true) => document(out, "detailed_job_info", Some("qstat/detailed_job_info"), |xml| {
            xml.group("djob_info", &[], |xml| {
                page.jobs
                    .iter()
                    .try_for_each(|listing| xml.group("element", &[], |xml| write_xml(xml, listing)))
            })
        })?,
        (false, false) => page.jobs.iter().try_for_each(|listing| write_text(out, listing))?,
    }
    Ok(0)
}

/// A job that is no array has the one task 1.
fn number(record: &JobRecord, task: &TaskRecord) -> u32 {
    if record.spec.array.is_some() { task.attempt.task.index } else { 1 }
}

/// With Grid Engine's variables for the native patterns.
fn path(pattern: &OsText) -> String {
    let fill_in =
        |part: &str| part.replace("%j", "$JOB_ID").replace("%a", "$TASK_ID").replace("%h", "$HOSTNAME");
    pattern.as_path().to_string_lossy().split("%%").map(fill_in).collect::<Vec<_>>().join("%")
}

fn write_text(out: &mut impl Write, listing: &Listing) -> io::Result<()> {
    let (record @ JobRecord { id, owner, spec, .. }, standing) = (&listing.record, &listing.standing);
    let (note, files) = (|key| notes::get(spec, key).map(String::from), spec.files.as_ref());
    let unless_empty = |text: String| (!text.is_empty()).then_some(text);
    let is_blocked = matches!(listing.obstacle, Some(Obstacle::Dependency(_)));
    let fields = [
        ("job_number:", Some(id.to_string())),
        ("submission_time:", Some(local_time(record.submitted, LONG_TIME).to_string())),
        ("owner:", Some(owner.name.clone())),
        ("uid:", Some(owner.uid.to_string())),
        ("group:", Some(group_name(owner.gid))),
        ("gid:", Some(owner.gid.to_string())),
        ("sge_o_workdir:", note(notes::ORIGIN)),
        ("sge_o_host:", Some(record.origin.to_string())),
        ("execution_time:", spec.begin.map(|at| local_time(at, LONG_TIME).to_string())),
        ("account:", Some(notes::account(spec).into())),
        ("cwd:", note(notes::DIRECTORY)),
        (
            "stderr_path_list:",
            files.and_then(|files| Some(format!("NONE:NONE:{}", path(files.stderr.as_ref()?)))),
        ),
        ("merge:", files.filter(|files| files.stderr.is_none()).map(|_| "y".into())),
        ("hard resource_list:", unless_empty(resources::as_list(&resources::describe(spec)))),
        ("notify:", Some(if note(notes::NOTIFY).is_some() { "TRUE" } else { "FALSE" }.into())),
        ("job_name:", Some(spec.name.clone())),
        ("stdout_path_list:", files.map(|files| format!("NONE:NONE:{}", path(&files.stdout)))),
        ("priority:", (spec.priority != 0).then(|| spec.priority.to_string())),
        ("hard_queue_list:", Some(site::queue_name(&spec.queue).into())),
        ("restart:", spec.rerun.then(|| "y".into())),
        ("script_file:", note(notes::SCRIPT)),
        (
            "parallel environment: ",
            notes::parallel_environment(spec)
                .map(|name| format!("{name} range: {}", notes::slot_range(spec))),
        ),
        ("jid_predecessor_list (req):", unless_empty(predecessors(spec).join(","))),
        ("jid_predecessor_list:", is_blocked.then(|| predecessors(spec).join(","))),
        ("project:", spec.project.clone()),
        ("job-array tasks:", notes::task_range(spec).map(|range| range.to_string())),
        (
            "maximum concurrency:",
            spec.array.as_ref().and_then(|array| array.limit).map(|limit| limit.to_string()),
        ),
    ];
    writeln!(out, "{}", "=".repeat(62))?;
    // A name that ends in a space is not padded.
    let mut field = |name: &str, value: &str| {
        writeln!(out, "{name:0$} {1}", if name.ends_with(' ') { 0 } else { 27 }, wording::printable(value))
    };
    fields.iter().try_for_each(|(name, value)| value.as_ref().map_or(Ok(()), |value| field(name, value)))?;
    for task in jobs::running(listing) {
        let used = task.usage();
        let (cpu, io) = (clock(used.cpu_micros / 1_000_000), (used.read + used.written) as f64 / GIGABYTE);
        let peak = if used.peak_memory == 0 { "N/A".into() } else { scaled(used.peak_memory as f64, 3) };
        let usage = format!("cpu={cpu}, mem=0.00000 GB s, io={io:.5} GB, vmem={peak}, maxvmem={peak}");
        field(&format!("usage {:9}:", number(record, task)), &usage)?;
    }
    if !standing.pending.is_empty() || !standing.requeued.is_empty() {
        field("scheduling info:", &wording::obstacle(listing.obstacle.as_ref(), &spec.resources))?;
    }
    Ok(())
}

fn write_xml(xml: &mut Xml<'_>, listing: &Listing) -> io::Result<()> {
    let record @ JobRecord { id, owner, spec, .. } = &listing.record;
    xml.value("JB_job_number", id)?;
    xml.value("JB_submission_time", record.submitted.0 / 1000)?;
    xml.value("JB_owner", &owner.name)?;
    xml.value("JB_uid", owner.uid)?;
    xml.value("JB_group", group_name(owner.gid))?;
    xml.value("JB_gid", owner.gid)?;
    xml.value("JB_account", notes::account(spec))?;
    xml.value("JB_merge_stderr", spec.files.as_ref().is_some_and(|files| files.stderr.is_none()))?;
    spec.project.iter().try_for_each(|project| xml.value("JB_project", project))?;
    xml.value("JB_notify", notes::get(spec, notes::NOTIFY).is_some())?;
    xml.value("JB_job_name", &spec.name)?;
    xml.group("JB_hard_resource_list", &[], |xml| {
        resources::describe(spec).iter().try_for_each(|(name, value)| {
            xml.group("qstat_l_requests", &[], |xml| {
                xml.value("CE_name", name).and_then(|()| xml.value("CE_stringval", value))
            })
        })
    })?;
    notes::get(spec, notes::SCRIPT).iter().try_for_each(|script| xml.value("JB_script_file", script))?;
    xml.group("JB_ja_tasks", &[], |xml| {
        jobs::running(listing)
            .try_for_each(|task| xml.group("ulong_sublist", &[], |xml| write_task(xml, record, task)))
    })?;
    notes::get(spec, notes::DIRECTORY).iter().try_for_each(|folder| xml.value("JB_cwd", folder))?;
    notes::parallel_environment(spec).iter().try_for_each(|name| xml.value("JB_pe", name))?;
    xml.value("JB_execution_time", spec.begin.map_or(0, |at| at.0 / 1000))?;
    xml.value("JB_priority", i64::from(spec.priority) + 1024)?;
    let range = notes::task_range(spec).map_or([1; 3], |range| [range.first, range.last, range.step]);
    xml.group("JB_ja_structure", &[], |xml| {
        xml.group("task_id_range", &[], |xml| {
            ["RN_min", "RN_max", "RN_step"]
                .iter()
                .zip(range)
                .try_for_each(|(name, value)| xml.value(name, value))
        })
    })?;
    xml.value("JB_ja_task_concurrency", spec.array.as_ref().and_then(|array| array.limit).unwrap_or(0))
}

fn write_task(xml: &mut Xml<'_>, record: &JobRecord, task: &TaskRecord) -> io::Result<()> {
    let used = task.usage();
    let usage = [
        ("cpu", used.cpu_micros as f64 / 1e6),
        ("io", (used.read + used.written) as f64 / GIGABYTE),
        ("maxvmem", used.peak_memory as f64),
    ];
    xml.value("JAT_status", RUNNING)?;
    xml.value("JAT_task_number", number(record, task))?;
    xml.group("JAT_scaled_usage_list", &[], |xml| {
        usage.iter().try_for_each(|(name, value)| {
            xml.group("scaled", &[], |xml| {
                xml.value("UA_name", name).and_then(|()| xml.value("UA_value", format!("{value:.6}")))
            })
        })
    })?;
    xml.value("JAT_start_time", task.started.map_or(0, |at| at.0 / 1000))
}
