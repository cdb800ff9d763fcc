//! What the site's prolog and epilog are told. Nothing of the user's environment or the agent's reaches them.

use fairing_actors::exec::custody::{Grant, PROBE};
use fairing_messages::job::Outcome;

use crate::job_environment::Added;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn add_facts(added: &mut Added, grant: &Grant, outcome: Option<&Outcome>) {
    let record = &grant.definition.record;
    added.set("PATH", PATH);
    added.set("FAIRING_ATTEMPT", grant.attempt.number.to_string());
    added.set("FAIRING_JOB_NAME", &record.spec.name);
    added.set("FAIRING_JOB_USER", &record.owner.name);
    added.set("FAIRING_JOB_UID", record.owner.uid.to_string());
    added.set("FAIRING_JOB_QUEUE", &record.spec.queue);
    added.set("FAIRING_JOB_SLOTS", grant.slots.to_string());
    added.set("FAIRING_JOB_MEMORY", grant.memory.to_string());
    if let Some(project) = &record.spec.project {
        added.set("FAIRING_JOB_PROJECT", project);
    }
    if let Some(exit) = outcome.and_then(|outcome| outcome.exit) {
        added.set("FAIRING_EXIT_CODE", exit.status().to_string());
    }
    if grant.attempt == PROBE {
        added.set("FAIRING_PROBE", "1");
    }
}
