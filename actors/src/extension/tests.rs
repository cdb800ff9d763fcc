use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use actix::{Actor, Addr, AsyncContext, Context, Handler, System};
use fairing_messages::JobId;
use fairing_messages::settings::HostSettings;
use serde::de::IgnoredAny;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::*;
use crate::endpoint::Mail;
use crate::exec::ReporterMessage;

/// Stands for the reporter, and for a link that sends nothing.
struct Surroundings(UnboundedSender<ReporterMessage>, Vec<Mail>);

impl Actor for Surroundings {
    type Context = Context<Self>;
}

impl Handler<ReporterMessage> for Surroundings {
    type Result = ();

    fn handle(&mut self, message: ReporterMessage, _: &mut Context<Self>) {
        let _ = self.0.send(message);
    }
}

impl Handler<Mail> for Surroundings {
    type Result = ();

    fn handle(&mut self, mail: Mail, _: &mut Context<Self>) {
        self.1.push(mail);
    }
}

struct Rig(Addr<Hub>, UnboundedReceiver<ReporterMessage>);

impl Rig {
    fn of<E: Extension>() -> Self {
        let ((said, heard), ctx) = (unbounded_channel(), Context::<Hub>::new());
        let (around, host) = (Surroundings(said, Vec::new()).start(), HostName::least());
        let (events, reporter) = (Events::new(ctx.address().recipient()), around.clone().recipient());
        let hosts = (host.clone(), host);
        let hub = ctx.run(Hub::new(
            vec![Kind::of::<E>()],
            hosts,
            Default::default,
            events,
            reporter,
            around.recipient(),
        ));
        hub.do_send(HubMessage::Settings(Arc::new(HostSettings::default())));
        Self(hub, heard)
    }

    async fn value(&mut self, name: &str) -> f64 {
        loop {
            if let Some(ReporterMessage::Reading(load, _)) = self.1.recv().await
                && let Some(&value) = load.get(name)
            {
                return value;
            }
        }
    }
}

macro_rules! extension {
    ($name:ident { $($items:tt)* }) => {
        struct $name(Agent<Self>);

        impl Actor for $name {
            type Context = Context<Self>;
        }

        impl Extension for $name {
            const NAME: &'static str = "test";
            const HEARS_EVENTS: bool = true;
            type Config = IgnoredAny;
            type Message = Vec<u8>;

            fn new(_: IgnoredAny, agent: Agent<Self>) -> Self {
                Self(agent)
            }

            $($items)*
        }
    };
}

#[test]
fn a_second_panic_while_the_first_is_cleared_up_does_not_abort() {
    static LIVES: AtomicU64 = AtomicU64::new(0);
    struct Explode;
    crate::notices!(Explode);
    extension!(Fragile {
        fn sense(&mut self, ctx: &mut Context<Self>) {
            match LIVES.fetch_add(1, SeqCst) {
                0 => (0..2).for_each(|_| ctx.address().do_send(Explode)),
                earlier => self.0.report([("earlier", earlier as f64)]),
            }
        }
    });
    impl Handler<Explode> for Fragile {
        type Result = ();

        fn handle(&mut self, _: Explode, _: &mut Context<Self>) {
            panic!("on purpose")
        }
    }
    System::new().block_on(async { assert_eq!(Rig::of::<Fragile>().value("earlier").await, 1.0) });
}

#[test]
fn one_that_blocks_holds_up_nobody_and_is_told_what_it_has_missed() {
    static MAY_GO_ON: AtomicBool = AtomicBool::new(false);
    static HEARD: AtomicU64 = AtomicU64::new(0);
    extension!(Slow {
        fn sense(&mut self, _: &mut Context<Self>) {
            while !MAY_GO_ON.load(SeqCst) {
                std::thread::yield_now();
            }
        }

        fn on_event(&mut self, event: Event, _: &mut Context<Self>) {
            match event {
                Event::Missed(count) => self.0.report([("all", (HEARD.load(SeqCst) + count) as f64)]),
                _ => _ = HEARD.fetch_add(1, SeqCst),
            }
        }
    });
    System::new().block_on(async {
        let (mut rig, event) = (Rig::of::<Slow>(), Event::Submitted { job: JobId(1), user: "ada".into() });
        (1..20_000).for_each(|_| rig.0.do_send(HubMessage::Event(event.clone())));
        rig.0.send(HubMessage::Event(event)).await.unwrap();
        MAY_GO_ON.store(true, SeqCst);
        while HEARD.load(SeqCst) == 0 {
            tokio::task::yield_now().await;
        }
        rig.0.do_send(HubMessage::Sense);
        assert_eq!(rig.value("all").await, 20_000.0);
    });
}

#[test]
fn messages_to_twins_are_bounded() {
    extension!(Chatty {
        fn sense(&mut self, _: &mut Context<Self>) {
            let tell = |bytes| self.0.tell(self.0.manager(), &vec![0; bytes]);
            let is_refused = tell(1 << 16) == Err(TellError::TooLarge);
            let taken = (0..1000).take_while(|_| is_refused && tell(60_000).is_ok()).count();
            self.0.report([("taken", taken as f64)]);
        }
    });
    System::new().block_on(async { assert_eq!(Rig::of::<Chatty>().value("taken").await, 256.0) });
}
