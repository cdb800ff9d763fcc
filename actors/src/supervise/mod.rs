//! What every actor needs from its surroundings: a timer, a meter, and someone to notice its death.

mod meter;

use std::time::Instant;

use actix::{Actor, AsyncContext, Context, SpawnHandle, System};

pub use self::meter::{count_message, live, start, start_in};

/// Held by an actor that the agent cannot do without. If the actor panics, the agent exits with an
/// error instead of limping on. Jobs stay with the keeper, and the next agent takes them over.
pub struct Vital(pub &'static str);

impl Drop for Vital {
    fn drop(&mut self) {
        if std::thread::panicking() {
            tracing::error!(actor = self.0, "a vital actor panicked, so the agent stops");
            if let Some(system) = System::try_current() {
                system.stop_with_code(70);
            }
        }
    }
}

/// An actor whose state machine wants to be woken at a time of its choosing.
pub trait Timed: Actor<Context = Context<Self>> {
    fn alarm(&mut self) -> &mut Alarm;

    /// May also be called early, when the deadline has since moved or gone.
    fn ring(&mut self, ctx: &mut Context<Self>);

    fn wake_by(&mut self, deadline: Option<Instant>, ctx: &mut Context<Self>) {
        let Some(deadline) = deadline else { return };
        // An earlier alarm is left to ring: that is cheaper than a new timer for every event.
        if self.alarm().0.is_some_and(|(set_for, _)| set_for <= deadline) {
            return;
        }
        let timer = ctx.run_later(deadline.saturating_duration_since(Instant::now()), |actor, ctx| {
            actor.alarm().0 = None;
            actor.ring(ctx);
        });
        if let Some((_, replaced)) = self.alarm().0.replace((deadline, timer)) {
            ctx.cancel_future(replaced);
        }
    }
}

#[derive(Default)]
pub struct Alarm(Option<(Instant, SpawnHandle)>);

/// Declares types to be actix messages that expect no reply.
#[macro_export]
macro_rules! notices {
    ($($name:ty),+) => {
        $(impl actix::Message for $name {
            type Result = ();
        })+
    };
}
