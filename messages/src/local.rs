//! Between an agent and the clients and step servers on its host.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::fence::{FromSupervisor, Group, StepView, Tally, ToSupervisor};
use crate::frame::{Account, Lane, Routed};
use crate::request::{Answer, Request};
use crate::step::{Envelope, Outline, Party, Plan};
use crate::{HostName, StepId, TaskId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToAgent {
    Request(u32, Request),
    Step(StepCall),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StepCall {
    /// This connection is that party of the step. When it closes, the party is gone.
    /// A step server adds how far its collectives have come.
    Attach(Arc<Outline>, Party, Vec<(Group, Tally)>),
    Launch(Arc<Plan>),
    Envelope(Envelope),
    Fence(StepId, Group, ToSupervisor),
    /// Ask these hosts about the task's fences.
    Inspect(TaskId, Vec<HostName>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromAgent {
    /// The first message on every connection.
    Hello(HostName),
    Answer(u32, Answer),
    Envelope(Envelope),
    Fence(Group, FromSupervisor),
    Inspected(HostName, Vec<StepView>),
}

impl Routed for ToAgent {
    fn lane(&self) -> Lane {
        if matches!(self, Self::Step(_)) { Lane::Bulk } else { Lane::Control }
    }

    fn account(&self) -> Account {
        match self {
            Self::Step(StepCall::Fence(step, ..)) => Account::of(*step),
            _ => Account::COMMON,
        }
    }
}

impl Routed for FromAgent {
    fn lane(&self) -> Lane {
        if matches!(self, Self::Hello(_) | Self::Answer(..)) { Lane::Control } else { Lane::Bulk }
    }
}
