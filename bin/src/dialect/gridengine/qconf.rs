//! `qconf`, which changes the share tree, users and projects, and shows the rest.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use fairing_actors::share::{locate, subtree_end};
use fairing_messages::request::Refusal;
use fairing_messages::share::{Edit, Node, NodePath, Party, ShareError};
use fairing_node::client::ClientError;

use super::records::{self, PROJECT_KEYS, Record, USER_KEYS};
use super::{remark, setup, tree_file, user, user_at_host};
use crate::commands::connect;
use crate::commands::shares::Manager;
use crate::commands::shares::source;
use crate::wording::{printable, shares as wording};

/// Each verb, its argument if it has one, and what it does.
const VERBS: [(&str, &str, &str); 21] = [
    ("-Astree", "FILE", "set the share tree"),
    ("-Mstree", "FILE", "the same"),
    ("-sstree", "", "print the tree as such a file"),
    ("-sst", "", "print the tree as an outline"),
    ("-dstree", "", "remove the tree"),
    ("-astnode", "PATH=SHARES,...", "add nodes"),
    ("-mstnode", "PATH=SHARES,...", "change the shares of nodes"),
    ("-dstnode", "PATH,...", "remove nodes, and all under them"),
    ("-sstnode", "PATH,...", "print the shares of nodes, and of all under them"),
    ("-Auser", "FILE", "add a user"),
    ("-Muser", "FILE", "change a user"),
    ("-suser", "NAME,...", "print users"),
    ("-suserl", "", "list the users"),
    ("-duser", "NAME,...", "remove users, and their usage"),
    ("-Aprj", "FILE", "add a project"),
    ("-Mprj", "FILE", "change a project"),
    ("-sprj", "NAME,...", "print projects"),
    ("-sprjl", "", "list the projects"),
    ("-dprj", "NAME,...", "remove projects, and their usage"),
    ("-clearusage", "", "forget all decayed usage"),
    ("-help", "", "print this"),
];

pub fn verbs() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    setup::VERBS.into_iter().chain(VERBS)
}

pub fn main(arguments: Vec<OsString>) -> Result<u8> {
    let orders = parse(arguments)?;
    if orders.is_empty() || orders.iter().any(|(verb, _)| *verb == "-help") {
        let line = |(verb, argument, what)| format!("  {:28}{what}\n", format!("{verb} {argument}"));
        write!(io::stdout(), "usage: qconf OPTION...\n{}", verbs().map(line).collect::<String>())?;
        return Ok(orders.is_empty().into());
    }
    let (mut manager, mut out) = (Manager::connect()?, BufWriter::new(io::stdout().lock()));
    for (verb, argument) in orders {
        let status = match carry_out(&mut manager, &mut out, verb, &argument) {
            Err(error)
                if matches!(error.downcast_ref(), Some(ClientError::Refused(Refusal::NotAdministrator))) =>
            {
                remark(format!("denied: \"{}\" must be manager for this operation", user()));
                return Ok(1);
            }
            status => status?,
        };
        out.flush()?;
        if status != 0 {
            return Ok(status);
        }
    }
    Ok(0)
}

/// All of them are checked before any is carried out.
fn parse(arguments: Vec<OsString>) -> Result<Vec<(&'static str, OsString)>> {
    let (mut arguments, mut orders) = (arguments.into_iter(), Vec::new());
    while let Some(word) = arguments.next() {
        let word = if word == "--help" { "-help".into() } else { word.to_string_lossy() };
        let Some((verb, argument, _)) = verbs().find(|(verb, ..)| *verb == word) else {
            match VERBS.iter().find(|(verb, takes, _)| *takes == "FILE" && verb.to_lowercase() == word) {
                Some((verb, ..)) => {
                    bail!("qconf {word} is not supported, since it opens an editor; use {verb} FILE")
                }
                None => bail!("qconf {word} is not supported; `qconf -help` lists what is"),
            }
        };
        let given = if argument.is_empty() { Some(OsString::new()) } else { arguments.next() };
        orders.push((verb, given.with_context(|| format!("qconf {verb} needs {argument}"))?));
    }
    Ok(orders)
}

fn carry_out(manager: &mut Manager, out: &mut impl Write, verb: &str, argument: &OsString) -> Result<u8> {
    let (file, text) = (Path::new(argument), argument.to_string_lossy());
    let list: Vec<&str> = text.split([',', ' ']).filter(|item| !item.is_empty()).collect();
    let is_new = verb.starts_with("-A");
    let entered = |name: &str, party| {
        let (did, to) = if is_new { ("added", "to") } else { ("modified", "in") };
        announce(format!("{did} \"{name}\" {to} {} list", wording::party(party)));
    };
    if list.is_empty() && verbs().any(|(known, takes, _)| known == verb && !takes.is_empty()) {
        bail!("the argument of qconf {verb} is empty");
    }
    match verb {
        "-Astree" | "-Mstree" => {
            manager.set_tree(file, source::read(file, tree_file::parse)?, false)?;
            remark("changed sharetree");
        }
        "-sstree" | "-sst" | "-sstnode" => return show_tree(out, &manager.tree()?, verb, &list),
        "-dstree" => {
            manager.edit(Edit::RemoveTree)?;
            announce("removed sharetree list".into());
        }
        "-astnode" | "-mstnode" => {
            let shares = list.iter().map(|item| node_shares(item)).collect::<Result<_>>()?;
            manager.edit(Edit::SetNodes { shares, add: verb == "-astnode" })?;
            report_nodes("setting ", &list);
        }
        "-dstnode" => {
            manager.edit(Edit::RemoveNodes(list.iter().map(|path| node_path(path)).collect()))?;
            report_nodes("removing ", &list);
        }
        "-Auser" | "-Muser" => {
            let entry = source::read(file, |text| Record::parse(text, &USER_KEYS)?.user())?;
            manager.edit(Edit::SetUser { entry: entry.clone(), is_new })?;
            entered(&entry.name, Party::User);
            wording::warn_of_idle_fields(&[entry], &[]);
        }
        "-Aprj" | "-Mprj" => {
            let entry = source::read(file, |text| Record::parse(text, &PROJECT_KEYS)?.project())?;
            manager.edit(Edit::SetProject { entry: entry.clone(), is_new })?;
            entered(&entry.name, Party::Project);
            wording::warn_of_idle_fields(&[], &[entry]);
        }
        "-suser" => {
            let users = manager.users()?;
            for name in list {
                match users.iter().find(|user| user.name == name) {
                    Some(user) => records::write_user(out, user)?,
                    None => remark(format!("{name} is not known as a user")),
                }
            }
        }
        "-sprj" => {
            let projects = manager.projects()?;
            for name in list {
                let Some(project) = projects.iter().find(|project| project.name == name) else {
                    remark(format!("{name} is not known as a project"));
                    return Ok(1);
                };
                records::write_project(out, project)?;
            }
        }
        "-suserl" => return show_names(out, Party::User, manager.users()?.iter().map(|user| &user.name)),
        "-sprjl" => {
            return show_names(out, Party::Project, manager.projects()?.iter().map(|project| &project.name));
        }
        "-duser" | "-dprj" => {
            let names = list.iter().map(|&name| name.into()).collect();
            let (party, edit) = match verb {
                "-duser" => (Party::User, Edit::RemoveUsers(names)),
                _ => (Party::Project, Edit::RemoveProjects(names)),
            };
            manager.edit(edit)?;
            list.iter()
                .for_each(|name| announce(format!("removed \"{name}\" from {} list", wording::party(party))));
        }
        "-clearusage" => {
            manager.edit(Edit::ClearUsage)?;
            announce("cleared the usage of all users and projects".into());
        }
        _ => setup::show(out, &mut connect()?, verb, &list)?,
    }
    Ok(0)
}

fn show_tree(out: &mut impl Write, nodes: &[Node], verb: &str, paths: &[&str]) -> Result<u8> {
    if nodes.is_empty() {
        remark(if verb == "-sst" { "No sharetree" } else { "no sharetree element" });
        return Ok((verb != "-sst").into());
    }
    match verb {
        "-sstree" => tree_file::write(out, nodes)?,
        "-sst" => nodes.iter().try_for_each(|Node { depth, name, shares, .. }| {
            writeln!(out, "{}{name}={shares}", "   ".repeat(*depth as usize))
        })?,
        _ => {
            for mut path in paths.iter().map(|path| node_path(path)) {
                let top = locate(nodes, &path)
                    .map_err(|error: ShareError| anyhow::anyhow!(wording::error(&error)))?;
                for node in &nodes[top..subtree_end(nodes, top)] {
                    path.truncate((node.depth as usize).saturating_sub(1));
                    path.extend((node.depth > 0).then(|| node.name.clone()));
                    writeln!(out, "/{}={}", path.join("/"), node.shares)?;
                }
            }
        }
    }
    Ok(0)
}

fn show_names<'a>(
    out: &mut impl Write,
    party: Party,
    names: impl ExactSizeIterator<Item = &'a String>,
) -> Result<u8> {
    if names.len() == 0 {
        remark(format!("no {} list defined", wording::party(party)));
        return Ok(1);
    }
    names.into_iter().try_for_each(|name| writeln!(out, "{}", printable(name)))?;
    Ok(0)
}

fn node_path(text: &str) -> NodePath {
    text.split('/').filter(|name| !name.is_empty()).map(Into::into).collect()
}

fn node_shares(text: &str) -> Result<(NodePath, u32)> {
    let parsed =
        text.split_once('=').and_then(|(path, shares)| Some((node_path(path), shares.parse().ok()?)));
    parsed.with_context(|| {
        format!("{text:?} is not a path and a whole number of shares, such as /physics/alice=5")
    })
}

fn report_nodes(doing: &str, items: &[&str]) {
    items.iter().flat_map(|&item| [doing, item]).chain(["modified sharetree"]).for_each(remark);
}

fn announce(deed: String) {
    remark(format!("{} {deed}", user_at_host()));
}
