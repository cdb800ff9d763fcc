//! What a job's options add up to. A later one overrides an earlier one, or adds to its list.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fairing_messages::Timestamp;
use fairing_messages::job::{Array, JobSpec, Warning};
use fairing_messages::request::Alteration;
use fairing_node::client::Client;
use nix::sys::signal::Signal;

use super::arguments::Given;
use super::resources::full_name;
use super::site::Site;
use super::tables::QSUB;
use super::values::{TaskRange, parse_moment};
use super::{directives, exports, notes, places, resources, selection};
use crate::commands::launch;

/// Most programs die of the notice, so it must not cost them much of their time.
const NOTICE: Duration = Duration::from_secs(1);
const MAX_NESTED_FILES: u32 = 8;

#[derive(Clone, Default)]
pub struct Request {
    pub name: Option<String>,
    pub account: Option<String>,
    project: Option<String>,
    pub queues: Vec<String>,
    pub resources: Vec<(String, String)>,
    /// The parallel environment, and its range of slots.
    pub parallel: Option<(String, String)>,
    priority: Option<i32>,
    begin: Option<Timestamp>,
    pub tasks: Option<TaskRange>,
    task_limit: Option<u32>,
    after: Vec<String>,
    after_each: Vec<String>,
    rerun: bool,
    pub notify: bool,
    pub held: bool,
    pub directory: Option<PathBuf>,
    pub stdin: Option<OsString>,
    pub stdout: Option<OsString>,
    pub stderr: Option<OsString>,
    pub joins_streams: bool,
    pub shell: Option<OsString>,
    pub is_binary: bool,
    pub without_shell: bool,
    pub exports_all: bool,
    pub variables: Vec<(String, OsString)>,
    pub prefix: Option<OsString>,
    pub terse: bool,
    pub waits: bool,
    /// Requests are only preferences from here on, and Fairing weighs none.
    is_soft: bool,
    nested_files: u32,
}

impl Request {
    /// From the site's file of defaults, then the user's, then this folder's.
    pub fn defaults() -> Result<Self> {
        let here = Some(PathBuf::from(".sge_request")).filter(|path| path.is_file());
        let mut request = Self::default();
        directives::default_files("sge_request").chain(here).try_for_each(|path| request.read_file(&path))?;
        Ok(request)
    }

    fn read_file(&mut self, path: &Path) -> Result<()> {
        ensure!(self.nested_files < MAX_NESTED_FILES, "files of options include each other without end");
        let text = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        self.nested_files += 1;
        self.take_lines(&path.to_string_lossy(), directives::of_file(&QSUB, &text))?;
        self.nested_files -= 1;
        Ok(())
    }

    pub fn take_lines(
        &mut self,
        file: &str,
        lines: impl Iterator<Item = (usize, Result<Vec<Given>>)>,
    ) -> Result<()> {
        for (number, options) in lines {
            let taken = options.and_then(|options| options.iter().try_for_each(|given| self.take_one(given)));
            taken.with_context(|| format!("{file}, line {number}"))?;
        }
        self.is_soft = false;
        Ok(())
    }

    pub fn take<'a>(&mut self, options: impl IntoIterator<Item = &'a Given>) -> Result<()> {
        options.into_iter().try_for_each(|given| self.take_one(given))
    }

    fn take_one(&mut self, given: &Given) -> Result<()> {
        let (text, raw) = (|| given.text().into_owned(), || given.values.first().cloned());
        match given.name {
            "-@" => self.read_file(given.values[0].as_ref())?,
            "-A" => self.account = Some(text()),
            "-C" => self.prefix = raw(),
            "-N" => self.name = Some(checked_name(text())?),
            "-P" => self.project = Some(text()),
            "-S" => self.shell = Some(for_all_hosts(given)?),
            "-V" => self.exports_all = true,
            "-a" => self.begin = Some(parse_moment(&text())?),
            "-b" => self.is_binary = given.is_yes()?,
            "-clear" => *self = Self { nested_files: self.nested_files, ..Self::default() },
            "-cwd" => self.directory = Some(".".into()),
            "-e" => self.stderr = Some(for_all_hosts(given)?),
            "-h" => self.held = true,
            "-hard" | "-soft" => self.is_soft = given.name == "-soft",
            "-hold_jid" => self.after.extend(jobs(given)),
            "-hold_jid_ad" => self.after_each.extend(jobs(given)),
            "-i" => self.stdin = Some(for_all_hosts(given)?),
            "-j" => self.joins_streams = given.is_yes()?,
            "-l" | "-q" if self.is_soft => {}
            "-l" => {
                for item in given.list().iter().flat_map(|item| item.split_whitespace()) {
                    let (name, value) = item.split_once('=').unwrap_or((item, "true"));
                    self.resources.retain(|(earlier, _)| full_name(earlier) != full_name(name));
                    self.resources.push((name.into(), value.into()));
                }
            }
            "-notify" => self.notify = true,
            "-now" => ensure!(!given.is_yes()?, "Fairing does not support -now y; a job waits for its turn"),
            "-o" => self.stdout = Some(for_all_hosts(given)?),
            "-p" => {
                let priority = text().parse().ok().filter(|priority| (-1023..=1024).contains(priority));
                self.priority = Some(priority.context("-p takes a number from -1023 to 1024")?);
            }
            "-pe" => self.parallel = Some((text(), given.values[1].to_string_lossy().into())),
            "-q" => self.queues = given.list(),
            "-r" => self.rerun = given.is_yes()?,
            "-shell" => self.without_shell = !given.is_yes()?,
            "-sync" => self.waits = given.is_yes()?,
            "-t" => self.tasks = Some(text().parse()?),
            "-tc" => self.task_limit = Some(text().parse().ok().context("-tc takes a number of tasks")?),
            "-terse" => self.terse = true,
            "-v" => self.variables.extend(exports::parse(given.values[0].as_bytes())?),
            "-w" => ensure!(
                ["e", "w", "n"].contains(&&*text()),
                "Fairing does not support -w {}; it checks every job as it is submitted",
                text()
            ),
            "-wd" => self.directory = raw().map(Into::into),
            // The command's own.
            "-inherit" | "-noshell" | "-nostdin" | "-pty" | "-u" | "-verbose" => {}
            other => unreachable!("{other} is listed as honoured"),
        }
        Ok(())
    }

    pub fn is_array(&self) -> bool {
        self.tasks.is_some()
    }

    /// As if the job had been submitted with it, beside those of its own resources that it does not name.
    pub fn on_top_of(&self, job: &JobSpec) -> Self {
        let mut own = resources::describe(job);
        // Memory is worked out from the slots.
        own.extend(self.parallel.is_none().then(|| ("slots".into(), job.resources.cpus.to_string())));
        own.retain(|(own, _)| self.resources.iter().all(|(name, _)| full_name(name) != own));
        Self { resources: [own, self.resources.clone()].concat(), ..self.clone() }
    }

    pub fn alteration(&self, site: &mut Site<'_>) -> Result<Alteration> {
        let mut asked = Alteration {
            name: self.name.clone(),
            project: self.project.clone(),
            priority: self.priority,
            begin: self.begin,
            // To Grid Engine, 0 is no limit.
            array_limit: self.task_limit.map(|limit| if limit == 0 { u32::MAX } else { limit }),
            ..Alteration::default()
        };
        if let Some((name, range)) = &self.parallel {
            resources::spread(&mut asked, site.parallel_environment(name)?.1, range)?;
        }
        places::choose_queue(site, &mut asked, &self.queues)?;
        resources::request(site, &mut asked, &self.resources)?;
        if self.notify && asked.warning.is_none() && asked.wish.time > Some(NOTICE) {
            asked.warning = Some(Warning { signal: (Signal::SIGUSR2 as u8).into(), before: NOTICE });
        }
        Ok(asked)
    }

    /// Without its files. `program` names it, unless `-N` has.
    pub fn spec(&self, client: &mut Client, program: &OsString, directory: &Path) -> Result<JobSpec> {
        let mut site = Site::new(client);
        let asked = self.alteration(&mut site)?;
        let parallel = match &self.parallel {
            Some((name, range)) => Some((site.parallel_environment(name)?.0, range.as_str())),
            None => None,
        };
        Ok(JobSpec {
            array: self
                .tasks
                .map(|range| range.indexes())
                .transpose()?
                .map(|indexes| Array { indexes, limit: self.task_limit.filter(|&limit| limit > 0) }),
            after: selection::predecessors(site.client, &self.after, &self.after_each)?,
            rerun: self.rerun,
            dialect: Some(notes::write(self, parallel, program, directory).into()),
            ..launch::spec(&asked, std::slice::from_ref(program))
        })
    }
}

/// Scripts that chain jobs give the first one `NONE` to wait for.
fn jobs(given: &Given) -> impl Iterator<Item = String> {
    given.list().into_iter().filter(|job| !job.eq_ignore_ascii_case("none"))
}

/// A name stands in for an id, is matched by patterns, and is part of a file's name.
fn checked_name(name: String) -> Result<String> {
    let flaw = match name.chars().find(|&c| c.is_control() || "/:@\\*?".contains(c)) {
        Some(found) => format!("cannot contain {found:?}"),
        None if name.starts_with(|c: char| c.is_ascii_digit()) => "cannot start with a digit".into(),
        None => return Ok(name),
    };
    bail!("denied: \"{name}\" is not a valid object name ({flaw})")
}

/// Grid Engine takes `HOST:PATH,...` here, and `:PATH` for a path that has a colon.
fn for_all_hosts(given: &Given) -> Result<OsString> {
    let path = given.values[0].as_bytes();
    let first_part = path.split(|&byte| byte == b'/').next().unwrap_or_default();
    ensure!(
        path.starts_with(b":") || !first_part.contains(&b':'),
        "Fairing does not support a path for one host, as in {} {}; put a colon first if it is just a path",
        given.name,
        given.text()
    );
    Ok(std::ffi::OsStr::from_bytes(path.strip_prefix(b":").unwrap_or(path)).into())
}
