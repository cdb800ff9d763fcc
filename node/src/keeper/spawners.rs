//! Threads for launches and chores. There is always one free, so one that blocks delays no other.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crossbeam_channel::{Receiver, Select, Sender, bounded};

const RETIRE_AFTER: Duration = Duration::from_secs(30);
const STACK: usize = 512 << 10;

type Task = Box<dyn FnOnce() + Send>;

pub struct Spawners {
    tasks: Sender<Task>,
    queue: Receiver<Task>,
    /// The threads that are free, less the tasks that are queued for them.
    free: Arc<AtomicUsize>,
}

fn claim(free: &AtomicUsize) -> bool {
    free.fetch_update(SeqCst, SeqCst, |free| free.checked_sub(1)).is_ok()
}

impl Spawners {
    pub fn new() -> Self {
        let (tasks, queue) = bounded(1024);
        Self { tasks, queue, free: Arc::default() }
    }

    pub fn reserve(&self) -> io::Result<Thread<'_>> {
        if !claim(&self.free) {
            let (queue, free) = (self.queue.clone(), self.free.clone());
            std::thread::Builder::new()
                .name("spawner".into())
                .stack_size(STACK)
                .spawn(move || serve(&queue, &free))?;
        }
        Ok(Thread(self))
    }
}

#[must_use]
pub struct Thread<'a>(&'a Spawners);

impl Thread<'_> {
    pub fn run(self, task: impl FnOnce() + Send + 'static) {
        // The queue cannot have closed, since the spawners hold both its ends.
        let _ = self.0.tasks.send(Box::new(task));
    }
}

fn serve(queue: &Receiver<Task>, free: &AtomicUsize) {
    // Unlike `recv`, this goes to sleep without first spinning on a processor that a job could use.
    let mut select = Select::new();
    select.recv(queue);
    loop {
        match select.select_timeout(RETIRE_AFTER).map(|ready| ready.recv(queue)) {
            Ok(Ok(task)) => task(),
            Ok(Err(_)) => return,
            Err(_) if claim(free) => return,
            Err(_) => continue,
        }
        free.fetch_add(1, SeqCst);
    }
}
