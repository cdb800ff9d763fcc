//! The verbs of `qconf` that show how the cluster is set up. Only what Fairing has a counterpart for is shown.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use fairing_actors::job::MAX_ARRAY_TASKS;
use fairing_messages::host::{ClusterView, Spread};
use fairing_messages::job::ProcessLimit;
use fairing_messages::request::{Reply, Request};
use fairing_messages::share::Amounts;
use fairing_node::client::{Client, ClientError};
use fairing_node::config::Config;

use super::resources::{self, BUILT_IN, Meaning};
use super::values::clock;
use super::{complexes, limits, site};

/// As those of the share tree.
pub const VERBS: [(&str, &str, &str); 13] = [
    ("-sql", "", "list the queues"),
    ("-sq", "QUEUE,...", "print queues"),
    ("-spl", "", "list the parallel environments"),
    ("-sp", "NAME,...", "print parallel environments"),
    ("-sel", "", "list the hosts that run jobs"),
    ("-se", "HOST,...", "print hosts"),
    ("-ss", "", "list the hosts that jobs can be submitted on"),
    ("-shgrpl", "", "list the host groups, which are the features"),
    ("-shgrp", "GROUP,...", "print host groups"),
    ("-shgrp_resolved", "GROUP,...", "print the hosts of groups"),
    ("-sc", "", "print the resources that -l takes"),
    ("-sconf", "", "print the cluster's settings"),
    ("-ssconf", "", "print the scheduler's settings"),
];

pub fn show(out: &mut impl Write, client: &mut Client, verb: &str, names: &[&str]) -> Result<()> {
    if matches!(verb, "-sconf" | "-ssconf") {
        return show_settings(out, client, verb);
    }
    let cluster = &client.cluster()?;
    let list: Vec<String> = match verb {
        "-sql" => site::queues(cluster).map(|queue| site::queue_name(&queue.name).into()).collect(),
        "-spl" => site::parallel_environments(cluster).into_keys().collect(),
        "-sel" => site::execution_hosts(cluster).map(|host| host.name.to_string()).collect(),
        "-ss" => cluster.hosts.iter().map(|(host, _)| host.name.to_string()).collect(),
        "-shgrpl" => groups(cluster).into_keys().collect(),
        "-sc" => return Ok(write_resources(out, cluster)?),
        _ => return names.iter().try_for_each(|name| show_one(out, cluster, verb, name)),
    };
    Ok(list.iter().try_for_each(|name| writeln!(out, "{name}"))?)
}

fn show_settings(out: &mut impl Write, client: &mut Client, verb: &str) -> Result<()> {
    let Reply::Configuration(found) = client.ask(Request::Configuration { reload: false })? else {
        return Err(ClientError::Unexpected.into());
    };
    let config: Config = toml::from_str(&found.text)?;
    let (shares, Amounts { cpu, mem, io, .. }) = (config.shares, config.shares.weights);
    let usual = config.limits.users.get("default").copied().unwrap_or_default();
    let hook =
        |path: &Option<PathBuf>| path.as_ref().map_or("none".into(), |path| path.display().to_string());
    let (width, fields) = if verb == "-sconf" {
        writeln!(out, "#global:")?;
        let fields = vec![
            ("prolog", hook(&config.prolog)),
            ("epilog", hook(&config.epilog)),
            ("max_unheard", clock(config.host_timeout.as_secs())),
            ("reschedule_unknown", clock(config.rerun_timeout.as_secs())),
            ("max_aj_instances", "0".into()),
            ("max_aj_tasks", MAX_ARRAY_TASKS.to_string()),
            ("max_u_jobs", usual.jobs.unwrap_or(0).to_string()),
        ];
        (28, fields)
    } else {
        let fields = vec![
            ("maxujobs", usual.running.unwrap_or(0).to_string()),
            ("halftime", (shares.halftime.as_secs_f64() / 3600.0).to_string()),
            ("usage_weight_list", format!("cpu={cpu:.6},mem={mem:.6},io={io:.6}")),
            ("compensation_factor", format!("{:.6}", shares.compensation_factor)),
        ];
        (33, fields)
    };
    write_fields(out, width, &fields)
}

fn write_fields(out: &mut impl Write, width: usize, fields: &Fields) -> Result<()> {
    Ok(fields.iter().try_for_each(|(key, value)| writeln!(out, "{key:width$} {value}"))?)
}

fn show_one(out: &mut impl Write, cluster: &ClusterView, verb: &str, name: &str) -> Result<()> {
    let (width, fields) = match verb {
        "-sq" => (
            21,
            queue(cluster, name).with_context(|| {
                format!("No cluster queue or queue instance matches the phrase \"{name}\"")
            })?,
        ),
        "-sp" => (
            18,
            parallel_environment(cluster, name)
                .with_context(|| format!("{name} is not a parallel environment"))?,
        ),
        "-se" => (21, host(cluster, name).with_context(|| format!("{name} is not an execution host"))?),
        _ => {
            let hosts = groups(cluster)
                .remove(name)
                .with_context(|| format!("Host group \"{name}\" does not exist"))?;
            if verb == "-shgrp_resolved" {
                return Ok(writeln!(out, "{}", hosts.join(" "))?);
            }
            (0, vec![("group_name", name.into()), ("hostlist", words(hosts))])
        }
    };
    write_fields(out, width, &fields)
}

type Fields = Vec<(&'static str, String)>;

fn words<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .reduce(|all, next| all + " " + &next)
        .unwrap_or("NONE".into())
}

fn groups(cluster: &ClusterView) -> BTreeMap<String, Vec<&str>> {
    let all = site::execution_hosts(cluster).map(|host| host.name.as_str()).collect();
    let mut groups = BTreeMap::from([("@allhosts".to_owned(), all)]);
    for (host, traits) in &cluster.hosts {
        for feature in traits.features.iter().filter(|&feature| feature != "allhosts") {
            groups.entry(format!("@{feature}")).or_insert_with(Vec::new).push(host.name.as_str());
        }
    }
    groups
}

fn queue(cluster: &ClusterView, name: &str) -> Option<Fields> {
    let queue = site::queues(cluster).find(|queue| site::is_named(name, &queue.name))?;
    let mut instances = site::instances(cluster);
    instances.retain(|instance| instance.queue == queue.name && instance.is_named(name));
    let usual = instances.first().map_or(0, |first| first.slots());
    let others = instances.iter().filter(|instance| instance.slots() != usual);
    let others: String =
        others.map(|instance| format!(",[{}={}]", instance.host.name, instance.slots())).collect();
    Some(vec![
        ("qname", site::queue_name(&queue.name).into()),
        ("hostlist", words(instances.iter().map(|instance| &instance.host.name))),
        ("qtype", "BATCH INTERACTIVE".into()),
        ("pe_list", words(site::parallel_environments(cluster).keys())),
        ("rerun", "FALSE".into()),
        ("slots", format!("{usual}{others}")),
        ("shell", super::environment::USUAL_SHELL.into()),
        ("shell_start_mode", "unix_behavior".into()),
        ("user_lists", words(queue.users.iter().flatten())),
        ("projects", words(queue.projects.iter().flatten())),
        ("h_rt", queue.max_time.map_or("INFINITY".into(), |most| clock(most.as_secs()))),
        ("h_vmem", "INFINITY".into()),
    ])
}

fn parallel_environment(cluster: &ClusterView, name: &str) -> Option<Fields> {
    let spread = site::parallel_environments(cluster).remove(name)?;
    let rule = match spread {
        Spread::OneHost => "$pe_slots".into(),
        Spread::Packed => "$fill_up".into(),
        Spread::PerHost(slots) => slots.to_string(),
    };
    let none = || "NONE".into();
    Some(vec![
        ("pe_name", name.into()),
        ("slots", "99999".into()),
        ("user_lists", none()),
        ("xuser_lists", none()),
        ("start_proc_args", none()),
        ("stop_proc_args", none()),
        ("allocation_rule", rule),
        ("control_slaves", "TRUE".into()),
        ("job_is_first_task", if spread == Spread::OneHost { "TRUE" } else { "FALSE" }.into()),
        ("urgency_slots", "min".into()),
        ("accounting_summary", "TRUE".into()),
        ("qsort_args", none()),
    ])
}

fn host(cluster: &ClusterView, name: &str) -> Option<Fields> {
    let (host, traits) = cluster.hosts.iter().find(|(host, _)| host.name.as_str() == name)?;
    let complexes = (complexes::consumables(host, traits)
        .map(|(name, count)| (name.into(), count.to_string())))
    .chain(traits.features.iter().map(|feature| (feature.clone(), "TRUE".into())));
    Some(vec![
        ("hostname", name.into()),
        ("complex_values", resources::as_list(&Vec::from_iter(complexes))),
        ("load_values", resources::as_list(&complexes::load_values(host))),
        ("processors", site::processors(host).unwrap_or(0).to_string()),
    ])
}

fn write_resources(out: &mut impl Write, cluster: &ClusterView) -> io::Result<()> {
    let built_in = BUILT_IN.map(|(name, short, meaning)| match meaning {
        Meaning::Time | Meaning::SoftTime => [name, short, "TIME", "<=", "NO", "0:0:0"],
        Meaning::MemoryPerSlot => [name, short, "MEMORY", "<=", "YES", "0"],
        Meaning::MemoryPerHost => [name, short, "MEMORY", "<=", "JOB", "0"],
        Meaning::Slots => [name, short, "INT", "<=", "YES", "1"],
        Meaning::Gpus => [name, short, "INT", "<=", "JOB", "0"],
        Meaning::Exclusive => [name, short, "BOOL", "EXCL", "YES", "0"],
        Meaning::Host => [name, short, "HOST", "==", "NO", "NONE"],
        Meaning::Queue | Meaning::Architecture => [name, short, "STRING", "==", "NO", "NONE"],
    });
    let limits = limits::NAMES.into_iter().flat_map(|(names, limit)| {
        let (kind, default) = if limit == ProcessLimit::Cpu { ("TIME", "0:0:0") } else { ("MEMORY", "0") };
        names.map(|name| [name, name, kind, "<=", "NO", default])
    });
    let traits = || cluster.hosts.iter().map(|(_, traits)| traits);
    let consumables = traits().flat_map(|traits| traits.consumables.keys()).chain(cluster.consumables.keys());
    let rows: BTreeSet<[&str; 6]> = (built_in.into_iter().chain(limits))
        .chain(consumables.map(|name| [name, name, "INT", "<=", "JOB", "0"]))
        .chain(traits().flat_map(|traits| &traits.features).map(|name| [name, name, "BOOL", "==", "NO", "0"]))
        .collect();
    writeln!(out, "#name               shortcut   type      relop requestable consumable default  urgency ")?;
    writeln!(out, "#{}", "-".repeat(86))?;
    rows.iter().try_for_each(|[name, short, kind, relation, consumable, default]| {
        writeln!(out, "{name:19} {short:10} {kind:9} {relation:5} YES         {consumable:10} {default:8} 0")
    })
}
