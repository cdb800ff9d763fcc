//! Who has borrowed how much, and who must wait.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use fairing_messages::frame::Account;

/// Steps that wait for each other's buffers would wait for ever, so one of them gives way after this.
const PATIENCE: Duration = Duration::from_secs(10);
/// Spare buffers are freed once nothing has been borrowed for this long.
const IDLE: Duration = Duration::from_secs(2);
const SMALLEST: usize = 512;
/// Larger buffers are sized to fit, and freed on return.
const LARGEST_KEPT: usize = 4 << 20;
const SPARE_LIMIT: usize = 32 << 20;
const BATCH_BYTES: usize = 256 << 10;
const BATCH_COUNT: usize = 16;

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For all fences together.
    pub total: usize,
    /// For the fences of one step.
    pub quota: usize,
    /// What a step may hold even when the total is used up, so that a small fence never waits.
    pub assured: usize,
    /// For everything but fences, apart from the total.
    pub common: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { total: 2 << 30, quota: 1 << 30, assured: 1 << 20, common: 256 << 20 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the buffer pool has no room for the payload")]
pub struct NoBuffer;

pub fn size_class(size: usize) -> usize {
    if size <= LARGEST_KEPT { size.max(SMALLEST).next_power_of_two() } else { size }
}

struct Waiter<B> {
    borrower: B,
    account: Account,
    class: usize,
    until: Instant,
}

pub type Grant<B> = (B, Account, Result<Vec<Vec<u8>>, NoBuffer>);

/// `B` is whatever identifies a borrower.
pub struct Ledger<B> {
    limits: Limits,
    held: HashMap<Account, usize>,
    held_by_steps: usize,
    pub loans: usize,
    spare: HashMap<usize, Vec<Vec<u8>>>,
    spare_bytes: usize,
    last_borrowed: Option<Instant>,
    waiting: VecDeque<Waiter<B>>,
    pub grants: Vec<Grant<B>>,
}

impl<B> Ledger<B> {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            held: HashMap::new(),
            held_by_steps: 0,
            loans: 0,
            spare: HashMap::new(),
            spare_bytes: 0,
            last_borrowed: None,
            waiting: VecDeque::new(),
            grants: Vec::new(),
        }
    }

    pub fn loaned_bytes(&self) -> usize {
        self.held_by_steps + self.held.get(&Account::COMMON).unwrap_or(&0)
    }

    /// Asks for at least one buffer of `size`. Small ones come in a batch, where there is room.
    pub fn borrow(&mut self, borrower: B, account: Account, size: usize, now: Instant) {
        self.last_borrowed = Some(now);
        let class = size_class(size);
        if class > self.quota(account) {
            return self.grants.push((borrower, account, Err(NoBuffer)));
        }
        self.serve(Waiter { borrower, account, class, until: now + PATIENCE });
    }

    pub fn give_back(&mut self, account: Account, memory: Vec<u8>) {
        let class = memory.len();
        self.loans -= 1;
        self.charge(account, -(class as isize));
        if class <= LARGEST_KEPT && self.spare_bytes + class <= SPARE_LIMIT {
            self.spare_bytes += class;
            self.spare.entry(class).or_default().push(memory);
        }
        for waiter in std::mem::take(&mut self.waiting) {
            self.serve(waiter);
        }
    }

    pub fn tick(&mut self, now: Instant) {
        // One at a time: what the first gives up may be all that the others need.
        if let Some(waiter) = self.waiting.pop_front_if(|waiter| waiter.until <= now) {
            self.grants.push((waiter.borrower, waiter.account, Err(NoBuffer)));
            self.waiting.iter_mut().for_each(|other| other.until = other.until.max(now + PATIENCE / 10));
        }
        if self.last_borrowed.is_none_or(|last| last + IDLE <= now) {
            self.spare = HashMap::new();
            self.spare_bytes = 0;
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let shrink = self.last_borrowed.filter(|_| self.spare_bytes > 0).map(|last| last + IDLE);
        self.waiting.front().map(|waiter| waiter.until).into_iter().chain(shrink).min()
    }

    fn quota(&self, account: Account) -> usize {
        if account == Account::COMMON { self.limits.common } else { self.limits.quota }
    }

    fn room(&self, account: Account) -> usize {
        let held = self.held.get(&account).copied().unwrap_or(0);
        let own = self.quota(account).saturating_sub(held);
        if account == Account::COMMON {
            return own;
        }
        let shared = self.limits.total.saturating_sub(self.held_by_steps);
        own.min(shared.max(self.limits.assured.saturating_sub(held)))
    }

    fn serve(&mut self, waiter: Waiter<B>) {
        let Waiter { account, class, .. } = waiter;
        let count = (BATCH_BYTES / class).clamp(1, BATCH_COUNT).min(self.room(account) / class);
        if count == 0 {
            return self.waiting.push_back(waiter);
        }
        self.loans += count;
        self.charge(account, (count * class) as isize);
        let batch = (0..count).map(|_| self.take(class)).collect();
        self.grants.push((waiter.borrower, account, Ok(batch)));
    }

    fn take(&mut self, class: usize) -> Vec<u8> {
        let spare = self.spare.get_mut(&class).and_then(Vec::pop);
        spare.inspect(|_| self.spare_bytes -= class).unwrap_or_else(|| vec![0; class])
    }

    fn charge(&mut self, account: Account, bytes: isize) {
        let held = self.held.entry(account).or_default();
        *held = held.saturating_add_signed(bytes);
        if *held == 0 {
            self.held.remove(&account);
        }
        if account != Account::COMMON {
            self.held_by_steps = self.held_by_steps.saturating_add_signed(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use fairing_messages::StepId;
    use proptest::prelude::*;

    use super::*;

    const MIB: usize = 1 << 20;
    const LIMITS: Limits = Limits { total: 4 * MIB, quota: 3 * MIB, assured: 1024, common: MIB };

    fn step(number: u64) -> Account {
        Account::of(StepId(number))
    }

    fn granted(
        ledger: &mut Ledger<()>,
        account: Account,
        size: usize,
        now: Instant,
    ) -> Option<Result<Vec<u8>, NoBuffer>> {
        ledger.borrow((), account, size, now);
        ledger.grants.pop().map(|(_, _, batch)| batch.map(|mut batch| batch.remove(0)))
    }

    #[test]
    fn a_full_pool_makes_large_fences_wait_and_nothing_else() {
        let (mut ledger, now) = (Ledger::new(LIMITS), Instant::now());
        let first = granted(&mut ledger, step(1), 2 * MIB, now).unwrap().unwrap();
        granted(&mut ledger, step(2), 2 * MIB, now).unwrap().unwrap();

        assert_eq!(granted(&mut ledger, step(3), MIB, now), None);
        assert!(granted(&mut ledger, step(4), 100, now).unwrap().is_ok());
        assert!(granted(&mut ledger, Account::COMMON, MIB, now).unwrap().is_ok());

        ledger.give_back(step(1), first);
        assert!(matches!(ledger.grants[..], [((), account, Ok(_))] if account == step(3)));
    }

    #[test]
    fn what_could_never_fit_fails_at_once() {
        let mut ledger = Ledger::new(LIMITS);
        assert_eq!(granted(&mut ledger, step(1), 5 * MIB, Instant::now()), Some(Err(NoBuffer)));
    }

    #[test]
    fn of_two_half_finished_fences_one_gives_way() {
        let (mut ledger, now) = (Ledger::new(LIMITS), Instant::now());
        let held = [1, 2].map(|n| granted(&mut ledger, step(n), 2 * MIB, now).unwrap().unwrap());
        assert_eq!([1, 2].map(|n| granted(&mut ledger, step(n), MIB, now)), [None, None]);

        ledger.tick(ledger.deadline().unwrap());
        assert!(matches!(ledger.grants.pop(), Some(((), account, Err(NoBuffer))) if account == step(1)));
        let [first, _] = held;
        ledger.give_back(step(1), first);
        assert!(matches!(ledger.grants[..], [((), account, Ok(_))] if account == step(2)));
    }

    proptest! {
        #[test]
        fn limits_hold_and_everything_comes_back(
            moves in prop::collection::vec((0u64..4, 1usize..3 * MIB, any::<bool>()), 0..40),
        ) {
            let (mut ledger, now) = (Ledger::new(LIMITS), Instant::now());
            let mut out = Vec::new();
            let collect = |ledger: &mut Ledger<()>, out: &mut Vec<_>| {
                for ((), account, batch) in ledger.grants.drain(..) {
                    out.extend(batch.into_iter().flatten().map(|memory| (account, memory)));
                }
            };
            for (who, size, give_back) in moves {
                ledger.borrow((), if who == 0 { Account::COMMON } else { step(who) }, size, now);
                if let Some((account, memory)) = out.pop_if(|_| give_back) {
                    ledger.give_back(account, memory);
                }
                collect(&mut ledger, &mut out);
                prop_assert!(ledger.held_by_steps <= LIMITS.total + 3 * LIMITS.assured);
                prop_assert!(ledger.held.iter().all(|(&account, &held)| held <= ledger.quota(account)));
            }
            while let Some((account, memory)) = out.pop() {
                ledger.give_back(account, memory);
                collect(&mut ledger, &mut out);
            }
            ledger.tick(now + IDLE);
            prop_assert_eq!((ledger.loans, ledger.loaned_bytes(), ledger.spare_bytes, ledger.deadline()), (0, 0, 0, None));
        }
    }
}
