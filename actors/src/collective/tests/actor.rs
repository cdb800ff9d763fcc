//! The real actors, for what only they can show.

use actix::{Actor, Addr, Handler, System};
use fairing_messages::codec;
use fairing_messages::fence::{FromSupervisor, Reset, ToSupervisor, Wait};
use fairing_messages::frame::{Lane, MessageHeader};
use fairing_messages::local::FromAgent;

use super::*;
use crate::collective::{FenceSupervisor, SupervisorMessage};
use crate::endpoint::{Arrival, Decoder, Delivery, Inbox, LinkError, Outbox, Room};

/// Stands in for the switchboard, which a step on one host does not need.
struct Nowhere;

impl Actor for Nowhere {
    type Context = actix::Context<Self>;
}

impl<M: actix::Message<Result = ()>> Handler<M> for Nowhere {
    type Result = ();

    fn handle(&mut self, _: M, _: &mut Self::Context) {}
}

#[derive(Default)]
struct Heard(Vec<(FromSupervisor, Vec<u8>)>);

impl Inbox for Heard {
    fn room(&mut self, _: Lane, header: MessageHeader, _: &[u8]) -> Room {
        Room::Buffer(vec![0; header.payload].into())
    }

    fn deliver(&mut self, arrival: Arrival<'_>) -> Result<(), LinkError> {
        let Ok(FromAgent::Fence(_, message)) = codec::decode(arrival.head) else { panic!("not of a fence") };
        self.0.push((message, arrival.payload.as_deref().unwrap_or_default().to_vec()));
        Ok(())
    }
}

/// The step server of a step with one rank.
struct Step {
    supervisor: Addr<FenceSupervisor>,
    link: Outbox,
    decoder: Decoder,
}

impl Step {
    fn start() -> Self {
        let (link, nowhere) = (Outbox::default(), Nowhere.start());
        let (mail, switchboard) = (nowhere.clone().recipient(), nowhere.recipient());
        let supervisor =
            FenceSupervisor::new(outline(1, Algorithm::Ring), 0, Vec::new(), link.clone(), mail, switchboard);
        Self { supervisor: supervisor.start(), link, decoder: Decoder::new(Outbox::default()) }
    }

    fn call(&self, sequence: u32, data: &'static str) {
        let wait = Wait { sequence, waited: Duration::ZERO, patience: None, missing: Default::default() };
        let message = (Group { protocol: Protocol::Native, ranks: (0..1).into() }, ToSupervisor::Wait(wait));
        let delivery = Delivery { message, payload: Ok(data.into()), receipt: None };
        self.supervisor.do_send(SupervisorMessage::Local(delivery));
    }

    /// The actors share this thread, so a bounded number of turns is all that they can need.
    async fn hear(&mut self) -> Vec<(FromSupervisor, Vec<u8>)> {
        for _ in 0..100 {
            tokio::task::yield_now().await;
        }
        let (mut wire, mut heard) = (Vec::new(), Heard::default());
        self.link.write_to(&mut wire).unwrap();
        self.decoder.read_from(&mut &wire[..], &mut heard).unwrap();
        heard.0
    }
}

#[test]
fn a_context_that_panics_fails_its_callers_is_replaced_and_troubles_no_other_step() {
    let delivered = |sequence| (FromSupervisor::Delivered { sequence, sizes: vec![2] }, b"ok".to_vec());
    System::new().block_on(async {
        let (mut unlucky, mut other) = (Step::start(), Step::start());
        unlucky.call(0, "panic");
        other.call(0, "ok");
        let reset = Reset { first: 0, last: 0, error: FenceError::Panicked { host: name(0) } };
        assert_eq!(unlucky.hear().await, [(FromSupervisor::Reset(reset), Vec::new())]);
        assert_eq!(other.hear().await, [delivered(0)]);

        unlucky.call(1, "ok");
        assert_eq!(unlucky.hear().await, [delivered(1)]);
    });
}
