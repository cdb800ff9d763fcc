//! The one thread that reads.

use std::sync::Arc;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, bounded, select};
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::health::Health;

const WAITING_READS: usize = 1024;

type Read = Box<dyn FnOnce(&mut Connection, &Health) + Send>;

/// The two take turns, so that a question about one job does not wait behind everyone's listing of them all.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Lookup,
    Scan,
}

pub(super) struct Reader([Sender<Read>; 2]);

impl Reader {
    pub fn start(connection: Connection, health: Arc<Health>) -> std::io::Result<Self> {
        let ((lookups, to_look_up), (scans, to_scan)) = (bounded(WAITING_READS), bounded(WAITING_READS));
        let thread = std::thread::Builder::new().name("store reader".into());
        thread.spawn(move || serve(connection, &to_look_up, &to_scan, &health))?;
        Ok(Self([lookups, scans]))
    }

    /// `read` sees one snapshot. When too many are waiting, the answer is dropped.
    pub fn ask<T: Send + 'static>(
        &self,
        lane: Lane,
        read: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> oneshot::Receiver<Result<T, String>> {
        let (done, answer) = oneshot::channel();
        let _ = self.0[lane as usize].try_send(Box::new(move |connection, health| {
            let result = connection.transaction().map_err(Into::into).and_then(|snapshot| read(&snapshot));
            let _ = done.send(result.map_err(|error| health.note(&error)));
        }));
        answer
    }
}

fn serve(mut connection: Connection, lookups: &Receiver<Read>, scans: &Receiver<Read>, health: &Health) {
    while let Ok(read) = select! { recv(lookups) -> read => read, recv(scans) -> read => read } {
        read(&mut connection, health);
    }
}
