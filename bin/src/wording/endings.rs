//! Why a task, a step or a fence ended badly.

use fairing_messages::fence::{FenceError, Holdup, MAX_RESULT};
use fairing_messages::job::{After, Cause, Dependency, Exit, LaunchError, LaunchStage, Loss, Outcome};
use fairing_messages::step::{RankFault, StepFailure};
use fairing_messages::{HostName, JobId};
use nix::errno::Errno;
use nix::sys::signal::Signal;

use super::{duration, hosts, ranks, size, target};

/// Nothing needs saying about a success. `host` is where the task's program ran.
pub fn outcome(outcome: &Outcome, host: Option<&HostName>) -> Option<String> {
    let on_host = host.map(|host| format!(" on {host}")).unwrap_or_default();
    Some(match (&outcome.cause, outcome.exit) {
        (None, Some(Exit::SUCCESS)) => return None,
        (None, Some(ending)) => format!("{}{on_host}", exit(ending)),
        (None, None) => "ended without an exit status".into(),
        (Some(Cause::NotStarted(error)), _) => format!("could not start{on_host}: {}", launch(error)),
        (Some(Cause::Cancelled { by }), _) => format!("cancelled by {by}"),
        (Some(Cause::Abandoned), _) => "cancelled because its `fairing run` went away".into(),
        (Some(Cause::Timeout { limit }), _) => format!("reached its time limit of {}", duration(*limit)),
        (Some(Cause::OutOfMemory { host, limit, peak }), _) => {
            format!(
                "ran out of memory on {host}: its limit was {}, and its peak {}",
                size(*limit),
                size(*peak)
            )
        }
        (Some(Cause::Lost { host, how }), _) => match how {
            Loss::Restart => format!("lost: {host} was restarted, or its keeper died"),
            Loss::Lease => format!("lost: {host} was cut off for longer than rerun_timeout"),
            Loss::Silence => format!("lost: {host} was silent for longer than lost_timeout"),
            Loss::Restore => format!("lost: it ended on {host} after the backup that was restored"),
            Loss::Removal => format!("lost: {host} was removed from the cluster"),
        },
        (Some(Cause::Shutdown), _) => "lost: the keeper on its host was shut down".into(),
        (Some(Cause::Unmet(Dependency { on, after })), _) => match after {
            After::Failure => format!("cancelled because job {} did not fail", target(*on)),
            After::EachTask => {
                format!("cancelled because the matching task of job {} did not succeed", on.job)
            }
            After::Success | After::Any | After::Start | After::EachTaskEnd => {
                format!("cancelled because job {} did not succeed", target(*on))
            }
        },
        (Some(Cause::Requeued), _) => "requeued".into(),
        (Some(Cause::Step(failure)), _) => step(failure),
    })
}

/// For the job's own stderr.
pub fn limit_notice(job: JobId, cause: &Cause) -> String {
    format!("fairing: job {job} {}", outcome(&cause.clone().into(), None).unwrap_or_default())
}

fn step(failure: &StepFailure) -> String {
    match failure {
        StepFailure::Rank { rank, host, fault } => {
            let what = match fault {
                RankFault::NotStarted(error) => format!("could not start: {}", launch(error)),
                RankFault::Exited(ending) => exit(*ending),
                RankFault::Aborted { code } => format!("called MPI_Abort with code {code}"),
                RankFault::NotFinalized => "exited without calling MPI_Finalize".into(),
                RankFault::BadPmiRequest(what) => format!("sent {what} over PMI"),
            };
            format!("rank {rank} on {host} {what}")
        }
        StepFailure::Fence { sequence, error } => fence_error(*sequence, error),
        StepFailure::NoPmix { host, detail } => {
            format!(
                "this program needs PMIx, and {host} has no usable libpmix ({detail}); install the package libpmix2 (Debian, Ubuntu) or pmix there"
            )
        }
        StepFailure::ServerGone { host, error: Some(error) } => {
            format!("the step could not start on {host}: {}", launch(error))
        }
        StepFailure::ServerGone { host, error: None } => {
            format!("the step server on {host} has gone, and its ranks with it")
        }
        StepFailure::NoAnswer { hosts: silent, after } => {
            format!(
                "{} did not start the step within {}; check that the agents can reach each other",
                hosts(silent),
                duration(*after)
            )
        }
        StepFailure::TimedOut { limit } => format!("the step reached its time limit of {}", duration(*limit)),
        StepFailure::Terminated { host } => format!("the step was terminated on {host}"),
        StepFailure::Interrupted { signal: number } => format!("interrupted by {}", signal(*number)),
    }
}

pub fn fence_error(sequence: u32, error: &FenceError) -> String {
    let why = match error {
        FenceError::TimedOut { after, holdup: by } => {
            return format!("fence {sequence} timed out after {}: {}", duration(*after), holdup(by));
        }
        FenceError::RanksExited { ranks: gone, host } => {
            format!("{} on {host} exited before it", ranks(gone))
        }
        FenceError::TooLarge => format!("its data is more than {} in all", size(MAX_RESULT as u64)),
        FenceError::NoBuffer { host } => format!("other fences have taken all the buffer space on {host}"),
        FenceError::OutOfSequence { sender, got, expected } => {
            format!("{sender} sent a frame of fence {got} while {expected} was due")
        }
        FenceError::TooManyCollectives { limit } => {
            format!("a step may fence over at most {limit} different sets of ranks")
        }
        FenceError::Panicked { host } => {
            format!("the agent on {host} had an internal error, which is in its log")
        }
    };
    format!("fence {sequence} failed: {why}")
}

pub fn holdup(holdup: &Holdup) -> String {
    let late =
        (!holdup.ranks.is_empty()).then(|| format!("{} on {}", ranks(&holdup.ranks), hosts(&holdup.hosts)));
    let unreachable = (!holdup.unreachable.is_empty())
        .then(|| format!("{}, which cannot be reached", hosts(&holdup.unreachable)));
    match late.into_iter().chain(unreachable).collect::<Vec<_>>().join(" and for ") {
        nobody if nobody.is_empty() => "every rank has arrived, but their data is still on its way".into(),
        whom => format!("waiting for {whom}"),
    }
}

pub fn launch(LaunchError { stage, subject, errno }: &LaunchError) -> String {
    let errno = Errno::from_raw(*errno);
    let cause = errno.desc();
    match stage {
        LaunchStage::Prepare => format!("the host could not prepare {subject}: {cause}"),
        LaunchStage::Hook(Some(ending)) => format!("{subject} {}", exit(*ending)),
        LaunchStage::Hook(None) if errno == Errno::ETIMEDOUT => {
            format!("{subject} ran for longer than hook_timeout")
        }
        LaunchStage::Hook(None) => format!("cannot run {subject}: {cause}"),
        LaunchStage::User if errno == Errno::ENOENT => {
            format!("the host has no user {subject} with the submitter's uid")
        }
        LaunchStage::User => format!("cannot become the job's user ({subject}): {cause}"),
        LaunchStage::Directory => format!("cannot enter the folder {subject}: {cause}"),
        LaunchStage::Input => format!("cannot open the input file {subject}: {cause}"),
        LaunchStage::Output => format!("cannot open the output file {subject}: {cause}"),
        LaunchStage::Execute if errno == Errno::ENOENT && !subject.contains('/') => {
            format!("{subject}: command not found")
        }
        LaunchStage::Execute if errno == Errno::ENOEXEC => {
            format!("cannot run {subject}: it is not a program, and has no #! line")
        }
        LaunchStage::Interpreter => {
            format!("cannot run {subject}: the interpreter that it names does not exist; check its #! line")
        }
        LaunchStage::Execute => format!("cannot run {subject}: {cause}"),
    }
}

fn exit(exit: Exit) -> String {
    match exit {
        Exit::Code(code) => format!("exited with status {code}"),
        Exit::Signal(number) => format!("was killed by {}", signal(number)),
    }
}

fn signal(number: u8) -> String {
    Signal::try_from(i32::from(number))
        .map_or_else(|_| format!("signal {number}"), |signal| format!("signal {number} ({signal})"))
}
