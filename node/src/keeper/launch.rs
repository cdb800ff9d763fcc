//! From a job's definition to the first process of one of its units. All of this runs on a spawner thread.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use fairing_actors::exec::custody::{Grant, Work};
use fairing_messages::job::{Cause, JobRecord, LaunchError, LaunchStage, Outcome, Program, User};
use fairing_messages::keeper::{Briefing, Site};
use fairing_messages::step::Plan;
use fairing_messages::{Environment, OsText, codec};
use nix::unistd::{getegid, geteuid};
use rustix::fs::MemfdFlags;
use tempfile::TempPath;

use super::cgroup::Cell;
use super::folders::Temporary;
use super::inspection::in_scratch;
use super::{hooks, notice};
use crate::home::Home;
use crate::job_environment::{Added, Inherited, TEMPORARY, host_file, output_path};
use crate::sys::spawn::{Credentials, Invocation, OutputFile, Progress, Spawn, c_string};
use crate::sys::{open_files, process_limits, processors};
use crate::{Facts, Wording, step_server};

pub fn unprepared(subject: &str, error: &io::Error) -> LaunchError {
    // tempfile adds the path to an error, and then only the text still has the number.
    let in_text = || error.to_string().split_once("(os error ")?.1.split_once(')')?.0.parse().ok();
    LaunchError {
        stage: LaunchStage::Prepare,
        subject: subject.into(),
        errno: error.raw_os_error().or_else(in_text).unwrap_or(libc::EIO),
    }
}

/// What every launch on this host needs.
pub struct Surroundings {
    pub home: Home,
    pub site: Site,
    pub null: File,
    pub processors: u32,
    pub wording: Wording,
}

/// What the tasks of one job share. It is worked out by the first of them that can.
#[derive(Default)]
pub struct Template(OnceLock<Prepared>);

struct Prepared {
    credentials: Option<Credentials>,
    invocation: Invocation,
    environment: Inherited,
    directory: CString,
    script: Option<TempPath>,
}

pub struct Launch {
    pub surroundings: Arc<Surroundings>,
    pub grant: Arc<Grant>,
    pub work: Work,
    /// For a batch program.
    pub template: Option<Arc<Template>>,
    /// For the job's own processes.
    pub quarters: Option<(Arc<Cell>, Arc<Temporary>)>,
    /// One that it has to itself.
    pub cgroup: Option<File>,
    /// For a step server: its scratch folder, and the pipe that brings signals for its ranks.
    pub step: Option<(PathBuf, OwnedFd)>,
    /// The processors of the program, or of each rank.
    pub affinities: Vec<Vec<u32>>,
}

impl Template {
    /// A failure is not kept, since its cause may have passed by the next task.
    fn prepared(&self, record: &JobRecord, program: &Program, home: &Home) -> Result<&Prepared, LaunchError> {
        match self.0.get() {
            Some(prepared) => Ok(prepared),
            None => Self::prepare(record, program, home).map(|fresh| self.0.get_or_init(|| fresh)),
        }
    }

    fn prepare(record: &JobRecord, program: &Program, home: &Home) -> Result<Prepared, LaunchError> {
        let credentials = credentials(&record.owner)?;
        let spool = |text: &OsText| {
            let mut file =
                tempfile::Builder::new().prefix(&format!("job-{}.", record.id)).tempfile_in(home.spool())?;
            file.write_all(&text.0)?;
            rustix::fs::fchmod(&file, rustix::fs::Mode::from_raw_mode(0o500))?;
            std::os::unix::fs::fchown(&file, Some(record.owner.uid), None)?;
            Ok(file.into_temp_path())
        };
        let script = program
            .script
            .as_deref()
            .map(spool)
            .transpose()
            .map_err(|error| unprepared("the script", &error))?;
        let mut arguments: Vec<&[u8]> = program.arguments.iter().map(|word| &word.0[..]).collect();
        if let (Some(text), Some(file)) = (&program.script, &script) {
            let chosen: Vec<&[u8]> = program.interpreter.iter().map(|word| &word.0[..]).collect();
            let interpreter = if chosen.is_empty() { interpreter(&text.0) } else { chosen };
            arguments.splice(
                ..1.min(arguments.len()),
                interpreter.into_iter().chain([file.as_os_str().as_bytes()]),
            );
        }
        Ok(Prepared {
            credentials,
            invocation: Invocation::new(arguments, program.environment.get("PATH")),
            environment: Inherited::new(&program.environment),
            directory: c_string(&program.directory.0),
            script,
        })
    }
}

/// Reads `#!` as the kernel would, so that the spool need not be on a file system that allows programs.
fn interpreter(script: &[u8]) -> Vec<&[u8]> {
    let first_line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let Some(line) = first_line.strip_prefix(b"#!").map(<[u8]>::trim_ascii).filter(|line| !line.is_empty())
    else {
        return vec![b"/bin/sh"];
    };
    line.splitn(2, u8::is_ascii_whitespace).map(<[u8]>::trim_ascii).collect()
}

/// Nothing, if the keeper is that user already.
fn credentials(owner: &User) -> Result<Option<Credentials>, LaunchError> {
    let refused = |errno| LaunchError { stage: LaunchStage::User, subject: owner.name.clone(), errno };
    let is_keeper = owner.uid == geteuid().as_raw();
    if is_keeper && (owner.gid == getegid().as_raw() || !geteuid().is_root()) {
        return Ok(None);
    }
    // The same number under another name is somebody else.
    let account = nix::unistd::User::from_uid(owner.uid.into()).map_err(|errno| refused(errno as i32))?;
    let account = account.filter(|account| account.name == owner.name).ok_or(refused(libc::ENOENT))?;
    let groups = nix::unistd::getgrouplist(&c_string(account.name.as_bytes()), account.gid)
        .map_err(|errno| refused(errno as i32))?;
    // The gid is only the word of the submitting host, whose root can claim any.
    let gid = if groups.contains(&owner.gid.into()) { owner.gid } else { account.gid.as_raw() };
    Ok(Some(Credentials { uid: owner.uid, gid, groups: groups.into_iter().map(Into::into).collect() }))
}

fn missing(what: &str) -> LaunchError {
    unprepared(what, &io::ErrorKind::NotFound.into())
}

fn log() -> Option<OwnedFd> {
    io::stderr().as_fd().try_clone_to_owned().ok()
}

impl Launch {
    pub fn run(&self, progress: &Progress) -> Result<(), LaunchError> {
        let (Surroundings { home, site, .. }, grant) = (&*self.surroundings, &*self.grant);
        let added = Added::for_task(grant.attempt.task, self.is_array_task(), site, home.path())
            .with_gpus(site, &grant.gpus);
        match &self.work {
            Work::Prolog => self.start_hook(&grant.settings.prolog, None, added, progress),
            Work::Program => self.start_program(added, progress),
            Work::Step(plan, _) => self.start_step_server(plan, &added, progress),
            Work::Notice(cause) => self.start_notice(cause, added, progress),
            Work::Epilog(outcome) => self.start_hook(&grant.settings.epilog, Some(outcome), added, progress),
        }
    }

    fn record(&self) -> &JobRecord {
        &self.grant.definition.record
    }

    fn is_array_task(&self) -> bool {
        self.record().spec.array.is_some()
    }

    fn temporary(&self) -> Result<PathBuf, LaunchError> {
        let (_, folder) = self.quarters.as_ref().ok_or_else(|| missing("a temporary folder"))?;
        folder.path().map_err(|error| in_scratch(folder.scratch(), &error))
    }

    fn program(&self) -> Result<&Program, LaunchError> {
        self.grant.definition.program.as_deref().ok_or_else(|| missing("the program"))
    }

    /// Adds the cgroups, which are the same whatever is started.
    fn start(&self, spawn: Spawn<'_>, progress: &Progress) -> Result<(), LaunchError> {
        let cell = self.quarters.as_ref().map(|(cell, _)| &**cell);
        let cgroup = self.cgroup.as_ref().map(AsFd::as_fd).or_else(|| cell?.folder());
        let controllers =
            &cell.map(|cell| cell.controllers(matches!(self.work, Work::Program))).unwrap_or_default();
        Spawn { cgroup, controllers, subreaper: spawn.subreaper || cgroup.is_none(), ..spawn }.start(progress)
    }

    fn start_program(&self, mut added: Added, progress: &Progress) -> Result<(), LaunchError> {
        let (program, template) =
            (self.program()?, self.template.as_ref().ok_or_else(|| missing("the program"))?);
        let prepared = template.prepared(self.record(), program, &self.surroundings.home)?;
        let temporary = self.temporary()?;
        added.set(TEMPORARY, &temporary);
        let (paths, is_own): (Vec<_>, Vec<_>) =
            self.output_patterns().map(|pattern| self.fill_in(pattern)).unzip();
        let files = self.record().spec.files.as_ref();
        // A file that holds the output of other tasks, or of an earlier attempt, is added to.
        let keeps_all = self.grant.is_rerun || files.is_some_and(|files| files.append);
        let open = |(path, is_own): (&PathBuf, bool)| {
            OutputFile::new(path, !keeps_all && (is_own || !self.is_array_task()))
        };
        let input = files.and_then(|files| files.stdin.as_ref()).map(|pattern| self.fill_in(pattern).0);
        let input = input.map(|path| c_string(path.as_os_str().as_bytes()));

        let host_file = host_file(&temporary);
        let facts = Facts {
            record: self.record(),
            attempt: self.grant.attempt,
            is_rerun: self.grant.is_rerun,
            seats: &self.grant.seats,
            program: (prepared.script.as_deref())
                .or(program.arguments.first().map(OsText::as_path))
                .ok_or_else(|| missing("the program"))?,
            environment: &program.environment,
            directory: program.directory.as_path(),
            temporary: &temporary,
            host_file: &host_file,
            outputs: &paths,
            home: self.surroundings.home.path(),
        };
        let greeting = self
            .record()
            .spec
            .dialect
            .as_ref()
            .map(|_| (self.surroundings.wording.greet)(&facts))
            .unwrap_or_default();
        let (added, descriptors) = (added.listed().with_dialect(greeting.variables), [self.null(); 3]);
        let environment = prepared.environment.with(&added);
        let spawn = Spawn {
            files: &paths.iter().zip(is_own).map(open).collect::<Vec<_>>(),
            input: input.as_deref(),
            note: greeting.host_file.map(|text| (c_string(host_file.as_os_str().as_bytes()), text)),
            affinity: self.affinities.first().map(|own| processors::mask(own)),
            credentials: prepared.credentials.as_ref(),
            directory: Some(&prepared.directory),
            umask: program.umask,
            open_files: open_files::change_to(program.open_files),
            limits: &process_limits::change_to(&program.limits),
            ..Spawn::new(&prepared.invocation, &environment, &descriptors)
        };
        self.start(spawn, progress)
    }

    fn fill_in(&self, pattern: &OsText) -> (PathBuf, bool) {
        output_path(pattern, self.grant.attempt.task, &self.surroundings.site.name)
    }

    /// Standard output's, and then standard error's if that has its own.
    fn output_patterns(&self) -> impl Iterator<Item = &OsText> {
        self.record().spec.files.iter().flat_map(|files| [&files.stdout].into_iter().chain(&files.stderr))
    }

    fn start_step_server(
        &self,
        plan: &Arc<Plan>,
        added: &Added,
        progress: &Progress,
    ) -> Result<(), LaunchError> {
        let Surroundings { home, site, processors, .. } = &*self.surroundings;
        let (scratch, signals) = self.step.as_ref().ok_or_else(|| missing("the step's folder"))?;
        let briefing = Briefing {
            plan: plan.clone(),
            site: site.clone(),
            gpus: self.grant.gpus.clone(),
            is_array_task: self.is_array_task(),
            home: home.path().into(),
            scratch: scratch.into(),
            temporary: self.temporary()?.into(),
            kill_grace: self.grant.settings.kill_grace,
            processors: *processors,
            affinities: self.affinities.clone(),
        };
        let write = || {
            let mut file = File::from(rustix::fs::memfd_create("briefing", MemfdFlags::CLOEXEC)?);
            file.write_all(&codec::encode(&briefing))?;
            file.rewind().map(|()| file)
        };
        let input = write().map_err(|error| unprepared("the step's plan", &error))?;
        let mut environment = Environment::default();
        step_server::settings(home, &mut environment);
        let (environment, credentials) = (Inherited::new(&environment), credentials(&self.record().owner)?);
        // Only the keeper's own user may write to its log.
        let log = log().filter(|_| credentials.is_none());
        let (invocation, environment) = (Invocation::helper(step_server::NAME), environment.with(added));
        let descriptors =
            [input.as_fd(), self.null(), log.as_ref().map_or(self.null(), AsFd::as_fd), signals.as_fd()];
        let spawn = Spawn {
            credentials: credentials.as_ref(),
            subreaper: true,
            ..Spawn::new(&invocation, &environment, &descriptors)
        };
        self.start(spawn, progress).map_err(|error| match error.stage {
            // The user has more processes than they are allowed.
            LaunchStage::Execute if error.errno == libc::EAGAIN => {
                LaunchError { stage: LaunchStage::User, subject: self.record().owner.name.clone(), ..error }
            }
            // Whatever else goes wrong here, the user's program has had no part in it.
            LaunchStage::Execute | LaunchStage::Interpreter => {
                LaunchError { stage: LaunchStage::Prepare, subject: "the step server".into(), ..error }
            }
            _ => error,
        })
    }

    fn start_notice(&self, cause: &Cause, mut added: Added, progress: &Progress) -> Result<(), LaunchError> {
        added.set(notice::VARIABLE, (self.surroundings.wording.limit)(self.record().id, cause));
        let (invocation, environment, descriptors) =
            (Invocation::helper(notice::NAME), added.entries(), [self.null(); 3]);
        let file =
            self.output_patterns().last().map(|pattern| OutputFile::new(&self.fill_in(pattern).0, false));
        let credentials = credentials(&self.record().owner)?;
        let spawn = Spawn {
            files: file.as_slice(),
            credentials: credentials.as_ref(),
            umask: self.program()?.umask,
            ..Spawn::new(&invocation, &environment, &descriptors)
        };
        self.start(spawn, progress)
    }

    fn start_hook(
        &self,
        path: &Option<OsText>,
        outcome: Option<&Outcome>,
        mut added: Added,
        progress: &Progress,
    ) -> Result<(), LaunchError> {
        hooks::add_facts(&mut added, &self.grant, outcome);
        let (invocation, environment) =
            (Invocation::new(path.iter().map(|path| &path.0[..]), None), added.entries());
        let log = log();
        let log = log.as_ref().map_or(self.null(), AsFd::as_fd);
        self.start(
            Spawn { umask: 0o022, ..Spawn::new(&invocation, &environment, &[self.null(), log, log]) },
            progress,
        )
    }

    fn null(&self) -> BorrowedFd<'_> {
        self.surroundings.null.as_fd()
    }
}
