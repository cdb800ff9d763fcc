//! `srun`

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fairing_messages::fence::FenceOptions;
use fairing_messages::job::{Cause, Exit, LaunchStage, Outcome, Program};
use fairing_messages::request::{Refusal, StepWish};
use fairing_messages::step::{Layout, Manner, RankFault, StepFailure};
use fairing_messages::{OsText, TaskId};
use fairing_node::client::{Client, ClientError, Fit, Fitting, RankFiles, Step};
use fairing_node::{current_program, current_step_program, current_task, sys};
use nix::sys::signal::Signal;

use super::arguments::{Given, Table, invalid};
use super::variables::{Granted, STEP_COUNTER};
use super::{file_names, gpus, hostlist, ids, remark, request};
use crate::commands::{connect, launch};
use crate::wording;

pub const TABLE: Table = Table {
    command: "srun",
    synopsis: "[OPTION...] PROGRAM [ARGUMENT...]",
    launches: true,
    honoured: &[
        request::HONOURED,
        "--cpu-bind,--cpu_bind= -e,--error= --exact --export= --external-launcher -i,--input= --jobid= \
         -K,--kill-on-bad-exit[=] -l,--label --mpi= --open-mode= -o,--output= --overlap \
         -E,--preserve-env --pty -r,--relative= -W,--wait=",
    ],
    no_effect: &[request::NO_EFFECT, "--quit-on-interrupt --slurmd-debug= -u,--unbuffered"],
    refused: &[
        request::REFUSED,
        "--bcast --epilog --het-group -H,--hold -I,--immediate --multi-prog --prolog \
         --propagate --task-epilog --task-prolog",
    ],
    variables: &[
        ("SLURM_ACCOUNT", "account"),
        ("SLURM_CPU_BIND", "cpu-bind"),
        ("SLURM_EXPORT_ENV", "export"),
        ("SLURM_KILL_BAD_EXIT", "kill-on-bad-exit"),
        ("SLURM_MPI_TYPE", "mpi"),
        ("SLURM_OPEN_MODE", "open-mode"),
        ("SLURM_OVERLAP", "overlap"),
        ("SLURM_PARTITION", "partition"),
        ("SRUN_CPUS_PER_TASK", "cpus-per-task"),
    ],
};

/// What `mpirun` and `mpiexec` start on each node. They serve PMI to the ranks, and bind them, themselves.
const MPI_DAEMONS: [&str; 3] = ["orted", "prted", "hydra_pmi_proxy"];
/// What `--preserve-env` leaves as the job has it.
const PRESERVED: [&str; 4] = ["SLURM_NNODES", "SLURM_NPROCS", "SLURM_NTASKS", "SLURM_TASKS_PER_NODE"];
/// Kept among the options, though no user can give it.
const GPUS_ON_NODE: &str = "gpus-on-node";
const MPI_TYPES: [&str; 3] = ["pmix", "none", "pmi2"];

pub fn main(given: Given) -> Result<u8> {
    if given.text("mpi").as_deref() == Some("list") {
        writeln!(io::stdout(), "MPI plugin types are...\n\t{}", MPI_TYPES.join("\n\t"))?;
        return Ok(0);
    }
    ensure!(!given.operands.is_empty(), "No command given to execute.");
    let task = enclosing_task(&given)?;
    let manner = manner(&given, task.is_some())?;
    let program = program(&given, task.is_some())?;
    refuse_task_numbers(&given)?;
    take_input(&given)?;
    let appends = request::appends(&given)?;

    let mut client = connect()?;
    let outcome = match task {
        Some(task) => {
            let mut run = || {
                let allocation = client.allocation(task)?;
                let job = Granted::read(&mut client, &allocation)?;
                let (wish, is_whole) = step_wish(&name_relative_nodes(&given, &job)?, &job)?;
                // As in Slurm, a step that has not been given cores of its own may use all of its job's.
                let is_unbound = manner.is_unbound || !is_whole && !has_own_cores(&given);
                // Programs choose their number of threads by it, so it must not stay at the job's.
                let cpus = wish.wish.cpus.filter(|&cpus| cpus != job.record.spec.resources.cpus);
                let counts = [("cpus-per-task", cpus), (GPUS_ON_NODE, wish.wish.gpus)];
                let counts =
                    counts.into_iter().filter_map(|(name, count)| Some((name, count?.to_string().into())));
                let given = given.clone().over(counts.collect());
                let step =
                    step(&given, &program, Manner { is_unbound, ..manner.clone() }, appends, Some(job));
                anyhow::Ok(client.run_step_in(&allocation, wish, step)?)
            };
            run().map_err(|error| blame_job(task, error))?
        }
        None => {
            ensure!(!given.has("relative"), "--relative is for steps inside a job");
            let spec = request::spec(&given, &given.operands)?;
            let run = |client: &mut Client, spec| {
                client.run_job(spec, step(&given, &program, manner.clone(), appends, None))
            };
            request::send(&mut client, &given, spec, "Unable to allocate resources", run)?.1
        }
    };
    Ok(launch::leave(client, report(&outcome), || ()))
}

/// Without a `job`, it is the only step of a job of its own.
fn step(given: &Given, program: &Program, manner: Manner, append: bool, job: Option<Granted>) -> Step {
    let (own, folder) = (given.clone(), program.directory.as_path().to_owned());
    let fit: Fit = Box::new(move |client, allocation, layout| {
        let (number, job) = match job {
            Some(job) => (next_step_number(), job),
            None => (0, Granted::read(client, allocation)?),
        };
        let echoed = [
            ("SLURM_CPUS_PER_TASK", "cpus-per-task"),
            ("SLURM_NTASKS_PER_NODE", "ntasks-per-node"),
            ("SLURM_GPUS_ON_NODE", GPUS_ON_NODE),
        ];
        let echoed = echoed.into_iter().filter_map(|(name, option)| Some((name.into(), own.text(option)?)));
        let is_preserved =
            |(name, _): &(String, String)| own.has("preserve-env") && PRESERVED.contains(&&**name);
        let variables = job.of_step(
            number,
            layout,
            echoed.chain(job.of_job().into_iter().filter(is_preserved)).collect(),
        );
        let paths = [own.bytes("output"), own.bytes("error").or(own.bytes("output"))].map(|pattern| {
            match pattern {
                Some(pattern) => paths(pattern, &folder, &job, number, layout),
                // The terminal is rank 0's alone.
                None if own.has("pty") => {
                    (0..layout.size()).map(|rank| (rank > 0).then(|| "/dev/null".into())).collect()
                }
                None => Vec::new(),
            }
        });
        let may_start_mpirun = (own.has("pty") || layout.size() == 1) && !starts_mpi_daemons(&own);
        Ok(Fitting {
            manner: Manner { variables, may_start_mpirun, ..manner },
            files: RankFiles { paths, append },
        })
    });
    let (label, terminal) = (given.has("label"), given.has("pty"));
    Step { program: program.clone(), label, terminal, fence: FenceOptions::default(), fit: Some(fit) }
}

fn enclosing_task(given: &Given) -> Result<Option<TaskId>> {
    let named =
        given.text("jobid").or_else(|| std::env::var("SLURM_JOB_ID").ok().filter(|id| !id.is_empty()));
    let Some(text) = named else { return Ok(current_task()) };
    let [target] = ids::parse_all([&text])?[..] else { bail!("Invalid job id {text}") };
    Ok(Some(TaskId { job: target.job, index: target.index.unwrap_or(0) }))
}

fn blame_job(task: TaskId, error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(ClientError::Refused(Refusal::NotRunning | Refusal::UnknownJob(_))) => {
            anyhow!(
                "Unable to confirm allocation for job {}: it is not running; check SLURM_JOB_ID",
                task.job
            )
        }
        Some(ClientError::Refused(why)) => {
            anyhow!("Unable to create step for job {}: {}", task.job, request::refusal(why))
        }
        _ => error,
    }
}

fn starts_mpi_daemons(given: &Given) -> bool {
    let program = given.operands.first().and_then(|program| Path::new(program).file_name());
    given.has("external-launcher") || MPI_DAEMONS.iter().any(|daemon| program == Some(daemon.as_ref()))
}

fn has_own_cores(given: &Given) -> bool {
    given.latest(&["cpus-per-task", "exact", "exclusive"]).is_some()
}

/// MPI's daemons start ranks of their own, so what the job has said of each task is not about them.
fn gpu_options(given: &Given, is_in_job: bool) -> Given {
    if is_in_job && !starts_mpi_daemons(given) { gpus::with_inherited(given.clone()) } else { given.clone() }
}

fn manner(given: &Given, is_in_job: bool) -> Result<Manner> {
    let mpi = given.read("mpi", |text| {
        MPI_TYPES.into_iter().find(|kind| text.starts_with(kind)).ok_or("see --mpi=list")
    })?;
    let is_unbound = given.read("cpu-bind", |text| match text.contains(':') {
        true => Err("maps and masks are not supported"),
        false => Ok(text.split(',').any(|word| matches!(word, "no" | "none"))),
    })?;
    let wait = given.read("wait", str::parse::<u32>)?.filter(|&seconds| seconds > 0);
    Ok(Manner {
        lacks_pmi: mpi == Some("none") || starts_mpi_daemons(given),
        is_unbound: is_unbound == Some(true) || starts_mpi_daemons(given),
        gpu_binding: gpus::binding(&gpu_options(given, is_in_job))?,
        outlives_failures: given.text("kill-on-bad-exit").is_none_or(|value| value == "0"),
        stragglers: wait.map(|seconds| Duration::from_secs(seconds.into())),
        ..Manner::default()
    })
}

fn program(given: &Given, is_in_job: bool) -> Result<Program> {
    let arguments = given.operands.iter().map(OsText::from).collect();
    let program = if is_in_job { current_step_program(arguments) } else { current_program(arguments, None) }?;
    Ok(request::adjust(given, program))
}

/// To Slurm these words choose tasks, so they must not be taken for the names of files.
fn refuse_task_numbers(given: &Given) -> Result<()> {
    for option in ["input", "output", "error"] {
        given.read(option, |text| match (option, text.parse::<u32>()) {
            ("input", Ok(0)) => Ok(()),
            ("input", _) if text.eq_ignore_ascii_case("all") => Err("only task 0 can get standard input"),
            (_, Ok(_)) => Err("a task's number is not supported; write ./ before the name of a file"),
            _ => Ok(()),
        })?;
    }
    Ok(())
}

fn take_input(given: &Given) -> Result<()> {
    let path = match given.bytes("input") {
        Some(word) if word.eq_ignore_ascii_case("none") => Path::new("/dev/null"),
        Some(word) if word != "0" => Path::new(word),
        _ => return Ok(()),
    };
    let file = File::open(path).with_context(|| format!("Could not open stdin file {}", path.display()))?;
    Ok(nix::unistd::dup2_stdin(file)?)
}

/// Turns `--relative` into the `--nodelist` that says the same.
fn name_relative_nodes(given: &Given, job: &Granted) -> Result<Given> {
    let Some(first) = given.read("relative", str::parse::<usize>)? else { return Ok(given.clone()) };
    ensure!(
        given.latest(&["nodelist", "exclude"]).is_none(),
        invalid("relative", "it cannot go with -w or -x")
    );
    ensure!(
        first < job.nodes.len(),
        invalid("relative", format!("the job's last node is {}", job.nodes.len() - 1))
    );
    let wish = request::alteration(given)?.wish;
    let count = wish.hosts.or(wish.ranks).map_or(usize::MAX, |count| count as usize);
    let names = hostlist::compress(job.nodes[first..].iter().take(count).map(|node| &node.name));
    Ok(given.clone().over(Given::from_iter([("nodelist", names.into())])))
}

/// What is left open comes from the job. Also says whether the step fills it.
fn step_wish(given: &Given, job: &Granted) -> Result<(StepWish, bool)> {
    if let Some(option) = given.latest(&["begin", "constraint", "dependency", "signal"]) {
        bail!("--{option} is for whole jobs, and this is a step");
    }
    let asked = request::alteration(given)?;
    let (mut wish, whole) = (asked.wish, job.record.spec.resources);
    let is_allowed = |name| !asked.needs.not_hosts.as_ref().is_some_and(|list| list.contains(name));
    let usable = job.nodes.iter().filter(|node| is_allowed(&node.name)).count().max(1) as u32;
    let inherited = |name| std::env::var(name).ok().and_then(|text| super::values::count(&text).ok());
    let named_hosts = wish.hosts.filter(|_| given.has("nodes") || given.has("nodelist"));
    let hosts = named_hosts.unwrap_or(usable);
    let on_all = |each: Option<u32>| each.map(|each| each.saturating_mul(hosts));
    // The job's tasks per node are only a limit, which its number of tasks need not reach.
    let of_job =
        [inherited("SLURM_NTASKS"), on_all(inherited("SLURM_NTASKS_PER_NODE"))].into_iter().flatten().min();
    let ranks = (given.count("ntasks")?.or(on_all(given.count("ntasks-per-node")?)).or(of_job))
        .unwrap_or(if job.counts_tasks() { whole.ranks } else { hosts });
    let slots = job.nodes.iter().map(|node| node.cpus).sum::<u32>();
    let is_whole = (ranks, hosts as usize) == (whole.ranks, job.nodes.len()) && !given.has("ntasks-per-node");
    let gpus_for = |given: &Given| gpus::on_each_node(given, ranks, hosts.min(ranks));
    // More tasks than the job has asked for may share its GPUs.
    wish.gpus = gpus_for(given)?.or(gpus_for(&gpu_options(given, true))?.map(|gpus| gpus.min(whole.gpus)));
    if is_whole && wish.cpus.is_none_or(|cpus| cpus == whole.cpus) {
        (wish.ranks, wish.hosts, wish.cpus) = (None, None, None);
    } else {
        let hosts = hosts.min(ranks);
        // More tasks than the job has asked for may divide its CPUs.
        let on_its_hosts = (slots / job.nodes.len() as u32).saturating_mul(hosts);
        let cpus = wish.cpus.unwrap_or(whole.cpus.min(on_its_hosts / ranks).max(1));
        // Tasks are spread evenly where they can be, and else packed.
        let roomy = job.nodes.iter().filter(|node| node.cpus / cpus >= ranks.div_ceil(hosts)).count();
        let is_spread = named_hosts.is_some() || roomy >= hosts as usize;
        (wish.ranks, wish.hosts, wish.cpus) = (Some(ranks), is_spread.then_some(hosts), Some(cpus));
    }
    let overlap = given.has("overlap") || starts_mpi_daemons(given);
    let gpu_ratio = gpus::ratio(given, wish.ranks.filter(|_| wish.hosts.is_none()))?;
    wish.gpus = wish.gpus.filter(|_| gpu_ratio.is_none());
    let (hosts, not_hosts) = (asked.needs.hosts, asked.needs.not_hosts);
    let wish = StepWish { wish, hosts, not_hosts, overlap, gpu_ratio, parent: None };
    Ok((wish, is_whole && !whole.is_exclusive))
}

/// Away from the job's counter, the number of this process has to do.
fn next_step_number() -> u32 {
    let count = |path| {
        let mut file = File::options().create(true).append(true).open(path).ok()?;
        file.write_all(b".").ok()?;
        Some(file.stream_position().ok()? as u32 - 1)
    };
    std::env::var_os(STEP_COUNTER).and_then(count).unwrap_or_else(std::process::id)
}

/// One for each rank, or none where the output stays with `srun`.
fn paths(
    pattern: &std::ffi::OsStr,
    folder: &Path,
    job: &Granted,
    step: u32,
    layout: &Layout,
) -> Vec<Option<PathBuf>> {
    if pattern.eq_ignore_ascii_case("all") {
        return Vec::new();
    }
    let pattern = if pattern.eq_ignore_ascii_case("none") { "/dev/null".as_ref() } else { pattern };
    let path = |host, rank| -> PathBuf {
        let field = |letter, width| {
            let number = match letter {
                b'A' => job.record.id.to_string(),
                b'a' => job.index().unwrap_or(ids::NO_INDEX).to_string(),
                b'j' => job.number(),
                b'J' => return Some(format!("{:0>width$}.{step}", job.number())),
                b'n' => u32::to_string(&host),
                b's' => step.to_string(),
                b't' => u32::to_string(&rank),
                b'N' => return Some(layout.host(host).to_string()),
                b'u' => return Some(job.record.owner.name.clone()),
                b'x' => return Some(job.record.spec.name.clone()),
                _ => return None,
            };
            Some(format!("{number:0>width$}"))
        };
        folder.join(file_names::expand(pattern, OsText::clone, field).as_path())
    };
    let ranks = (0..layout.host_count()).flat_map(|host| layout.ranks(host).map(move |rank| (host, rank)));
    ranks.map(|(host, rank)| Some(path(host, rank))).collect()
}

/// Says what went wrong, and gives the exit status.
fn report(outcome: &Outcome) -> u8 {
    let Some(mut reason) = wording::outcome(outcome, None) else { return 0 };
    let mut status = outcome.status();
    match &outcome.cause {
        Some(Cause::Step(StepFailure::Rank { rank, host, fault: RankFault::Exited(exit) })) => {
            reason = format!("{host}: task {rank}: {}", ending(*exit));
        }
        Some(Cause::Step(StepFailure::Rank { fault: RankFault::NotStarted(error), .. }))
            if error.stage == LaunchStage::Execute =>
        {
            status = error.errno as u8
        }
        // The reader that the user gave up on may be this message's too.
        Some(Cause::Step(StepFailure::Interrupted { .. })) if !sys::has_room(io::stderr()) => return status,
        Some(Cause::Step(_)) => {}
        _ => reason = format!("the job {reason}"),
    }
    remark(format_args!("srun: error: {reason}"));
    status
}

fn ending(exit: Exit) -> String {
    match exit {
        Exit::Code(code) => format!("Exited with exit code {code}"),
        Exit::Signal(number) => match Signal::try_from(i32::from(number)) {
            Ok(Signal::SIGKILL) => "Killed".into(),
            Ok(Signal::SIGTERM) => "Terminated".into(),
            Ok(Signal::SIGSEGV) => "Segmentation fault".into(),
            Ok(Signal::SIGABRT) => "Aborted".into(),
            _ => format!("Signal {number}"),
        },
    }
}
