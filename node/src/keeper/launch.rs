//! From a job's definition to its first process. All of this runs on a spawner thread.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use fairing_messages::job::{LaunchError, LaunchStage, Program, User};
use fairing_messages::keeper::{Briefing, Definition, Site};
use fairing_messages::step::Plan;
use fairing_messages::{AttemptId, Environment, OsText, codec};
use nix::unistd::{getegid, geteuid};
use rustix::fs::MemfdFlags;
use tempfile::TempPath;

use crate::home::Home;
use crate::job_environment::{Added, Inherited, output_path};
use crate::step_server;
use crate::sys::open_files;
use crate::sys::spawn::{Credentials, Invocation, OutputFile, Progress, Spawn, c_string};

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
}

/// What the tasks of one job share. It is worked out by the first of them that can.
pub struct Template {
    pub definition: Arc<Definition>,
    prepared: OnceLock<Prepared>,
}

struct Prepared {
    credentials: Option<Credentials>,
    invocation: Invocation,
    environment: Inherited,
    directory: CString,
    _script: Option<TempPath>,
}

pub struct Launch {
    pub surroundings: Arc<Surroundings>,
    pub template: Arc<Template>,
    pub attempt: AttemptId,
    pub gpus: Vec<u32>,
    pub cgroup: Option<OwnedFd>,
    /// For a step server: its plan and its scratch folder.
    pub step: Option<(Arc<Plan>, OsText)>,
}

impl Template {
    pub fn new(definition: Arc<Definition>) -> Arc<Self> {
        Arc::new(Self { definition, prepared: OnceLock::new() })
    }

    /// A failure is not kept, since its cause may have passed by the next task.
    fn prepared(&self, program: &Program, home: &Home) -> Result<&Prepared, LaunchError> {
        match self.prepared.get() {
            Some(prepared) => Ok(prepared),
            None => self.prepare(program, home).map(|fresh| self.prepared.get_or_init(|| fresh)),
        }
    }

    fn prepare(&self, program: &Program, home: &Home) -> Result<Prepared, LaunchError> {
        let record = &self.definition.record;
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
            arguments.splice(
                ..1.min(arguments.len()),
                interpreter(&text.0).into_iter().chain([file.as_os_str().as_bytes()]),
            );
        }
        Ok(Prepared {
            credentials,
            invocation: Invocation::new(arguments, program.environment.get("PATH")),
            environment: Inherited::new(&program.environment),
            directory: c_string(&program.directory.0),
            _script: script,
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

impl Launch {
    pub fn run(&self, progress: &Progress) -> Result<(), LaunchError> {
        let Surroundings { home, site, .. } = &*self.surroundings;
        let is_array_task = self.template.definition.record.spec.array.is_some();
        let added = Added::for_task(self.attempt.task, is_array_task, site, home.path(), &self.gpus);
        match (&self.step, &self.template.definition.program) {
            (Some((plan, scratch)), _) => {
                let (plan, scratch, site, gpus) =
                    (plan.clone(), scratch.clone(), site.clone(), self.gpus.clone());
                self.start_step_server(
                    &Briefing { plan, site, gpus, is_array_task, home: home.path().into(), scratch },
                    &added,
                    progress,
                )
            }
            (None, Some(program)) => self.start_program(program, &added.listed(), progress),
            (None, None) => Err(unprepared("the program", &io::ErrorKind::NotFound.into())),
        }
    }

    fn start_program(
        &self,
        program: &Program,
        added: &Added,
        progress: &Progress,
    ) -> Result<(), LaunchError> {
        let prepared = self.template.prepared(program, &self.surroundings.home)?;
        let spec = &self.template.definition.record.spec;
        // A file that holds the output of other tasks, or of an earlier attempt, is added to.
        let open = |pattern| {
            let (path, per_task) = output_path(pattern, self.attempt.task);
            OutputFile::new(&path, self.attempt.number == 1 && (per_task || spec.array.is_none()))
        };
        let files: Vec<OutputFile> = spec
            .files
            .iter()
            .flat_map(|files| [&files.stdout].into_iter().chain(&files.stderr))
            .map(open)
            .collect();
        let spawn = Spawn {
            invocation: &prepared.invocation,
            environment: &prepared.environment.with(added),
            descriptors: &[self.null(); 3],
            files: &files,
            cgroup: self.cgroup.as_ref().map(AsFd::as_fd),
            credentials: prepared.credentials.as_ref(),
            directory: Some(&prepared.directory),
            umask: program.umask,
            open_files: open_files::change_to(program.open_files),
            terminal: false,
            subreaper: self.cgroup.is_none(),
        };
        spawn.start(progress)
    }

    fn start_step_server(
        &self,
        briefing: &Briefing,
        added: &Added,
        progress: &Progress,
    ) -> Result<(), LaunchError> {
        let write = || {
            let mut file = File::from(rustix::fs::memfd_create("briefing", MemfdFlags::CLOEXEC)?);
            file.write_all(&codec::encode(briefing))?;
            file.rewind().map(|()| file)
        };
        let input = write().map_err(|error| unprepared("the step's plan", &error))?;
        let mut environment = Environment::default();
        step_server::settings(&self.surroundings.home, &mut environment);
        let (environment, credentials) =
            (Inherited::new(&environment), credentials(&self.template.definition.record.owner)?);
        // Only the keeper's own user may write to its log.
        let log = io::stderr().as_fd().try_clone_to_owned().ok().filter(|_| credentials.is_none());
        let spawn = Spawn {
            invocation: &Invocation::helper(step_server::NAME),
            environment: &environment.with(added),
            descriptors: &[input.as_fd(), self.null(), log.as_ref().map_or(self.null(), AsFd::as_fd)],
            files: &[],
            cgroup: self.cgroup.as_ref().map(AsFd::as_fd),
            credentials: credentials.as_ref(),
            directory: None,
            umask: 0o077,
            open_files: None,
            terminal: false,
            subreaper: true,
        };
        // Whatever goes wrong here, the user's program has had no part in it.
        spawn.start(progress).map_err(|error| match error.stage {
            LaunchStage::Execute | LaunchStage::Interpreter => {
                LaunchError { stage: LaunchStage::Prepare, subject: "the step server".into(), ..error }
            }
            _ => error,
        })
    }

    fn null(&self) -> BorrowedFd<'_> {
        self.surroundings.null.as_fd()
    }
}
