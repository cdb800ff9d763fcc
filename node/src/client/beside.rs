//! A program on this host that has a job to start steps in, for as long as it runs.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::Instant;

use fairing_messages::JobId;
use fairing_messages::job::{Cause, Exit, JobSpec, LaunchError, LaunchStage, Outcome, Program};
use fairing_messages::request::Allocation;
use nix::sys::signal::Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::{Client, Result};
use crate::job_environment::beside_task;
use crate::sys::{self, Signals};

impl Client {
    /// `greet` gives the program's variables, once the job has started.
    pub fn run_beside_job(
        &mut self,
        spec: JobSpec,
        program: &Program,
        greet: impl FnOnce(&mut Self, &Allocation) -> Result<Vec<(String, OsString)>>,
    ) -> Result<(JobId, Outcome)> {
        self.hold_job(spec, |client, allocation| {
            let environment =
                beside_task(&program.environment, allocation.attempt.task, greet(client, allocation)?);
            let mut words = program.arguments.iter().map(|word| word.as_path());
            let name = words.next().unwrap_or("".as_ref());
            let mut command = Command::new(name);
            match command
                .args(words)
                .env_clear()
                .envs(environment)
                .current_dir(program.directory.as_path())
                .spawn()
            {
                Ok(child) => Ok(Outcome { exit: Some(client.outlast(child)?), cause: None }),
                Err(error) => {
                    let (subject, errno) = (name.display().to_string(), error.raw_os_error().unwrap_or(0));
                    let error = LaunchError { stage: LaunchStage::Execute, subject, errno };
                    Ok(Outcome { exit: Some(error.exit()), cause: Some(Cause::NotStarted(error)) })
                }
            }
        })
    }

    /// Keeps the job alive and passes signals on. The child is told if the job ends first.
    fn outlast(&mut self, mut child: Child) -> Result<Exit> {
        // Only now, or the child would inherit them blocked.
        let signals =
            Signals::catch_unless_nohup(&[SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2])?;
        let pid = Pid::from_raw(child.id() as i32);
        // An interactive shell ignores TERM.
        let mut farewell = Some(if io::stdin().is_terminal() { SIGHUP } else { SIGTERM });
        loop {
            if let Some(status) = child.try_wait()? {
                let code = Exit::Code(status.code().unwrap_or(1) as u8);
                return Ok(status.signal().map_or(code, |signal| Exit::Signal(signal as u8)));
            }
            self.keep_up(Instant::now())?;
            let deadline = self.deadline();
            let agent = self.link.wire.as_mut().map(|wire| (true, wire.prepare()));
            if sys::wait(agent.into_iter().chain([(false, signals.poll_fd())]), &[deadline])?.contains(&true)
            {
                self.link.read();
                while self.next_message().is_some() {}
            }
            // What a terminal sends, the child gets for itself.
            let sent =
                signals.next_signal().filter(|&(signal, from_terminal)| signal != SIGCHLD && !from_terminal);
            for signal in
                sent.map(|(signal, _)| signal).into_iter().chain(farewell.take_if(|_| self.job_has_ended()))
            {
                let _ = kill(pid, signal);
            }
        }
    }
}
