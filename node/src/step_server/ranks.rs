//! The rank processes of a step on this host, and their descriptors.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use bytes::{Buf, Bytes};
use fairing_actors::exec::step::Server;
use fairing_messages::job::{Exit, LaunchError, LaunchStage};
use fairing_messages::keeper::Briefing;
use fairing_messages::pmi::{Parser, Response};
use fairing_messages::step::{Stream, WindowSize};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal};

use super::environment;
use super::pmix::Pmix;
use crate::job_environment::{Inherited, host_file};
use crate::sys::spawn::{Invocation, Progress, Spawn, c_string};
use crate::sys::{children, open_files, process_limits, processors, signal_numbered, terminal};

const READ_SIZE: usize = 256 << 10;
/// Typed twice at the end of the input, in case the last line was unfinished.
const END_OF_FILE: &[u8] = b"\x04\x04";

#[derive(Clone, Copy)]
pub enum Source {
    Output(u32, Stream),
    Pmi(u32),
    Input,
}

#[derive(Default)]
struct Rank {
    outputs: [Option<File>; 2],
    pmi: Option<(UnixStream, Parser)>,
}

#[derive(Default)]
pub struct Ranks {
    ranks: BTreeMap<u32, Rank>,
    running: HashMap<Pid, u32>,
    /// Rank 0's standard input, and what waits to be written to it.
    input: Option<File>,
    queued_input: VecDeque<Option<Bytes>>,
    has_terminal: bool,
    sweeping: bool,
    /// Every process is gone, so a pipe with nothing in it has ended, whoever else may hold it.
    swept: bool,
    /// Where to begin reading, so that no rank's output starves another's.
    turn: u32,
    buffer: Vec<u8>,
}

fn ours(end: impl Into<OwnedFd>) -> io::Result<File> {
    let end = end.into();
    rustix::io::ioctl_fionbio(&end, true)?;
    Ok(end.into())
}

fn would_block<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

impl Ranks {
    pub fn start(
        &mut self,
        briefing: &Briefing,
        host: u32,
        pmix: &Pmix,
        server: &mut Server,
    ) -> io::Result<()> {
        let (plan, program) = (&briefing.plan, &briefing.plan.program);
        let invocation = Invocation::new(
            program.arguments.iter().map(|word| &word.0[..]),
            program.environment.get("PATH"),
        );
        let (inherited, directory) = (Inherited::new(&program.environment), c_string(&program.directory.0));
        let common = environment::for_step(briefing, host);
        let path = c_string(host_file(briefing.temporary.as_path()).as_os_str().as_encoded_bytes());
        let mut note = plan.manner.host_file.clone().map(|text| (path, text));
        self.buffer = vec![0; READ_SIZE];
        for (rank, local_rank) in plan.outline.layout.ranks(host).zip(0..) {
            let added = environment::for_rank(common.clone(), briefing, pmix, host, rank);
            let (added, progress, terminal) =
                (added.listed(), Progress::default(), plan.terminal.filter(|_| rank == 0));
            let unprepared = |error: io::Error| LaunchError {
                stage: LaunchStage::Prepare,
                subject: "the pipes".into(),
                errno: error.raw_os_error().unwrap_or(0),
            };
            let started = self.open(rank, terminal, server).map_err(unprepared).and_then(|theirs| {
                let spawn = Spawn {
                    input: None,
                    note: note.take(),
                    invocation: &invocation,
                    environment: &inherited.with(&added),
                    descriptors: &theirs.each_ref().map(AsFd::as_fd),
                    files: &[],
                    cgroup: None,
                    controllers: &[],
                    affinity: briefing.affinities.get(local_rank as usize).map(|own| processors::mask(own)),
                    credentials: None,
                    directory: Some(&directory),
                    umask: program.umask,
                    open_files: open_files::change_to(program.open_files),
                    limits: &process_limits::change_to(&program.limits),
                    terminal: terminal.is_some(),
                    subreaper: false,
                };
                spawn.start(&progress)
            });
            match started {
                Ok(()) => self.running.extend(progress.pid().map(|pid| (pid, rank))),
                Err(error) => server.on_exit(rank, Err(error), Instant::now()),
            }
        }
        Ok(())
    }

    /// Returns the rank's descriptors, up to [`environment::PMI_DESCRIPTOR`].
    fn open(
        &mut self,
        rank: u32,
        terminal: Option<WindowSize>,
        server: &mut Server,
    ) -> io::Result<[OwnedFd; 4]> {
        let (pmi, their_pmi) = UnixStream::pair()?;
        pmi.set_nonblocking(true)?;
        let (outputs, theirs) = if let Some(size) = terminal {
            let (master, slave) = terminal::open(size)?;
            (self.input, self.has_terminal) = (Some(ours(master.try_clone()?)?), true);
            ([Some(ours(master)?), None], [slave.try_clone()?, slave.try_clone()?, slave, their_pmi.into()])
        } else {
            let stdin = if rank == 0 {
                let (stdin, input) = io::pipe()?;
                self.input = Some(ours(input)?);
                stdin.into()
            } else {
                File::open("/dev/null")?.into()
            };
            let ((output, stdout), (errors, stderr)) = (io::pipe()?, io::pipe()?);
            (
                [Some(ours(output)?), Some(ours(errors)?)],
                [stdin, stdout.into(), stderr.into(), their_pmi.into()],
            )
        };
        outputs.iter().flatten().for_each(|_| server.on_stream_opened());
        self.ranks.insert(rank, Rank { outputs, pmi: Some((pmi, Parser::default())) });
        Ok(theirs)
    }

    pub fn sources(&self, wants_output: bool) -> impl Iterator<Item = (Source, PollFd<'_>)> {
        let input = self.input.iter().filter(|_| !self.queued_input.is_empty());
        let in_turn = self.ranks.range(self.turn..).chain(self.ranks.range(..self.turn));
        let of_ranks = in_turn.flat_map(move |(&rank, state)| {
            let outputs = [Stream::Stdout, Stream::Stderr]
                .into_iter()
                .zip(&state.outputs)
                .filter(move |_| wants_output);
            let outputs = outputs.filter_map(move |(stream, pipe)| {
                Some((Source::Output(rank, stream), PollFd::new(pipe.as_ref()?, PollFlags::IN)))
            });
            outputs.chain(
                state.pmi.as_ref().map(|(socket, _)| (Source::Pmi(rank), PollFd::new(socket, PollFlags::IN))),
            )
        });
        input.map(|pipe| (Source::Input, PollFd::new(pipe, PollFlags::OUT))).chain(of_ranks)
    }

    pub fn serve(&mut self, source: Source, server: &mut Server, now: Instant) {
        match source {
            Source::Output(rank, stream) if server.wants_output() => {
                self.read_output(rank, stream, server, now)
            }
            Source::Pmi(rank) => self.read_pmi(rank, server, now),
            Source::Output(..) | Source::Input => {}
        }
    }

    fn read_output(&mut self, rank: u32, stream: Stream, server: &mut Server, now: Instant) {
        let Some(slot) = self.ranks.get_mut(&rank).map(|state| &mut state.outputs[stream as usize]) else {
            return;
        };
        let Some(result) = slot.as_mut().map(|pipe| pipe.read(&mut self.buffer)) else { return };
        if would_block(&result) && !self.swept {
            return;
        }
        // A terminal ends with an error, and a pipe with nothing.
        let count = result.unwrap_or(0);
        slot.take_if(|_| count == 0);
        self.turn = rank + 1;
        server.on_output(rank, stream, &self.buffer[..count], now);
    }

    fn read_pmi(&mut self, rank: u32, server: &mut Server, now: Instant) {
        let Some(slot) = self.ranks.get_mut(&rank).map(|state| &mut state.pmi) else { return };
        let Some((socket, parser)) = slot else { return };
        let result = socket.read(&mut self.buffer);
        let mut usable = would_block(&result) || result.as_ref().is_ok_and(|&count| count > 0);
        parser.push(&self.buffer[..result.unwrap_or(0)]);
        while usable && let Some(request) = parser.next_request().transpose() {
            usable = request.is_ok();
            server.on_pmi(rank, request, now);
        }
        slot.take_if(|_| !usable);
    }

    /// A rank reads each answer before it asks again, so one that finds no room is not meant to be read.
    pub fn answer_pmi(&mut self, rank: u32, response: &Response) {
        if let Some(state) = self.ranks.get_mut(&rank) {
            state.pmi.take_if(|(socket, _)| socket.write_all(response.to_string().as_bytes()).is_err());
        }
    }

    pub fn on_exit(&mut self, pid: Pid, exit: Exit, server: &mut Server, now: Instant) {
        if let Some(rank) = self.running.remove(&pid) {
            self.read_pmi(rank, server, now);
            server.on_exit(rank, Ok(exit), now);
        }
    }

    pub fn signal(&self, signal: u8) {
        if let Some(signal) = signal_numbered(signal) {
            self.running.keys().for_each(|&pid| children::signal(pid, signal));
        }
    }

    pub fn sweep(&mut self) {
        self.sweeping = true;
    }

    pub fn queue_input(&mut self, data: Option<Bytes>) {
        self.queued_input.push_back(data.or(self.has_terminal.then_some(Bytes::from_static(END_OF_FILE))));
    }

    pub fn resize(&self, size: WindowSize) {
        self.input.iter().for_each(|master| terminal::resize(master, size));
    }

    /// Does what needs no waiting: writing input, and killing what the ranks have left behind.
    pub fn advance(&mut self, server: &mut Server) {
        self.write_input(server);
        if self.sweeping {
            // Each death hands us that process's children, and SIGCHLD brings us back for them.
            let orphans = children::list();
            orphans.iter().for_each(|&pid| children::signal(pid, Signal::KILL));
            (self.sweeping, self.swept) = (!orphans.is_empty(), orphans.is_empty());
            if self.swept {
                server.on_swept();
            }
        }
        if self.swept {
            for rank in self.ranks.keys().copied().collect::<Vec<_>>() {
                for stream in [Stream::Stdout, Stream::Stderr] {
                    while server.wants_output() && self.ranks[&rank].outputs[stream as usize].is_some() {
                        self.read_output(rank, stream, server, Instant::now());
                    }
                }
            }
        }
    }

    /// Input that rank 0 will never read is never acknowledged either, which stops its source.
    fn write_input(&mut self, server: &mut Server) {
        while let (Some(pipe), Some(next)) = (&mut self.input, self.queued_input.front_mut()) {
            match next.as_mut().map(|data| (pipe.write(data), data)) {
                Some((Ok(count), data)) if count < data.len() => data.advance(count),
                Some((Ok(_), _)) => {
                    self.queued_input.pop_front();
                    server.on_input_taken();
                }
                Some((result, _)) if would_block(&result) => return,
                Some((Err(_), _)) => self.input = None,
                None => {
                    self.input = None;
                    server.on_input_taken();
                }
            }
        }
    }
}
