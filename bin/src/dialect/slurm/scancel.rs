//! `scancel`

use anyhow::{Result, ensure};
use fairing_messages::job::{JobSignal, Reach};
use fairing_messages::request::{JobRequest, Refusal, Target};
use nix::sys::signal::Signal::SIGKILL;

use super::arguments::{Given, Table};
use super::job::Job;
use super::selection::Selection;
use super::{ids, remark, request};
use crate::commands::connect;
use crate::options::parse_signal;

pub const TABLE: Table = Table {
    command: "scancel",
    synopsis: "[OPTION...] [ID...]",
    launches: false,
    honoured: &[
        "-A,--account= -b,--batch -M,--clusters= -f,--full --me -n,--name,--jobname= -w,--nodelist= \
         -p,--partition= -q,--qos= -s,--signal= -t,--states,--state= -u,--user= -v,--verbose",
    ],
    no_effect: &["--ctld -H,--hurry -Q,--quiet"],
    refused: &["-i,--interactive -R,--reservation --sibling --wckey"],
    variables: &[],
};

/// The low byte of Slurm's own number for it.
const ACCESS_DENIED: u8 = 210;

pub fn main(given: Given) -> Result<u8> {
    let selection = Selection::read(&given, ids::parse_all(given.words())?)?;
    ensure!(given.operands.is_empty() || !selection.targets.is_empty(), "Invalid job id: it is empty");
    ensure!(!selection.targets.is_empty() || selection.has_filters(), "No job identification provided");
    let reach = match given.latest(&["batch", "full"]) {
        Some("batch") => Reach::Shell,
        Some(_) => Reach::All,
        None => Reach::Steps,
    };
    let number = given
        .read("signal", parse_signal)?
        .filter(|&number| number != SIGKILL as u8 || reach == Reach::Shell);

    let (mut client, mut targets) = (connect()?, Vec::new());
    match selection.has_filters() {
        true => _ = selection.visit(&mut client, None, |jobs| add_live(jobs, &mut targets))?,
        false => targets.clone_from(&selection.targets),
    }
    let request = |targets| match number {
        Some(number) => JobRequest::Signal(targets, JobSignal { number, reach }),
        None => JobRequest::Cancel(targets),
    };
    let was_named = !selection.targets.is_empty();
    let mut status = 0;
    for (target, why) in client.change(targets, request)? {
        let own = match why {
            // Workflow tools cancel what may have ended long ago.
            Refusal::UnknownJob(_) | Refusal::UnknownTask(_) => 0,
            Refusal::NotOwner { .. } if was_named || !selection.users.is_empty() => ACCESS_DENIED,
            Refusal::NotOwner { .. } | Refusal::NothingRunning if !was_named => 0,
            _ => 1,
        };
        if own != 0 || given.has("verbose") {
            let (name, why) = (ids::name(target), request::refusal(&why));
            remark(format_args!("scancel: error: Kill job error on job id {name}: {why}"));
        }
        status = status.max(own);
    }
    Ok(status)
}

/// An array is named task by task only where some of it is to be spared.
fn add_live(jobs: &[Job<'_>], targets: &mut Vec<Target>) {
    let live: Vec<_> = jobs.iter().filter(|job| !job.has_ended()).collect();
    for rows in live.chunk_by(|a, b| a.id == b.id) {
        let (job, listing) = (rows[0].id, rows[0].listing);
        let indexes = rows.iter().flat_map(|row| row.tasks.iter().flat_map(|set| set.iter()).chain(row.task));
        let ended = listing.standing.succeeded + listing.standing.unsuccessful;
        let chosen: u64 = rows.iter().map(|row| row.tasks.as_ref().map_or(1, |set| set.len())).sum();
        match listing.record.spec.array.as_ref().is_none_or(|array| array.indexes.len() == ended + chosen) {
            true => targets.push(job.into()),
            false => targets.extend(indexes.map(|index| Target { job, index: Some(index) })),
        }
    }
}
