//! `qrsh` and `qlogin`: a command or a shell in the foreground, as a job of its own or within one.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail, ensure};
use fairing_messages::fence::FenceOptions;
use fairing_messages::job::{Cause, JobRecord, Outcome, Program, Wish};
use fairing_messages::request::{Allocation, Refusal, StepWish};
use fairing_messages::step::{Manner, RankFault, StepFailure};
use fairing_messages::{HostList, OsText};
use fairing_node::client::{Client, ClientError, Fitting, Step};
use fairing_node::{current_program, current_step_program, current_task};

use super::arguments::Parsed;
use super::environment::USUAL_SHELL;
use super::qsub::{first_word, through_shell, unable};
use super::request::Request;
use super::tables::{QLOGIN, QRSH};
use super::{environment, limits, paths, people, remark};
use crate::commands::{connect, launch};
use crate::wording;

pub fn qrsh(arguments: Vec<OsString>) -> Result<u8> {
    let parsed = QRSH.parse(arguments)?;
    if parsed.has("-nostdin") {
        nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    }
    match parsed.has("-inherit") {
        true => inherit(&parsed),
        false => session(&parsed, "QRLOGIN", parsed.has("-verbose")).map_err(unable),
    }
}

pub fn qlogin(arguments: Vec<OsString>) -> Result<u8> {
    session(&QLOGIN.parse(arguments)?, "QLOGIN", true).map_err(unable)
}

/// Without a command, it is a login shell that goes by `login_name`.
fn session(parsed: &Parsed, login_name: &str, is_verbose: bool) -> Result<u8> {
    let mut request = Request::defaults()?;
    request.take(&parsed.options)?;
    ensure!(request.is_binary || !parsed.has("-b"), "qrsh runs commands, and qsub runs scripts");
    request.shell = Some(people::login_shell(USUAL_SHELL));

    let (mut client, directory) = (connect()?, paths::directory(&request)?);
    let title = parsed.operands.first().map_or(login_name.into(), first_word);
    let spec = request.spec(&mut client, &title, &directory)?;
    let mut program = current_program(command(parsed, &parsed.operands), None)?;
    program.directory = directory.into();
    program.limits = limits::read(&request.resources, spec.resources.cpus)?;
    environment::select(&mut program, &request);
    std::env::var_os("TERM").iter().for_each(|kind| program.environment.set("TERM", kind));

    let terminal = wants_terminal(parsed, parsed.operands.is_empty() && io::stdin().is_terminal())?;
    let step = step(program, terminal, move |record, manner, hosts| {
        environment::add_host_file(manner, &record.spec, hosts);
        if is_verbose {
            remark(format!("Your interactive job {} has been successfully scheduled.", record.id));
        }
    });
    let (_, outcome) = client.lead_job(spec, step)?;
    Ok(conclude(client, &outcome))
}

/// This is how `mpirun` starts its daemons. They stand for ranks that have their slots already.
fn inherit(parsed: &Parsed) -> Result<u8> {
    let own =
        ["-inherit", "-V", "-v", "-b", "-cwd", "-wd", "-noshell", "-nostdin", "-now", "-pty", "-verbose"];
    if let Some(other) = parsed.options.iter().find(|given| !own.contains(&given.name)) {
        bail!("{} is for a new job, so it does not go with -inherit", other.name);
    }
    let task = current_task().context("qrsh -inherit works only inside a job")?;
    let (host, words) = (parsed.operands.split_first().filter(|(_, words)| !words.is_empty()))
        .context("qrsh -inherit needs a host and a command")?;
    let hosts: HostList = host.to_string_lossy().parse()?;
    let mut request = Request::default();
    request.take(&parsed.options)?;
    let mut program = current_step_program(command(parsed, words))?;
    request.variables.iter().for_each(|(name, value)| program.environment.set(name, value));
    if request.directory.is_some() {
        program.directory = paths::directory(&request)?.into();
    }

    let wish = Wish { ranks: Some(1), cpus: Some(1), ..Wish::default() };
    let wish = StepWish { wish, hosts: Some(hosts), overlap: true, ..StepWish::default() };
    let mut client = connect()?;
    match client.run_step(task, wish, step(program, wants_terminal(parsed, false)?, |_, _, _| ())) {
        Err(ClientError::Refused(Refusal::StepTooBig(job, _))) => {
            bail!("job {job} has no slots on host \"{}\"", host.display())
        }
        outcome => Ok(conclude(client, &outcome?)),
    }
}

fn command(parsed: &Parsed, words: &[OsString]) -> Vec<OsText> {
    let words = match words {
        [] => vec![people::login_shell(USUAL_SHELL), "-l".into()],
        _ if parsed.has("-noshell") => words.into(),
        _ => through_shell(people::login_shell(USUAL_SHELL), words),
    };
    words.into_iter().map(OsText::from).collect()
}

fn wants_terminal(parsed: &Parsed, usually: bool) -> Result<bool> {
    parsed.last("-pty").map_or(Ok(usually), |given| given.is_yes())
}

/// One process that may use all that the job has on its host. `prepare` is called once the job runs.
fn step(
    program: Program,
    terminal: bool,
    prepare: impl FnOnce(&JobRecord, &mut Manner, &environment::Hosts) + 'static,
) -> Step {
    let directory = program.directory.clone();
    let fit = move |client: &mut Client, allocation: &Allocation, _: &_| {
        let task = allocation.attempt.task;
        let page = client.list_jobs([task.job], true)?;
        let record = &page.jobs.first().ok_or(ClientError::Unexpected)?.record;
        let variables = environment::of_step(record, task, allocation.hosts.len(), directory.as_path());
        let mut manner = Manner { lacks_pmi: true, is_unbound: true, variables, ..Manner::default() };
        prepare(record, &mut manner, &allocation.hosts);
        Ok(Fitting { manner, ..Fitting::default() })
    };
    Step { program, label: false, terminal, fence: FenceOptions::default(), fit: Some(Box::new(fit)) }
}

/// As with ssh, a command's own failure needs no words.
fn conclude(client: Client, outcome: &Outcome) -> u8 {
    match &outcome.cause {
        Some(Cause::Step(
            StepFailure::Rank { fault: RankFault::Exited(_), .. } | StepFailure::Interrupted { .. },
        )) => {}
        _ => wording::outcome(outcome, None).iter().for_each(|reason| remark(format!("qrsh: {reason}"))),
    }
    launch::leave(client, outcome.status(), || ())
}
