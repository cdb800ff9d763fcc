//! What `sbatch`, `srun` and `salloc` ask for, in Fairing's terms.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use fairing_messages::HostList;
use fairing_messages::job::{Dialect, JobSpec, Needs, Program, Wish};
use fairing_messages::request::{Alteration, Invalid, Refusal, Shortfall};
use fairing_node::client::{Client, ClientError};

use super::arguments::{Given, invalid, items};
use super::times::{self, Tense};
use super::{export, gpus, values};
use crate::commands::launch;
use crate::wording;

pub const HONOURED: &str = "-A,--account= -b,--begin= -D,--chdir= -M,--clusters= --comment= -C,--constraint= \
    --cpus-per-gpu= -c,--cpus-per-task= -d,--dependency= -m,--distribution= -x,--exclude= --exclusive[=] \
    --gpu-bind= -G,--gpus= --gpus-per-node= --gpus-per-task= --gres= -h -J,--job-name= -L,--licenses= --mem= --mem-per-cpu= \
    --mem-per-gpu= --nice[=] -w,--nodelist= -N,--nodes= -n,--ntasks= --ntasks-per-gpu= \
    --ntasks-per-node,--tasks-per-node= -p,--partition= --priority= -Q,--quiet --signal= -t,--time=";
pub const NO_EFFECT: &str = "--acctg-freq= --contiguous --cpu-freq= --gpu-freq= --gres-flags= --hint= \
    --mail-type= --mail-user= --mem-bind= --ntasks-per-core= --ntasks-per-socket= -s,--oversubscribe --profile= \
    -q,--qos= --spread-job --switches= --threads-per-core= --time-min= --use-min-nodes -v,--verbose --wckey=";
pub const REFUSED: &str = "--bb --bbf --container --core-spec --cores-per-socket --deadline \
    -B,--extra-node-info --gid --gpus-per-socket --mincpus --network -k,--no-kill -F,--nodefile \
    -O,--overcommit --prefer --reboot --reservation --sockets-per-node --test-only --tmp --uid --x11";

/// The options that later commands and the job's variables give back as they were written.
const NOTED: [&str; 13] = [
    "comment",
    "cpus-per-task",
    "gpu-bind",
    "gpus",
    "gpus-per-node",
    "gpus-per-task",
    "mem-per-gpu",
    "ntasks",
    "ntasks-per-gpu",
    "ntasks-per-node",
    "open-mode",
    "qos",
    "wckey",
];
pub const SUBMIT_DIR: &str = "submit-dir";
pub const WORK_DIR: &str = "work-dir";
pub const COMMAND: &str = "command";
/// Marks the job of an `salloc`.
pub const ALLOCATION: &str = "allocation";

pub fn alteration(given: &Given) -> Result<Alteration> {
    let is_block = |text: &str| matches!(text.split([':', ',']).next(), Some("block" | "*"));
    given.read("distribution", |text| is_block(text).then_some(()).ok_or("only block is supported"))?;
    gpus::binding(given)?;
    let hosts =
        |name| given.read(name, |text| (!text.is_empty()).then(|| text.parse::<HostList>()).transpose());
    let mut needs = Needs {
        features: given.read("constraint", values::features)?.into_iter().flatten().collect(),
        hosts: hosts("nodelist")?.flatten(),
        not_hosts: hosts("exclude")?.flatten(),
        consumables: BTreeMap::new(),
    };
    let mut wish = shape(given, needs.hosts.as_ref())?;
    add_generics(given, &mut wish, &mut needs)?;
    match given.latest(&["mem", "mem-per-cpu", "mem-per-gpu"]) {
        Some("mem") => wish.memory = given.read("mem", values::memory)?,
        Some("mem-per-cpu") => wish.memory_per_slot = given.read("mem-per-cpu", values::memory)?,
        _ => {
            let each = given.read("mem-per-gpu", values::memory)?;
            let gpus = wish.gpus.filter(|&gpus| gpus > 0);
            wish.memory = each.zip(gpus).map(|(each, gpus)| each.saturating_mul(gpus.into()));
        }
    }
    wish.time = given.read("time", times::limit)?.flatten();
    let mut warning = given.read("signal", values::warning)?;
    if let Some((warning, limit)) = warning.as_mut().zip(wish.time) {
        // Slurm sends one that is due before the start as soon as it can.
        warning.before = warning.before.min(limit.saturating_sub(Duration::from_secs(1)));
    }
    let nice = given.read("nice", |text| if text.is_empty() { Ok(100) } else { text.parse::<i32>() })?;
    Ok(Alteration {
        wish,
        needs,
        may_exceed_memory: false,
        // No memory at all stands for all that the node has.
        is_exclusive: (given.has("exclusive") || wish.memory == Some(0)).then_some(true),
        name: given.text("job-name").filter(|name| !name.is_empty()),
        queue: given.text("partition").and_then(|list| items(&list).next().map(Into::into)),
        project: given.text("account").filter(|name| !name.is_empty()),
        priority: given.read("priority", str::parse)?.or(nice.map(i32::saturating_neg)),
        begin: given.read("begin", |text| times::moment(text, Tense::Future))?,
        warning,
        array_limit: None,
    })
}

fn shape(given: &Given, named: Option<&HostList>) -> Result<Wish> {
    let (ranks, each) = (given.count("ntasks")?, given.count("ntasks-per-node")?);
    let needed = ranks.zip(each).map(|(ranks, each)| ranks.div_ceil(each));
    // Of a range, the least that holds the tasks is tried first.
    let least = |range: RangeInclusive<u32>| needed.unwrap_or(0).clamp(*range.start(), *range.end());
    let hosts = given
        .read("nodes", values::nodes)?
        .map(least)
        .or(named.map(|list| list.names().len() as u32))
        .or(needed);
    if needed > hosts {
        return Err(invalid("ntasks-per-node", "the nodes would not hold that many tasks"));
    }
    let hosts = hosts.or(each.map(|_| 1)).map(|hosts| hosts.min(ranks.unwrap_or(u32::MAX)));
    let ranks = ranks.or(hosts.zip(each).map(|(hosts, each)| hosts.saturating_mul(each)));
    Ok(Wish { ranks, hosts, cpus: given.count("cpus-per-task")?, ..Wish::default() })
}

/// GPUs are counted for each host, and their type is a feature. Any other resource is a consumable.
fn add_generics(given: &Given, wish: &mut Wish, needs: &mut Needs) -> Result<()> {
    for option in ["gres", "licenses"] {
        for generic in given.read(option, values::generics)?.into_iter().flatten() {
            match &*generic.name {
                "gpu" => wish.gpus = Some(generic.count),
                _ => _ = needs.consumables.insert(generic.name, generic.count.into()),
            }
            needs.features.extend(generic.kind);
        }
    }
    let (hosts, ranks_per_gpu) = (wish.hosts.unwrap_or(1), given.count("ntasks-per-gpu")?);
    let ranks_on_host = |wish: &Wish| wish.for_job().ranks.div_ceil(hosts);
    let option = given.latest(&gpus::COUNTS).unwrap_or_default();
    let mut depends_on_layout = ranks_per_gpu.is_some() || given.has("cpus-per-gpu");
    if let Some((kind, count)) = given.read(option, values::typed_count)? {
        needs.features.extend(kind);
        depends_on_layout |= option != "gpus-per-node" && count > 0;
        wish.gpus = gpus::on_each_node(given, wish.for_job().ranks, hosts)?;
    }
    match (ranks_per_gpu, wish.gpus, wish.ranks) {
        (Some(each), Some(gpus), None) => wish.ranks = Some(each.saturating_mul(gpus).saturating_mul(hosts)),
        (Some(each), None, Some(_)) => wish.gpus = Some(ranks_on_host(wish).div_ceil(each)),
        _ => {}
    }
    if let Some((each, gpus)) = given.count("cpus-per-gpu")?.zip(wish.gpus) {
        wish.cpus = wish.cpus.or(Some(each.saturating_mul(gpus).div_ceil(ranks_on_host(wish).max(1))));
    }
    wish.hosts = wish.hosts.or(depends_on_layout.then_some(1));
    Ok(())
}

/// The first of `command` names the job, unless an option does.
pub fn spec(given: &Given, command: &[OsString]) -> Result<JobSpec> {
    let mut spec = launch::spec(&alteration(given)?, command);
    spec.after = given.read("dependency", values::dependencies)?.unwrap_or_default();
    spec.is_singleton =
        given.text("dependency").is_some_and(|text| text.split(',').any(|item| item == values::SINGLETON));
    let mut notes: BTreeMap<String, String> =
        NOTED.iter().filter_map(|&option| Some((option.into(), given.text(option)?))).collect();
    let here = std::env::current_dir()?;
    let folder = given.bytes("chdir").map_or(here.clone(), |folder| here.join(folder));
    notes.extend(
        [(SUBMIT_DIR, here), (WORK_DIR, folder)].map(|(key, path)| (key.into(), path.display().to_string())),
    );
    spec.dialect = Some(Dialect { name: super::NAME.into(), notes }.into());
    Ok(spec)
}

/// Calls `submit`, and puts a refusal in the words that scripts look for.
pub fn send<T>(
    client: &mut Client,
    given: &Given,
    spec: JobSpec,
    failure: &str,
    mut submit: impl FnMut(&mut Client, JobSpec) -> Result<T, ClientError>,
) -> Result<T> {
    let mut submit = |client: &mut Client, spec: JobSpec| match submit(client, spec.clone()) {
        // Its queue has given the job no time limit to be warned of.
        Err(ClientError::Refused(Refusal::Invalid(Invalid::Warning))) => {
            submit(client, JobSpec { warning: None, ..spec })
        }
        verdict => verdict,
    };
    let mut verdict = submit(client, spec.clone());
    if let Err(ClientError::Refused(_)) = verdict {
        for other in alternatives(client, given, &spec)? {
            if let Err(ClientError::Refused(_)) = verdict {
                verdict = submit(client, other);
            }
        }
    }
    verdict.map_err(|error| match error {
        ClientError::Refused(why) => anyhow!("{failure}: {}", refusal(&why)),
        error => error.into(),
    })
}

/// What else the options allow, best first: more nodes of a range, and then the later partitions.
fn alternatives(client: &mut Client, given: &Given, spec: &JobSpec) -> Result<Vec<JobSpec>> {
    let mut shapes = vec![spec.clone()];
    if let Some((range, least)) = given.read("nodes", values::nodes)?.zip(spec.resources.hosts) {
        let most = spec.resources.ranks.min(*range.end()).min(client.hosts()?.len() as u32);
        for nodes in (least..=most).skip(1) {
            let (wider, mut shape) = (Given::from_iter([("nodes", nodes.to_string().into())]), spec.clone());
            alteration(&wider.over(given.clone()))?.apply(&mut shape);
            shapes.push(shape);
        }
    }
    let mut all = shapes[1..].to_vec();
    for queue in items(&given.text("partition").unwrap_or_default()).skip(1) {
        all.extend(shapes.iter().map(|shape| JobSpec { queue: queue.into(), ..shape.clone() }));
    }
    Ok(all)
}

pub fn refusal(why: &Refusal) -> String {
    let phrase = match why {
        Refusal::UnknownQueue(..) => "Invalid partition name specified",
        Refusal::QueueIsClosed(_) | Refusal::NotOwner { .. } | Refusal::NotAdministrator => {
            "Access/permission denied"
        }
        Refusal::UnknownProject(_) | Refusal::ProjectIsClosed(_) => {
            "Invalid account or account/partition combination specified"
        }
        Refusal::TooLong { .. } => "Requested time limit is invalid (missing or exceeds some limit)",
        Refusal::UnknownConsumable(_) | Refusal::Impossible(Shortfall::Gpus { .. }) => {
            "Invalid generic resource (gres) specification"
        }
        Refusal::Impossible(_) => "Requested node configuration is not available",
        Refusal::StepTooBig(_, Shortfall::Gpus { .. }) => "Invalid generic resource (gres) specification",
        Refusal::StepTooBig(..) => "More processors requested than permitted",
        Refusal::UnknownHost(_) => "Invalid node name specified",
        Refusal::UnknownJob(_) | Refusal::UnknownTask(_) => "Invalid job id specified",
        Refusal::OverQuota(_) => "Job violates accounting/QOS policy",
        _ => return wording::refusal(why),
    };
    format!("{phrase} ({})", wording::refusal(why))
}

pub fn add_note(spec: &mut JobSpec, key: &str, value: String) {
    spec.dialect.iter_mut().for_each(|dialect| _ = dialect.notes.insert(key.into(), value.clone()));
}

/// What runs: the submitter's surroundings, as `--export` and `--chdir` change them.
pub fn adjust(given: &Given, mut program: Program) -> Program {
    program.environment = export::select(given.bytes("export"), program.environment);
    if let Some(folder) = given.bytes("chdir") {
        program.directory = program.directory.as_path().join(folder).into();
    }
    program
}

pub fn appends(given: &Given) -> Result<bool> {
    let mode = given.text("open-mode").unwrap_or("truncate".into()).to_ascii_lowercase();
    ensure!(mode.starts_with(['a', 't']), invalid("open-mode", "give append or truncate"));
    Ok(mode.starts_with('a'))
}
