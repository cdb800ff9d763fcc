//! Steps share their job's slots and GPUs. A step has its part for as long as its client keeps a request open.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use fairing_messages::request::{Placement, Refusal, Reply, StepRequest, StepWish};
use fairing_messages::{AttemptId, HostName, StepId, Timestamp};

use super::Queue;
use super::watchers::Watch;
use crate::job::{Caller, Ticket};
use crate::schedule::place_step;

/// After a restart or a broken link, for the clients of running steps to claim their slots again.
const CLAIM_AGAIN_WITHIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Steps {
    claims: HashMap<StepId, (Ticket, Placement)>,
    taken: HashMap<HostName, u64>,
    held_gpus: HashSet<(HostName, u32)>,
    /// None passes another.
    waiting: VecDeque<(Ticket, StepId, StepWish)>,
    is_paused: bool,
}

fn gpus_of(placement: &Placement) -> impl Iterator<Item = (HostName, u32)> {
    let hosts = placement.ranks.iter().zip(&placement.gpus);
    hosts.flat_map(|((host, _), gpus)| gpus.iter().map(|&gpu| (host.clone(), gpu)))
}

impl Steps {
    fn claim(&mut self, step: StepId, ticket: Ticket, placement: Placement) {
        self.give_up(step);
        for (host, ranks) in &placement.ranks {
            let taken = self.taken.entry(host.clone()).or_default();
            *taken = taken.saturating_add(u64::from(*ranks) * u64::from(placement.cpus));
        }
        self.held_gpus.extend(gpus_of(&placement));
        self.claims.insert(step, (ticket, placement));
    }

    fn give_up(&mut self, step: StepId) -> Option<Ticket> {
        let (ticket, placement) = self.claims.remove(&step)?;
        gpus_of(&placement).for_each(|gpu| _ = self.held_gpus.remove(&gpu));
        let Placement { ranks, cpus, .. } = placement;
        for (host, ranks) in ranks {
            self.taken
                .entry(host)
                .and_modify(|taken| *taken = taken.saturating_sub(u64::from(ranks) * u64::from(cpus)));
        }
        Some(ticket)
    }

    pub fn tickets(self) -> impl Iterator<Item = Ticket> {
        self.claims
            .into_values()
            .map(|(ticket, _)| ticket)
            .chain(self.waiting.into_iter().map(|(ticket, ..)| ticket))
    }
}

impl Queue {
    pub(super) fn on_step(
        &mut self,
        ticket: Ticket,
        caller: &Caller,
        attempt: AttemptId,
        request: StepRequest,
        now: Timestamp,
    ) {
        if let Err(refusal) = self.accept_step(&ticket, caller, attempt, request, now) {
            self.answer(ticket, Err(refusal));
        }
        self.place_steps(attempt);
    }

    fn accept_step(
        &mut self,
        ticket: &Ticket,
        caller: &Caller,
        attempt: AttemptId,
        request: StepRequest,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let job = self.jobs.get(&attempt.task.job).ok_or(Refusal::NotRunning)?;
        self.may_start_steps(caller, job, attempt.task.index)?;
        let resources = job.spec().resources;
        let running = self.running(attempt).ok_or(Refusal::NotRunning)?;
        let is_in_doubt = std::mem::take(&mut running.steps_are_in_doubt);
        let steps = running.steps.get_or_insert_default();
        steps.is_paused |= is_in_doubt;
        let alone = |wish: &StepWish| {
            crate::job::check_resources(&wish.wish.for_job())?;
            place_step(&resources, &running.record.seats, |_| 0, |_, _| false, wish)
                .map_err(|lack| Refusal::StepTooBig(attempt.task.job, lack))
        };
        let (mut placed, mut held) = (None, None);
        let verdict = match request {
            StepRequest::Hold(step, placement) => {
                steps.claim(*held.insert(step), ticket.clone(), placement);
                Ok(())
            }
            StepRequest::Place(_, wish) if wish.overlap => alone(&wish).map(|anywhere| {
                let parent = wish.parent.and_then(|parent| steps.claims.get(&parent));
                let parents = HashSet::<_>::from_iter(parent.into_iter().flat_map(|(_, part)| gpus_of(part)));
                let is_foreign = |host: &HostName, gpu| !parents.contains(&(host.clone(), gpu));
                let within = place_step(&resources, &running.record.seats, |_| 0, is_foreign, &wish);
                placed = within.ok().flatten().or(anywhere);
            }),
            StepRequest::Place(step, wish) => alone(&wish).map(|_| {
                // The answer to an earlier request may have been lost.
                steps
                    .give_up(step)
                    .into_iter()
                    .for_each(|holder| steps.claim(step, holder, Placement::default()));
                steps.waiting.push_back((ticket.clone(), step, wish));
            }),
        };
        self.paused_steps.extend(is_in_doubt.then(|| (now.after(CLAIM_AGAIN_WITHIN), attempt)));
        verdict?;
        match placed {
            Some(placement) => self.answer(ticket.clone(), Ok(Reply::Placement(placement))),
            None => self.watchers.open(ticket.clone(), Watch::Step(attempt, held)),
        }
        Ok(())
    }

    /// A client whose link was lost will be back, and its step runs on meanwhile.
    pub(super) fn step_left(
        &mut self,
        ticket: &Ticket,
        attempt: AttemptId,
        held: Option<StepId>,
        will_return: bool,
    ) {
        let Some(running) = self.running(attempt) else { return };
        let steps = running.steps.get_or_insert_default();
        match held {
            Some(step) if steps.claims.get(&step).is_some_and(|(holder, _)| holder == ticket) => {
                _ = steps.give_up(step)
            }
            _ => steps.waiting.retain(|(waiter, ..)| waiter != ticket),
        }
        running.steps_are_in_doubt |= will_return && held.is_some();
        self.place_steps(attempt);
    }

    pub(super) fn resume_steps(&mut self, now: Timestamp) {
        while let Some((_, attempt)) = self.paused_steps.pop_front_if(|(until, _)| *until <= now) {
            self.running(attempt)
                .and_then(|running| running.steps.as_mut())
                .into_iter()
                .for_each(|steps| steps.is_paused = false);
            self.place_steps(attempt);
        }
    }

    fn place_steps(&mut self, attempt: AttemptId) {
        while let Some((ticket, placement)) = self.place_next_step(attempt) {
            self.answer(ticket, Ok(Reply::Placement(placement)));
        }
    }

    fn place_next_step(&mut self, attempt: AttemptId) -> Option<(Ticket, Placement)> {
        let resources = self.jobs.get(&attempt.task.job)?.spec().resources;
        let running = self.running(attempt).filter(|running| !running.steps_are_in_doubt)?;
        let steps = running.steps.as_mut().filter(|steps| !steps.is_paused)?;
        let &(_, step, ref wish) = steps.waiting.front()?;
        let holder = steps.claims.get(&step)?.0.clone();
        let taken = |host: &HostName| steps.taken.get(host).copied().unwrap_or(0);
        let is_gpu_held = |host: &HostName, gpu| steps.held_gpus.contains(&(host.clone(), gpu));
        let placement = place_step(&resources, &running.record.seats, taken, is_gpu_held, wish).ok()??;
        steps.claim(step, holder, placement.clone());
        Some((steps.waiting.pop_front()?.0, placement))
    }
}
