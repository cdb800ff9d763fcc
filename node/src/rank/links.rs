//! Making, flushing and ending links.

use std::time::Duration;

use fairing_actors::endpoint::interface::Interface;

use super::{Completion, Error, LinkError, Rank, Result};

/// How long [`Rank::close`] waits for the peer.
const CLOSE_WITHIN: Duration = Duration::from_secs(30);

impl Rank {
    /// Makes the link to `to` now, and not on first use.
    pub async fn connect(&self, to: u32) -> Result<()> {
        let attached = |interface: &mut Interface| match interface.connect(to) {
            Ok(()) => interface.link_state(to).is_some_and(|(_, attached)| attached).then_some(Ok(())),
            Err(error) => Some(Err(error)),
        };
        Ok(self.0.until(attached).await?)
    }

    /// Adds a flush to `done`: it counts until all that was sent to `to` before has left this side.
    pub fn start_flush(&self, to: u32, done: &Completion) -> Result<()> {
        let mut interface = self.0.interface.borrow_mut();
        Ok(interface.check_rank(to).map(|()| interface.flush(to, done.counter().clone()))?)
    }

    pub async fn flush(&self, to: u32) -> Result<()> {
        let done = Completion::new();
        self.start_flush(to, &done)?;
        done.finish_for(to).await
    }

    /// Ends the link once `to` has confirmed that it has every message, or fails after 30 seconds.
    /// Large messages from `to` that no receive or claim has matched are declined. The next use makes a new link.
    pub async fn close(&self, to: u32) -> Result<()> {
        self.0.interface.borrow().check_rank(to)?;
        let closing = self.begin_close(to, false);
        // A timer needs the runtime, and a blocking rank may first poll this outside it.
        let deadline = {
            let _runtime = self.0.runtime.enter();
            tokio::time::timeout(CLOSE_WITHIN, closing)
        };
        let closing = deadline.await;
        closing.unwrap_or(Err(Error::Peer { rank: to, cause: LinkError::Io(std::io::ErrorKind::TimedOut) }))
    }

    fn begin_close(&self, to: u32, leaving: bool) -> impl Future<Output = Result<()>> {
        /// However the close ends, even by being dropped, the link goes.
        struct Closing<'a>(&'a Rank, u32, Option<u32>);

        impl Drop for Closing<'_> {
            fn drop(&mut self) {
                if self.0.0.link_number(self.1) == self.2 {
                    self.0.destroy(self.1);
                }
            }
        }

        let (done, closing) = (Completion::new(), Closing(self, to, self.0.link_number(to)));
        self.0.interface.borrow_mut().close(to, leaving, done.counter().clone());
        async move { (done.finish_for(to).await, closing).0 }
    }

    /// Ends the link without waiting. On return every send and flush on it has completed, as cancelled,
    /// and none of your buffers is held.
    pub fn destroy(&self, to: u32) {
        self.0.interface.borrow_mut().destroy(to);
        self.0.connections.drop_link(to);
    }

    /// Closes every link for good. It waits as long as a peer lives, however long that peer computes.
    pub async fn leave(self) -> Result<()> {
        let mut outcome = Ok(());
        loop {
            let ranks = self.0.interface.borrow().ranks_to_close();
            if ranks.is_empty() {
                return outcome;
            }
            for closing in ranks.into_iter().map(|rank| self.begin_close(rank, true)).collect::<Vec<_>>() {
                outcome = outcome.and(closing.await);
            }
        }
    }
}
