use std::future::Future;
use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Instant;

use actix::{Actor, AsyncContext, Context, Handler, Recipient};
use fairing_messages::frame::Account;
use metrics::{Gauge, gauge};
use tokio::sync::oneshot;

use super::ledger::{Ledger, size_class};
use super::{Buffer, Limits, NoBuffer};
use crate::supervise::{self, Alarm, Timed, Vital};

type Batch = Result<Vec<Buffer>, NoBuffer>;

pub enum PoolMessage {
    Borrow(Account, usize, oneshot::Sender<Batch>),
    Return(Account, Vec<u8>),
}

crate::notices!(PoolMessage);

pub struct Pool {
    ledger: Ledger<oneshot::Sender<Batch>>,
    loans: Gauge,
    loaned_bytes: Gauge,
    alarm: Alarm,
    _vital: Vital,
}

impl Pool {
    pub fn new(limits: Limits) -> Self {
        Self {
            ledger: Ledger::new(limits),
            loans: gauge!("fairing_pool_loans"),
            loaned_bytes: gauge!("fairing_pool_loaned_bytes"),
            alarm: Alarm::default(),
            _vital: Vital("pool"),
        }
    }

    fn settle(&mut self, ctx: &mut Context<Self>) {
        for (borrower, account, batch) in self.ledger.grants.drain(..) {
            let lend = |memory| Buffer::on_loan(memory, account, ctx.address().recipient());
            // If the borrower has gone, the batch is dropped here and so comes straight back.
            let _ = borrower.send(batch.map(|batch| batch.into_iter().map(lend).collect()));
        }
        self.loans.set(self.ledger.loans as f64);
        self.loaned_bytes.set(self.ledger.loaned_bytes() as f64);
        self.wake_by(self.ledger.deadline(), ctx);
    }
}

impl Actor for Pool {
    type Context = Context<Self>;
}

impl Handler<PoolMessage> for Pool {
    type Result = ();

    fn handle(&mut self, message: PoolMessage, ctx: &mut Context<Self>) {
        supervise::count_message();
        match message {
            PoolMessage::Borrow(account, size, borrower) => {
                self.ledger.borrow(borrower, account, size, Instant::now())
            }
            PoolMessage::Return(account, memory) => self.ledger.give_back(account, memory),
        }
        self.settle(ctx);
    }
}

/// Asks how many buffers are out.
pub struct CountLoans;

impl actix::Message for CountLoans {
    type Result = usize;
}

impl Handler<CountLoans> for Pool {
    type Result = usize;

    fn handle(&mut self, _: CountLoans, _: &mut Context<Self>) -> usize {
        supervise::count_message();
        self.ledger.loans
    }
}

impl Timed for Pool {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn ring(&mut self, ctx: &mut Context<Self>) {
        self.ledger.tick(Instant::now());
        self.settle(ctx);
    }
}

/// A borrower's end of the pool. It keeps the rest of a batch at hand, so a burst asks only once.
pub struct Stock {
    pool: Recipient<PoolMessage>,
    kind: (Account, usize),
    at_hand: Vec<Buffer>,
    asked: Option<oneshot::Receiver<Batch>>,
}

impl Stock {
    pub fn new(pool: Recipient<PoolMessage>) -> Self {
        Self { pool, kind: (Account::COMMON, 0), at_hand: Vec::new(), asked: None }
    }

    pub fn poll_take(
        &mut self,
        cx: &mut task::Context<'_>,
        account: Account,
        size: usize,
    ) -> Poll<Result<Buffer, NoBuffer>> {
        let kind = (account, size_class(size));
        if self.kind != kind {
            (self.kind, self.at_hand, self.asked) = (kind, Vec::new(), None);
        }
        if self.at_hand.is_empty() {
            let answer = self.asked.get_or_insert_with(|| {
                let (borrower, answer) = oneshot::channel();
                self.pool.do_send(PoolMessage::Borrow(account, size, borrower));
                answer
            });
            let batch = ready!(Pin::new(answer).poll(cx));
            self.asked = None;
            self.at_hand = batch.map_err(|_| NoBuffer)??;
        }
        let mut buffer = self.at_hand.pop().ok_or(NoBuffer)?;
        buffer.truncate(size);
        Poll::Ready(Ok(buffer))
    }

    pub fn is_empty(&self) -> bool {
        self.at_hand.is_empty()
    }

    /// Sends the unused buffers home.
    pub fn release(&mut self) {
        self.at_hand.clear();
    }
}
