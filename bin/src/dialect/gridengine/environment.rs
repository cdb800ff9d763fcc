//! A job's variables: those that go with it from its submitter, and those that its host adds.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fairing_messages::job::{JobRecord, JobSpec, Program};
use fairing_messages::step::{Manner, Variable};
use fairing_messages::{Environment, HostName, TaskId};
use fairing_node::home::Home;
use fairing_node::{Facts, Greeting};

use super::request::Request;
use super::{notes, site};

pub const USUAL_SHELL: &str = "/bin/sh";
pub const USUAL_PATH: &str = "/usr/local/bin:/bin:/usr/bin";
/// The folder of `$SGE_ROOT/bin` that has the commands.
const ARCH: &str = "lx";
/// Each of the submitter's is kept as `SGE_O_NAME`.
const ORIGINALS: [&str; 6] = ["HOME", "LOGNAME", "MAIL", "PATH", "SHELL", "TZ"];

type Variables = Vec<(String, OsString)>;
/// Each with its ranks.
pub type Hosts = [(HostName, u32)];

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

/// Those that a job's script and its steps both get.
fn describe(record: &JobRecord, task: TaskId, hosts: usize, root: &Path, directory: &Path) -> Variables {
    let spec = &record.spec;
    let range = notes::task_range(spec);
    let number = |number: Option<u32>| number.map_or("undefined".into(), |number| number.to_string().into());
    let mut variables: Variables = [
        ("ARC", ARCH.into()),
        ("ENVIRONMENT", "BATCH".into()),
        ("JOB_ID", task.job.to_string().into()),
        ("JOB_NAME", spec.name.as_str().into()),
        ("NHOSTS", hosts.to_string().into()),
        ("NQUEUES", hosts.to_string().into()),
        ("NSLOTS", notes::slots(spec).to_string().into()),
        ("QUEUE", site::queue_name(&spec.queue).into()),
        ("REQNAME", spec.name.as_str().into()),
        ("REQUEST", spec.name.as_str().into()),
        ("SGE_ACCOUNT", notes::account(spec).into()),
        ("SGE_ARCH", ARCH.into()),
        ("SGE_BINARY_PATH", root.join("bin").join(ARCH).into()),
        ("SGE_CELL", "default".into()),
        ("SGE_CWD_PATH", directory.into()),
        ("SGE_O_HOST", record.origin.as_str().into()),
        ("SGE_ROOT", root.into()),
        ("SGE_TASK_FIRST", number(range.map(|range| range.first))),
        ("SGE_TASK_ID", number(range.map(|_| task.index))),
        ("SGE_TASK_LAST", number(range.map(|range| range.last))),
        ("SGE_TASK_STEPSIZE", number(range.map(|range| range.step))),
    ]
    .map(|(name, value): (&str, OsString)| (name.into(), value))
    .into();
    variables.extend(notes::parallel_environment(spec).map(|name| ("PE".into(), name.into())));
    variables
}

fn host_file<'a>(spec: &JobSpec, hosts: impl Iterator<Item = (&'a HostName, u32)>) -> Option<String> {
    let line = |(host, ranks): (&HostName, u32)| {
        format!(
            "{host} {} {} UNDEFINED\n",
            ranks * spec.resources.cpus,
            site::instance_name(&spec.queue, host)
        )
    };
    notes::parallel_environment(spec).map(|_| hosts.map(line).collect())
}

pub fn greet(facts: &Facts<'_>) -> Greeting {
    let (spec, task) = (&facts.record.spec, facts.attempt.task);
    let mut variables = describe(facts.record, task, facts.seats.len(), facts.home, facts.directory);
    let mut set = |name: &str, value: &dyn AsRef<OsStr>| variables.push((name.into(), value.into()));
    set("JOB_SCRIPT", &facts.program);
    set("RESTARTED", &u8::from(facts.is_rerun).to_string());
    set("TMP", &facts.temporary);
    facts.seats.first().iter().for_each(|seat| set("HOSTNAME", &seat.host.as_str()));
    let input = spec.files.as_ref().and_then(|files| files.stdin.as_ref()).zip(facts.seats.first());
    let input = input.map(|(pattern, seat)| fairing_node::output_path(pattern, task, &seat.host).0);
    set("SGE_STDIN_PATH", &input.unwrap_or("/dev/null".into()));
    facts.outputs.first().iter().for_each(|path| set("SGE_STDOUT_PATH", path));
    facts.outputs.last().iter().for_each(|path| set("SGE_STDERR_PATH", path));
    // These came with the job. Set once more, they count as the scheduler's, and reach no further job.
    for name in ORIGINALS.iter().chain(&["WORKDIR"]).map(|name| format!("SGE_O_{name}")) {
        facts.environment.get(&name).iter().for_each(|value| set(&name, &OsStr::from_bytes(value)));
    }
    let host_file = host_file(spec, facts.seats.iter().map(|seat| (&seat.host, seat.ranks)));
    host_file.iter().for_each(|_| set("PE_HOSTFILE", &facts.host_file));
    Greeting { variables, host_file }
}

/// For what `qrsh` starts.
pub fn of_step(record: &JobRecord, task: TaskId, hosts: usize, directory: &Path) -> Vec<(String, Variable)> {
    let root = Home::for_client().map(|home| home.path().to_owned()).unwrap_or_default();
    let text = |(name, value): (String, OsString)| (name, Variable::Text(value.to_string_lossy().into()));
    let local = [("HOSTNAME".into(), Variable::Host), ("TMP".into(), Variable::Temporary)];
    describe(record, task, hosts, &root, directory).into_iter().map(text).chain(local).collect()
}

pub fn add_host_file(manner: &mut Manner, spec: &JobSpec, hosts: &Hosts) {
    manner.host_file = host_file(spec, hosts.iter().map(|(host, ranks)| (host, *ranks)));
    manner.may_start_mpirun = manner.host_file.is_some();
    manner.variables.extend(manner.host_file.iter().map(|_| ("PE_HOSTFILE".into(), Variable::HostFile)));
}
