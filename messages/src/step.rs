//! A parallel step: between its conductor (`fairing run`) and the step server on each host.
//!
//! Agents only pass these messages on. The two ends number and acknowledge them, so a step outlives
//! any agent or link.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::fence::{FenceError, FenceOptions, Group};
use crate::job::{Exit, LaunchError, Program};
use crate::{AttemptId, HostName, IndexSet, JobKey, StepId};

pub const MAX_RANKS: u32 = 1 << 22;

/// Where a step's ranks are: a block of them on each host, in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<(HostName, u32)>")]
pub struct Layout(
    /// Each host, and the end of its block.
    Vec<(HostName, u32)>,
);

#[derive(Debug, thiserror::Error)]
#[error("a step needs hosts, ranks on each of them, and at most {MAX_RANKS} ranks")]
pub struct BadLayout;

impl TryFrom<Vec<(HostName, u32)>> for Layout {
    type Error = BadLayout;

    fn try_from(ends: Vec<(HostName, u32)>) -> Result<Self, BadLayout> {
        let size = ends.iter().try_fold(0, |start, &(_, end)| (start < end).then_some(end));
        if size.is_some_and(|size| (1..=MAX_RANKS).contains(&size)) { Ok(Self(ends)) } else { Err(BadLayout) }
    }
}

impl Layout {
    pub fn from_counts(counts: impl IntoIterator<Item = (HostName, u32)>) -> Result<Self, BadLayout> {
        let ends = counts.into_iter().scan(0u32, |end, (host, ranks)| {
            *end = end.saturating_add(ranks);
            Some((host, *end))
        });
        ends.collect::<Vec<_>>().try_into()
    }

    pub fn size(&self) -> u32 {
        self.0.last().map_or(0, |&(_, end)| end)
    }

    pub fn host_count(&self) -> u32 {
        self.0.len() as u32
    }

    pub fn host(&self, host: u32) -> &HostName {
        &self.0[host as usize].0
    }

    pub fn hosts(&self) -> impl Iterator<Item = &HostName> {
        self.0.iter().map(|(name, _)| name)
    }

    pub fn position(&self, name: &HostName) -> Option<u32> {
        self.hosts().position(|host| host == name).map(|host| host as u32)
    }

    pub fn ranks(&self, host: u32) -> Range<u32> {
        let start = host.checked_sub(1).map_or(0, |before| self.0[before as usize].1);
        start..self.0[host as usize].1
    }

    pub fn host_of(&self, rank: u32) -> Option<u32> {
        (rank < self.size()).then(|| self.0.partition_point(|&(_, end)| end <= rank) as u32)
    }
}

/// The part of a step that agents need.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outline {
    pub id: StepId,
    pub attempt: AttemptId,
    /// The conductor's host.
    pub origin: HostName,
    pub layout: Layout,
    pub fence: FenceOptions,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub outline: Arc<Outline>,
    pub key: JobKey,
    pub program: Program,
    /// Slots for each rank.
    pub cpus: u32,
    /// As in [`Placement`](crate::request::Placement).
    pub gpus: Vec<Vec<u32>>,
    /// Pass output on as it comes, not in whole lines.
    pub raw_output: bool,
    /// Give rank 0 a terminal.
    pub terminal: Option<WindowSize>,
    pub manner: Manner,
}

/// How a step differs from those of `fairing run`, as other schedulers' launchers need it to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manner {
    /// Neither PMIx nor PMI-1 is offered, so that the ranks can be the daemons of an MPI launcher.
    pub lacks_pmi: bool,
    /// Rank 0 may be a shell that starts `mpirun`, which takes its `OMPI_MCA_*` variables to every host.
    pub may_start_mpirun: bool,
    /// Each rank may use all the cores that the job has on its host.
    pub is_unbound: bool,
    pub gpu_binding: GpuBinding,
    /// A rank that fails outside MPI does not end the others.
    pub outlives_failures: bool,
    /// How long the other ranks may go on once one has exited.
    pub stragglers: Option<Duration>,
    pub variables: Vec<(String, Variable)>,
    /// The text of [`Variable::HostFile`].
    pub host_file: Option<String>,
}

/// Which of its step's GPUs on its host a rank sees.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum GpuBinding {
    #[default]
    All,
    /// So many of its own.
    Own(NonZeroU32),
    /// One, which so many ranks share.
    SharedBy(NonZeroU32),
    /// A bit for each GPU, and a mask for each rank. They repeat if there are more ranks.
    Masks(Vec<u64>),
}

/// What each rank finds in a variable.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Variable {
    Text(String),
    Rank,
    LocalRank,
    Host,
    /// In the order of the layout.
    ByHost(Vec<u32>),
    /// With commas between.
    RanksOnHost,
    /// The job's temporary folder.
    Temporary,
    /// A file in it.
    HostFile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// The first thing that went wrong in a step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepFailure {
    Rank {
        rank: u32,
        host: HostName,
        fault: RankFault,
    },
    Fence {
        sequence: u32,
        error: FenceError,
    },
    /// A rank called a PMIx server on a host that has none.
    NoPmix {
        host: HostName,
        detail: String,
    },
    ServerGone {
        host: HostName,
        error: Option<LaunchError>,
    },
    NoAnswer {
        hosts: Vec<HostName>,
        after: Duration,
    },
    /// A step within a job reached a time limit of its own.
    TimedOut {
        limit: Duration,
    },
    /// The step server was told to stop, as it is when its job ends.
    Terminated {
        host: HostName,
    },
    /// The conductor passed on a signal.
    Interrupted {
        signal: u8,
    },
}

impl StepFailure {
    pub fn exit(&self) -> Option<Exit> {
        match self {
            Self::Rank { fault: RankFault::Exited(exit), .. } => Some(*exit),
            Self::Rank { fault: RankFault::Aborted { code }, .. } => Some(Exit::Code(*code as u8)),
            Self::Rank { fault: RankFault::NotStarted(error), .. } => Some(error.exit()),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RankFault {
    NotStarted(LaunchError),
    Exited(Exit),
    Aborted {
        code: i32,
    },
    /// It began MPI and then exited with status 0, which leaves its partners waiting.
    NotFinalized,
    BadPmiRequest(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Party {
    Conductor,
    /// The step server on this host of the layout.
    Server(u32),
}

/// A note on its way through the agents.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub step: StepId,
    pub from: Party,
    pub to: Party,
    /// Every agent on the way, from the sender's to the receiver's.
    pub route: Arc<[HostName]>,
    /// The position in `route` of the agent that gets this message.
    pub hop: u8,
    pub note: Note,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Note {
    Output(Flow<Output>),
    Events(Flow<Event>),
    Commands(Flow<Command>),
    Input(Flow<Input>),
    /// Asks for a rank's PMIx data, which no fence has carried.
    Fetch {
        rank: u32,
    },
    Fetched {
        rank: u32,
        found: bool,
    },
    /// From an agent, on behalf of a party that is gone for good.
    Gone(Option<LaunchError>),
}

/// A numbered stream that survives lost messages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flow<T> {
    Item(u64, T),
    /// This many items have been sent.
    Probe(u64),
    Ack {
        taken: u64,
        resend_from: Option<u64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Output {
    /// The payload is what the rank wrote.
    Data { rank: u32, stream: Stream },
    /// No process of the step is left on the host.
    End,
}

/// Events and commands do not queue behind output, so a slow reader cannot delay an abort.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// With the time that the host allows between TERM and KILL.
    Started(Duration),
    Exited(Departure),
    Failed(StepFailure),
    /// A rank has failed, and the others go on.
    Lapsed(StepFailure),
}

/// Ranks of one host that have exited, and how many calls they had made to each collective.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Departure {
    pub ranks: IndexSet,
    pub calls: Vec<(Group, u32)>,
    /// They had used PMIx or PMI, and had finished with it properly.
    pub finalized: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Signal every rank. With a grace period, kill those that outlast it.
    Signal {
        signal: u8,
        grace: Option<Duration>,
    },
    Departed(Arc<[Departure]>),
    Resize(WindowSize),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    Data,
    End,
}
