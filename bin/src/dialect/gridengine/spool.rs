//! The users and projects of a Grid Engine flat-file spool, with their usage.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fairing_actors::share::MAX_USAGE;
use fairing_messages::Timestamp;
use fairing_messages::share::{Amounts, History, Import, Payer};

use super::fields::{Field, items};
use super::records::{PROJECT_KEYS, Record, USER_KEYS, name_in};
use crate::commands::shares::source::{self, Mistake, excerpt};

const USAGE_KEYS: [&str; 5] =
    ["usage", "usage_time_stamp", "long_term_usage", "project", "debited_job_usage"];
const ACCESS_LIST_KEYS: [&str; 5] = ["name", "type", "oticket", "fshare", "entries"];

pub fn read(folder: &Path, now: Timestamp) -> Result<Import> {
    let (users, projects) = (files(&folder.join("users"))?, files(&folder.join("projects"))?);
    ensure!(
        users.is_some() || projects.is_some(),
        "{} has neither users/ nor projects/; give qmaster's spool folder",
        folder.display()
    );
    let (mut import, mut payers) = (Import::default(), HashSet::new());
    let mut add = |field: Option<&Field>, payer: Payer, history| {
        let is_first = payers.insert(payer.clone());
        import.usage.push((payer, history));
        is_first.then_some(()).ok_or_else(|| {
            Mistake::new(field.map_or(1, |field| field.line), "the spool has this name's usage twice")
        })
    };
    for path in users.unwrap_or_default() {
        import.users.push(source::read(&path, |text| {
            let record = Record::parse(text, &[USER_KEYS, USAGE_KEYS].concat())?;
            let (user, history) = (record.user()?, history(&record, now)?);
            let payer = |project| Payer { user: Some(user.name.clone()), project };
            add(record.get("name"), payer(None), history)?;
            for field in record.all("project") {
                for (project, decayed, long_term) in project_usage(field)? {
                    add(Some(field), payer(Some(project)), History { decayed, long_term, at: history.at })?;
                }
            }
            Ok(user)
        })?);
    }
    let lists = access_lists(&folder.join("usersets"))?;
    for path in projects.unwrap_or_default() {
        import.projects.push(source::read(&path, |text| {
            let record = Record::parse(text, &[PROJECT_KEYS, USAGE_KEYS].concat())?;
            let mut project = record.project()?;
            (project.allowed, project.excluded) =
                (members(&project.allowed, &lists), members(&project.excluded, &lists));
            let group = project.excluded.iter().find(|name| name.starts_with('@'));
            if let Some((group, field)) = group.zip(record.get("xacl")) {
                let problem =
                    format!("the group {} cannot be shut out; list its users instead", excerpt(group));
                return Err(field.mistake(problem));
            }
            let payer = Payer { user: None, project: Some(project.name.clone()) };
            add(record.get("name"), payer, history(&record, now)?)?;
            Ok(project)
        })?);
    }
    Ok(import)
}

fn access_lists(folder: &Path) -> Result<HashMap<String, Vec<String>>> {
    let parse = |text: &str| {
        let record = Record::parse(text, &ACCESS_LIST_KEYS)?;
        Ok((record.name()?, record.names("entries")?))
    };
    files(folder)?.iter().flatten().map(|path| source::read(path, parse)).collect()
}

/// An empty list keeps its name, since a project with no `acl` at all is open.
fn members(names: &[String], lists: &HashMap<String, Vec<String>>) -> Vec<String> {
    let of = |name| {
        lists.get(name).filter(|users| !users.is_empty()).map_or(std::slice::from_ref(name), Vec::as_slice)
    };
    BTreeSet::from_iter(names.iter().flat_map(of)).into_iter().cloned().collect()
}

/// Hidden files are qmaster's unfinished writes.
fn files(folder: &Path) -> Result<Option<Vec<PathBuf>>> {
    let entries = match folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        entries => entries.with_context(|| format!("cannot read {}", folder.display()))?,
    };
    let visible = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<PathBuf> = visible.map(|entry| entry.path()).collect();
    paths.sort();
    Ok(Some(paths))
}

fn history(record: &Record, now: Timestamp) -> Result<History, Mistake> {
    let list =
        |key| record.get(key).map_or(Ok(Amounts::default()), |field| amounts(field, &tight(&field.value)));
    let at = match record.number::<u32>("usage_time_stamp")? {
        0 => now,
        seconds => Timestamp(u64::from(seconds) * 1000).min(now),
    };
    Ok(History { decayed: list("usage")?, long_term: list("long_term_usage")?, at })
}

/// Without blanks around commas and equals signs, so that blanks separate only what they must.
fn tight(text: &str) -> String {
    [",", "="].into_iter().fold(text.into(), |text: String, sign| {
        text.split(sign).map(str::trim).collect::<Vec<_>>().join(sign)
    })
}

/// Each entry is a project, the user's decayed usage in it and their long-term usage, and ends in `;`.
fn project_usage(field: &Field) -> Result<Vec<(String, Amounts, Amounts)>, Mistake> {
    let entry = |entry: &str| match entry.split_whitespace().collect::<Vec<_>>()[..] {
        [name, decayed, long_term] | ["project", name, decayed, long_term] => {
            Ok((name_in(field, name)?, amounts(field, decayed)?, amounts(field, long_term)?))
        }
        _ => Err(field.mistake(format!("{} is not a project's name and two lists of usage", excerpt(entry)))),
    };
    tight(&field.value).split(';').filter(|entry| items(entry.trim()).next().is_some()).map(entry).collect()
}

/// Grid Engine records much else, which no share depends on.
fn amounts(field: &Field, list: &str) -> Result<Amounts, Mistake> {
    let mut amounts = Amounts::default();
    for item in items(list) {
        let mistake = || field.mistake(format!("{} is not usage such as cpu=12.5", excerpt(item)));
        let (name, number) = item.split_once('=').ok_or_else(mistake)?;
        let amount = match name {
            "cpu" => &mut amounts.cpu,
            "mem" => &mut amounts.mem,
            "io" => &mut amounts.io,
            "gpu" => &mut amounts.gpu,
            _ => continue,
        };
        *amount =
            number.parse().ok().filter(|number| (0.0..=MAX_USAGE).contains(number)).ok_or_else(mistake)?;
    }
    Ok(amounts)
}
