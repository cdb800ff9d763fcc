//! Work that can block is done on other threads, which tell the main one how it went.

use std::io;
use std::sync::mpsc;

use fairing_actors::exec::custody::Event;

use super::spawners::Spawners;
use crate::sys::Doorbell;

pub struct Chores {
    pub spawners: Spawners,
    pub doorbell: Doorbell,
    /// Seats and their units bound how many chores there are.
    finished: (mpsc::Sender<Vec<Event>>, mpsc::Receiver<Vec<Event>>),
}

impl Chores {
    pub fn new() -> io::Result<Self> {
        Ok(Self { spawners: Spawners::new(), doorbell: Doorbell::new()?, finished: mpsc::channel() })
    }

    /// If no thread is to be had, it is done on this one: seats wait for these answers.
    pub fn run<E: IntoIterator<Item = Event>>(&self, chore: impl FnOnce() -> E + Send + 'static) {
        let (finished, doorbell) = (self.finished.0.clone(), self.doorbell.clone());
        let task = move || {
            let _ = finished.send(chore().into_iter().collect());
            doorbell.ring();
        };
        match self.spawners.reserve() {
            Ok(thread) => thread.run(task),
            Err(_) => task(),
        }
    }

    pub fn events(&self) -> impl Iterator<Item = Event> {
        self.finished.1.try_iter().flatten()
    }
}
