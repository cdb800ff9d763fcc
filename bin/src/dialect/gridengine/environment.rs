//! A job's variables: those that go with it from its submitter, and those that its host adds.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fairing_messages::job::{JobSpec, Program, Seat};
use fairing_messages::{Environment, HostName};
use fairing_node::home::Home;
use fairing_node::{Facts, Greeting};

use super::request::Request;
use super::{notes, site, values};

pub const USUAL_SHELL: &str = "/bin/sh";
const USUAL_PATH: &str = "/usr/local/bin:/bin:/usr/bin";
/// The folder of `$SGE_ROOT/bin` that has the commands.
const ARCH: &str = "lx";
/// Each of the submitter's is kept as `SGE_O_NAME`.
const ORIGINALS: [&str; 6] = ["HOME", "LOGNAME", "MAIL", "PATH", "SHELL", "TZ"];

type Variables = Vec<(String, OsString)>;

pub fn home() -> PathBuf {
    std::env::home_dir().map_or("/".into(), |home| home.components().collect())
}

/// Turns the submitter's whole environment into what the job is to get of it.
pub fn select(program: &mut Program, request: &Request) {
    let environment = &mut program.environment;
    if !request.exports_all {
        *environment = Environment::default();
    }
    let mut path = Home::for_client().map(|home| home.commands().into_os_string()).unwrap_or_default();
    path.push(format!(":{USUAL_PATH}"));
    let user = OsString::from(super::user());
    let shell = request.shell.clone().unwrap_or(USUAL_SHELL.into());
    for (name, value) in
        [("HOME", home().into()), ("USER", user.clone()), ("LOGNAME", user), ("SHELL", shell), ("PATH", path)]
    {
        if environment.get(name).is_none() {
            environment.push(name, value);
        }
    }
    environment.set("PWD", program.directory.as_path());
    request.variables.iter().for_each(|(name, value)| environment.set(name, value));
    for name in ORIGINALS {
        std::env::var_os(name).iter().for_each(|value| environment.set(&format!("SGE_O_{name}"), value));
    }
    std::env::current_dir().iter().for_each(|here| environment.set("SGE_O_WORKDIR", here));
}

/// Those that batch and interactive jobs both get.
pub fn describe(spec: &JobSpec, queue: &str, root: &Path, origin: &HostName, directory: &Path) -> Variables {
    let mut variables: Variables = [
        ("ARC", ARCH.into()),
        ("JOB_NAME", spec.name.as_str().into()),
        ("NSLOTS", notes::slots(spec).to_string().into()),
        ("QUEUE", site::queue_name(queue).into()),
        ("REQNAME", spec.name.as_str().into()),
        ("REQUEST", spec.name.as_str().into()),
        ("SGE_ACCOUNT", notes::account(spec).into()),
        ("SGE_ARCH", ARCH.into()),
        ("SGE_BINARY_PATH", root.join("bin").join(ARCH).into()),
        ("SGE_CELL", "default".into()),
        ("SGE_CWD_PATH", directory.into()),
        ("SGE_O_HOST", origin.as_str().into()),
        ("SGE_ROOT", root.into()),
    ]
    .map(|(name, value): (&str, OsString)| (name.into(), value))
    .into();
    variables.extend(notes::parallel_environment(spec).map(|name| ("PE".into(), name.into())));
    variables
}

pub fn greet(facts: &Facts<'_>) -> Greeting {
    let (spec, task) = (&facts.record.spec, facts.attempt.task);
    let mut variables = describe(spec, &spec.queue, facts.home, &facts.record.origin, facts.directory);
    let mut set = |name: &str, value: &dyn AsRef<OsStr>| variables.push((name.into(), value.into()));
    set("ENVIRONMENT", &"BATCH");
    set("JOB_ID", &task.job.to_string());
    set("JOB_SCRIPT", &facts.program);
    set("NHOSTS", &facts.seats.len().to_string());
    set("NQUEUES", &facts.seats.len().to_string());
    set("RESTARTED", &u8::from(facts.is_rerun).to_string());
    set("TMP", &facts.temporary);
    facts.seats.first().iter().for_each(|seat| set("HOSTNAME", &seat.host.as_str()));
    let input = spec.files.as_ref().and_then(|files| files.stdin.as_ref()).zip(facts.seats.first());
    let input = input.map(|(pattern, seat)| fairing_node::output_path(pattern, task, &seat.host).0);
    set("SGE_STDIN_PATH", &input.unwrap_or("/dev/null".into()));
    facts.outputs.first().iter().for_each(|path| set("SGE_STDOUT_PATH", path));
    facts.outputs.last().iter().for_each(|path| set("SGE_STDERR_PATH", path));
    let numbers = spec.array.as_ref().map(|array| {
        let [first, last, step] = values::bounds(&array.indexes);
        [task.index, first, last, step]
    });
    for (at, name) in
        ["SGE_TASK_ID", "SGE_TASK_FIRST", "SGE_TASK_LAST", "SGE_TASK_STEPSIZE"].iter().enumerate()
    {
        set(name, &numbers.map_or("undefined".into(), |numbers| numbers[at].to_string()));
    }
    // These came with the job. Set once more, they count as the scheduler's, and reach no further job.
    for name in ORIGINALS.iter().chain(&["WORKDIR"]).map(|name| format!("SGE_O_{name}")) {
        facts.environment.get(&name).iter().for_each(|value| set(&name, &OsStr::from_bytes(value)));
    }
    let host_file = notes::parallel_environment(spec).map(|_| {
        set("PE_HOSTFILE", &facts.host_file);
        let line = |Seat { host, ranks, .. }: &Seat| {
            format!(
                "{host} {} {} UNDEFINED\n",
                ranks * spec.resources.cpus,
                site::instance_name(&spec.queue, host)
            )
        };
        facts.seats.iter().map(line).collect()
    });
    Greeting { variables, host_file }
}
