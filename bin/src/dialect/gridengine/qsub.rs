//! `qsub`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fairing_messages::job::{Exit, ExitRequests, JobSpec, Outcome, Program};
use fairing_messages::request::{self, JobRequest, Obstacle, Refusal};
use fairing_messages::{JobId, OsText};
use fairing_node::client::{Client, ClientError};
use fairing_node::current_program;
use fairing_node::sys::Signals;
use nix::sys::signal::Signal;

use super::arguments::Parsed;
use super::request::Request;
use super::site::Site;
use super::tables::QSUB;
use super::{Complaint, directives, environment, jobs, limits, login, paths, places, remark};
use crate::commands::connect;
use crate::{script, wording};

const NO_INPUT: u8 = 4;
const NO_SCRIPT: u8 = 14;
const HEED_INTERRUPTS_EVERY: Duration = Duration::from_millis(200);
const LOOK_FOR_ERRORS_EVERY: Duration = Duration::from_secs(5);
const EXIT_REQUESTS: ExitRequests = ExitRequests { rerun: Some(99), set_aside: Some(100) };
const FROM_STDIN: &str = "STDIN";

pub fn main(arguments: Vec<OsString>) -> Result<u8> {
    let (mut client, id, request, spec) = submit(QSUB.parse(arguments)?).map_err(unable)?;
    let tasks = request.tasks.map(|range| format!(".{range}")).unwrap_or_default();
    // From the moment that the id is out, an interrupt must take the job with it.
    let interrupts = request.waits.then(|| Signals::catch_unless_nohup(&[Signal::SIGINT, Signal::SIGTERM]));
    let kind = if tasks.is_empty() { "job" } else { "job-array" };
    match request.terse {
        true => writeln!(io::stdout(), "{id}{tasks}")?,
        false => writeln!(io::stdout(), "Your {kind} {id}{tasks} (\"{}\") has been submitted", spec.name)?,
    }
    interrupts.map_or(Ok(0), |interrupts| wait(&mut client, id, request.terse, &interrupts?))
}

pub fn unable(error: anyhow::Error) -> anyhow::Error {
    let cause = match error.downcast_ref() {
        _ if error.is::<Complaint>() => return error,
        Some(ClientError::Refused(Refusal::UnknownQueue(queue, _))) => {
            format!("Job was rejected because job requests unknown queue \"{queue}\"")
        }
        Some(ClientError::Refused(Refusal::UnknownConsumable(name))) => {
            format!("unknown resource \"{name}\"")
        }
        Some(ClientError::Refused(Refusal::UnknownProject(name))) => {
            format!("job rejected: the requested project \"{name}\" does not exist")
        }
        Some(ClientError::Refused(Refusal::ProjectIsClosed(name))) => {
            format!("job rejected: no access to project \"{name}\" for user \"{}\"", super::user())
        }
        _ => wording::error(&error),
    };
    Complaint { status: 1, lines: vec![format!("Unable to run job: {cause}"), "Exiting.".into()] }.into()
}

fn submit(Parsed { options, operands: mut command }: Parsed) -> Result<(Client, JobId, Request, JobSpec)> {
    let mut request = Request::defaults()?;
    // The command line overrides the script, but also says whether and how that is read.
    let mut foreseen = request.clone();
    foreseen.take(&options)?;
    let script = (!foreseen.is_binary).then(|| read_script(command.first())).transpose()?;
    ensure!(script.is_some() || command.first().is_some_and(|word| !word.is_empty()), "-b y needs a command");
    if command.first().is_none_or(|path| path == "-") {
        command.splice(..command.len().min(1), [FROM_STDIN.into()]);
    }
    if let Some(OsText(text)) = &script {
        let prefix = foreseen.prefix.unwrap_or("#$".into());
        request.take_lines(&command[0].to_string_lossy(), directives::of_script(text, prefix.as_bytes()))?;
    }
    request.take(&options)?;

    let (mut client, directory) = (connect()?, paths::directory(&request)?);
    let choices = places::by_queue(&mut Site::new(&mut client), &request.queues)?;
    let title = if script.is_some() { command[0].clone() } else { first_word(&command[0]) };
    if script.is_none() && !request.without_shell {
        command = through_shell(request.shell.clone().unwrap_or(environment::USUAL_SHELL.into()), &command);
    }
    let mut program = current_program(command.into_iter().map(OsText::from).collect(), script)?;
    if let Some(script) = &program.script {
        program.interpreter = login::interpreter(request.shell.as_deref(), &script.0);
    }
    program.directory = directory.as_path().into();
    environment::select(&mut program, &request);

    let mut enqueue = |client: &mut Client, queues| {
        request.queues = queues;
        let mut spec = request.spec(client, &title, &directory)?;
        spec.files = Some(paths::files(&request, &spec.name, &directory));
        spec.exit_requests = EXIT_REQUESTS;
        let limits = limits::read(&request.resources, spec.resources.cpus)?;
        let id = client.submit(spec.clone(), Some(Program { limits, ..program.clone() }), request.held)?;
        anyhow::Ok((id, spec))
    };
    // A job is in one queue: the first of those named that will have it.
    let mut choices = choices.into_iter();
    let mut result = enqueue(&mut client, choices.next().unwrap_or_default());
    for queues in choices {
        if result.as_ref().is_err_and(|error| matches!(error.downcast_ref(), Some(ClientError::Refused(_)))) {
            result = enqueue(&mut client, queues);
        }
    }
    let (id, spec) = result?;
    Ok((client, id, request, spec))
}

fn read_script(path: Option<&OsString>) -> Result<OsText> {
    let unreadable = |status, cause: String| Complaint {
        status,
        lines: vec![format!("Unable to read script file because of error: {cause}")],
    };
    let Some(path) = path.filter(|path| *path != "-") else {
        let mut input = io::stdin().lock();
        ensure!(
            !io::BufRead::fill_buf(&mut input)?.is_empty(),
            unreadable(NO_INPUT, "no input read from stdin".into())
        );
        return script::read_from(input, FROM_STDIN);
    };
    let file = std::fs::File::open(path).map_err(|error| {
        let cause = nix::errno::Errno::from_raw(error.raw_os_error().unwrap_or(0)).desc();
        unreadable(NO_SCRIPT, format!("error opening {}: {cause}", path.display()))
    })?;
    // The advice of the native command would not work here.
    let advice = |error: anyhow::Error| error.to_string().replace("put `--` before it", "use -b y");
    Ok(script::read_from(file, path.display()).map_err(|error| unreadable(NO_SCRIPT, advice(error)))?)
}

pub fn first_word(command: &OsString) -> OsString {
    command.to_string_lossy().split_whitespace().next().unwrap_or_default().into()
}

/// As with ssh, the words are one line for a shell, and clients quote them with that in mind.
pub fn through_shell(shell: OsString, words: &[OsString]) -> Vec<OsString> {
    vec![shell, "-c".into(), words.join(" ".as_ref())]
}

/// Returns the status of the first task that did not succeed.
fn wait(client: &mut Client, id: JobId, terse: bool, interrupts: &Signals) -> Result<u8> {
    let cancel = || anyhow::Ok(connect()?.ask(request::Request::Job(JobRequest::Cancel(vec![id.into()])))?);
    let mut looked = Instant::now();
    client.ask_patiently(JobRequest::Wait(vec![id.into()]), HEED_INTERRUPTS_EVERY, || {
        if let Some(Err(error)) = interrupts.next_signal().map(|_| cancel()) {
            remark(format!("Unable to delete job {id}: {}", wording::error(&error)));
            std::process::exit(1);
        }
        if looked.elapsed() >= LOOK_FOR_ERRORS_EVERY {
            if let Some(status) = stuck_in_error(id) {
                remark(format!("Job {id} exited with exit code {status}, and is in error state."));
                std::process::exit(status.into());
            }
            looked = Instant::now();
        }
    })?;
    let listing = client.list_jobs([id], false)?.jobs.pop().ok_or(ClientError::Unexpected)?;
    let mut status = 0;
    for task in &listing.tasks {
        let index = listing.record.spec.array.as_ref().map(|_| format!(".{}", task.attempt.task.index));
        let (job, outcome) =
            (format!("{id}{}", index.unwrap_or_default()), task.outcome.clone().unwrap_or_default());
        let own = match outcome.exit {
            _ if outcome.status() == 0 && terse => 0,
            _ if outcome.status() == 0 => {
                writeln!(io::stdout(), "Job {job} exited with exit code 0.").map(|()| 0)?
            }
            Some(Exit::Code(code @ 1..)) => {
                remark(format!("Job {job} exited with exit code {code}."));
                code
            }
            Some(Exit::Signal(number)) => {
                let name = Signal::try_from(i32::from(number))
                    .map_or(number.to_string(), |signal| signal.to_string());
                remark(format!("Job {job} exited because of signal {name}"));
                1
            }
            _ => explain(&job, &outcome),
        };
        status = if status == 0 { own } else { status };
    }
    for (_, cause) in &listing.standing.withdrawn {
        status = status.max(explain(&id.to_string(), &cause.clone().into()));
    }
    Ok(status)
}

/// The exit status for which the job will not end until somebody steps in.
fn stuck_in_error(id: JobId) -> Option<u8> {
    let listing = connect().ok()?.list_jobs([id], true).ok()?.jobs.pop()?;
    match listing.obstacle {
        Some(Obstacle::SetAside(status)) if jobs::running(&listing).next().is_none() => Some(status),
        _ => None,
    }
}

fn explain(job: &str, outcome: &Outcome) -> u8 {
    remark(format!("Job {job} {}", wording::outcome(outcome, None).unwrap_or_default()));
    1
}
