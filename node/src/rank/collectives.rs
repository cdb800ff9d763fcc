//! Allgather and barrier, which are the step's ordinary fences.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::Path;
use std::rc::Rc;

use actix::Actor;
use bytes::{Buf, Bytes};
use fairing_actors::endpoint::{Delivery, Endpoint, LinkError, Outbox, Recipients, TypedInbox};
use fairing_actors::pool::{Limits, Pool};
use fairing_messages::fence::{FenceError, MAX_RESULT, NativeAnswer, NativeCall};
use tokio::sync::oneshot;

use super::{Error, Result};
use crate::link::Socket;

type Callers = Rc<RefCell<VecDeque<oneshot::Sender<Result<Bytes>>>>>;

pub(super) struct Collectives {
    rank: u32,
    size: u32,
    /// A program that runs alone has none.
    step_server: Option<(Outbox, Callers)>,
}

impl Collectives {
    pub fn connect(rank: u32, size: u32, socket: Option<&Path>) -> std::io::Result<Self> {
        let connect = |path| {
            let (socket, outbox, callers) =
                (Socket::new(crate::home::connect(path)?)?, Outbox::default(), Callers::default());
            // Results are the program's to keep, so they are not held to the usual limit.
            let pool = Pool::new(Limits { common: usize::MAX / 2, ..Limits::default() }).start().recipient();
            Endpoint::run(
                "step",
                Box::new(socket),
                outbox.clone(),
                TypedInbox::new(Answers(callers.clone()), &pool),
            );
            std::io::Result::Ok((outbox, callers))
        };
        Ok(Self { rank, size, step_server: socket.map(connect).transpose()? })
    }

    pub async fn barrier(&self) -> Result<()> {
        self.fence(Bytes::new()).await.map(drop)
    }

    pub async fn allgather(&self, contribution: &[u8]) -> Result<Vec<Bytes>> {
        // One byte too many is enough to fail the fence for everybody.
        let contribution = &contribution[..contribution.len().min(MAX_RESULT + 1)];
        let mut result =
            self.fence([&(contribution.len() as u32).to_le_bytes(), contribution].concat().into()).await?;
        let mut next = || {
            let len = result.try_get_u32_le().ok()? as usize;
            (len <= result.len()).then(|| result.split_to(len))
        };
        let parts: Option<Vec<Bytes>> = (0..self.size).map(|_| next()).collect();
        parts.ok_or_else(|| {
            LinkError::Malformed("some ranks called a barrier where others called allgather".into()).into()
        })
    }

    async fn fence(&self, contribution: Bytes) -> Result<Bytes> {
        let Some((outbox, callers)) = &self.step_server else { return Ok(contribution) };
        let ((caller, answer), sent) = (oneshot::channel(), super::Completion::new());
        callers.borrow_mut().push_back(caller);
        outbox.post(
            &NativeCall { rank: self.rank, timeout: None },
            &[contribution],
            Some(sent.counter().clone()),
        );
        sent.await?;
        answer.await.map_err(|_| LinkError::PeerGone)?
    }
}

impl Drop for Collectives {
    fn drop(&mut self) {
        self.step_server.iter().for_each(|(outbox, _)| outbox.destroy());
    }
}

struct Answers(Callers);

impl Recipients for Answers {
    type Message = NativeAnswer;

    fn deliver(
        &mut self,
        Delivery { message: NativeAnswer { sequence, error }, payload, .. }: Delivery<NativeAnswer>,
    ) {
        let result = error
            .map_or(payload.map_err(|_| FenceError::TooLarge), Err)
            .map_err(|error| Error::Fence { sequence, error });
        let _ = self.0.borrow_mut().pop_front().map(|caller| caller.send(result));
    }

    fn closed(&mut self, _: &LinkError) {
        self.0.borrow_mut().clear();
    }
}
