//! `run` and `submit`.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use fairing_actors::job::check_resources;
use fairing_messages::fence::{Algorithm, FenceOptions};
use fairing_messages::job::{Cause, JobSpec, OutputFiles, Resources};
use fairing_messages::request::{Alteration, Refusal, StepWish};
use fairing_messages::step::StepFailure;
use fairing_messages::{OsText, TaskId};
use fairing_node::client::{Client, ClientError, Step};
use fairing_node::home::Home;
use fairing_node::local::LocalCluster;
use fairing_node::{current_program, current_step_program, current_task, sys};

use super::connect;
use crate::cli::{Fence, Run, Submit};
use crate::{script, wording};

pub fn spec(asked: &Alteration, command: &[OsString]) -> JobSpec {
    let program =
        command.first().and_then(|program| Path::new(program).file_name()).unwrap_or("job".as_ref());
    let name = wording::printable(&program.to_string_lossy()).chars().take(255).collect();
    let mut spec = JobSpec { name, ..JobSpec::default() };
    asked.apply(&mut spec);
    spec
}

/// A step can only choose among what its job has.
fn step_wish(asked: Alteration, overlap: bool) -> Result<StepWish> {
    let Alteration {
        wish,
        needs,
        is_exclusive,
        name,
        queue,
        project,
        priority,
        begin,
        warning,
        array_limit: _,
        may_exceed_memory: _,
    } = asked;
    let options = [
        ("--feature", !needs.features.is_empty()),
        ("--resource", !needs.consumables.is_empty()),
        ("--exclusive", is_exclusive.is_some()),
        ("--name", name.is_some()),
        ("--queue", queue.is_some()),
        ("--project", project.is_some()),
        ("--priority", priority.is_some()),
        ("--begin", begin.is_some()),
        ("--signal", warning.is_some()),
    ];
    if let Some((option, _)) = options.into_iter().find(|&(_, is_given)| is_given) {
        bail!(
            "inside a job this is a step, and {option} is for whole jobs; unset FAIRING_JOB_ID to run as a new job"
        );
    }
    Ok(StepWish { wish, hosts: needs.hosts, not_hosts: needs.not_hosts, overlap, ..StepWish::default() })
}

pub fn run(options: Run) -> Result<u8> {
    let asked = options.job.into_alteration();
    let spec = spec(&asked, &options.program);
    let algorithm = match options.fence {
        Fence::Auto => Algorithm::Auto,
        Fence::Ring => Algorithm::Ring,
        Fence::Tree => Algorithm::Tree,
    };
    let embedded = Home::for_client().is_none().then(|| embed(&spec.resources)).transpose()?;
    let (task, arguments) = (
        current_task().filter(|_| embedded.is_none()),
        options.program.into_iter().map(OsText::from).collect(),
    );
    let mut program =
        if task.is_some() { current_step_program(arguments) } else { current_program(arguments, None) }?;
    let mut client = match &embedded {
        Some(cluster) => {
            program.environment.set("PATH", cluster.search_path()?);
            Client::connect(cluster.home(), wording::notice)?
        }
        None => connect()?,
    };
    let fence = FenceOptions { algorithm, width: options.fence_width, timeout: options.fence_timeout };
    let step = Step { program, label: options.label, terminal: options.pty, fence, fit: None };
    let (job, outcome) = match task {
        Some(task) => (
            task.job,
            client
                .run_step(task, step_wish(asked, options.overlap)?, step)
                .map_err(|error| blame_variable(task, error))?,
        ),
        None => client.run_job(spec, step)?,
    };
    match (&outcome.cause, wording::outcome(&outcome, None)) {
        (_, None) => {}
        // The reader that the user gave up on may be this message's too.
        (Some(Cause::Step(StepFailure::Interrupted { .. })), _) if !sys::has_room(std::io::stderr()) => {}
        (Some(Cause::Step(_)), Some(reason)) => wording::say(reason),
        (_, Some(reason)) => wording::say(format!("job {job} {reason}")),
    }
    Ok(leave(client, outcome.status(), || drop(embedded)))
}

/// After Ctrl-C has ended a step, a shell stops its loop or script only if this dies of the signal too.
pub fn leave(client: Client, status: u8, clean_up: impl FnOnce()) -> u8 {
    let is_interrupted = client.has_seen_ctrl_c() && status != 0;
    drop(client);
    clean_up();
    if is_interrupted {
        sys::die_of_interrupt();
    }
    status
}

/// The user named no job, and may not know that their environment does.
fn blame_variable(task: TaskId, error: ClientError) -> anyhow::Error {
    match error {
        ClientError::Refused(Refusal::NotRunning | Refusal::UnknownJob(_)) => anyhow!(
            "FAIRING_JOB_ID names job {}, which is not running; unset it to run as a new job",
            task.job
        ),
        error => error.into(),
    }
}

/// Starts a private cluster that fits the request.
fn embed(wanted: &Resources) -> Result<LocalCluster> {
    check_resources(wanted).map_err(ClientError::Refused)?;
    let hosts = wanted.hosts.unwrap_or(1);
    if std::io::stderr().is_terminal() {
        wording::say("no cluster is set up here, so this runs on a private one");
    }
    LocalCluster::start(hosts, Some(wanted.ranks.div_ceil(hosts).saturating_mul(wanted.cpus)), None)
}

pub fn submit(options: Submit) -> Result<u8> {
    let Submit { job, array, after, hold, rerun, simulate, wait, output, error, command } = options;
    // clap does not say whether `--` came before the command.
    let is_program = std::env::args_os().nth_back(command.len()).is_some_and(|before| before == "--");
    let script =
        command.first().filter(|_| !is_program).map(|path| script::read(path.as_ref())).transpose()?;
    let mut spec = spec(&job.into_alteration(), &command);
    spec.resources.is_simulated = simulate;
    let program = current_program(command.into_iter().map(OsText::from).collect(), script)?;

    let folder = literal(&program.directory);
    let usual = if array.is_some() { "fairing-%j.%a.out" } else { "fairing-%j.out" };
    let place = |path: PathBuf| match path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        true => OsText::from(folder.as_path().join(path).join(usual)),
        false => OsText::from(folder.as_path().join(path)),
    };
    let files = Some(OutputFiles {
        stdout: place(output.unwrap_or(usual.into())),
        stderr: error.map(place),
        ..OutputFiles::default()
    });
    let after = after.into_list();

    let mut client = connect()?;
    let id = client.submit(JobSpec { array, after, rerun, files, ..spec }, Some(program), hold)?;
    writeln!(std::io::stdout(), "{id}")?;
    if wait { super::wait::wait(&mut client, &[id.into()]) } else { Ok(0) }
}

/// The text as part of an output file's pattern, in which it stands for itself.
pub fn literal(text: &OsText) -> OsText {
    OsText(text.0.iter().flat_map(|&byte| std::iter::repeat_n(byte, 1 + usize::from(byte == b'%'))).collect())
}
