//! `qdel`.

use std::ffi::OsString;

use anyhow::Result;
use fairing_messages::IndexSet;
use fairing_messages::request::{JobRequest, Refusal};

use super::{Session, tell};
use crate::dialect::gridengine::tables::QDEL;
use crate::dialect::gridengine::user;
use crate::dialect::gridengine::values::task_list;

pub fn qdel(arguments: Vec<OsString>) -> Result<u8> {
    let (parsed, me) = (QDEL.parse(arguments)?, user());
    let mut session = Session::open()?;
    session.change(&parsed, 1, JobRequest::Cancel, |session, pick, refusal| {
        let (id, standing) = (pick.listing.record.id, &pick.listing.standing);
        match refusal {
            Some(Refusal::NotOwner { .. }) => {
                let text =
                    format!("{me} - you do not have the necessary privileges to delete the job \"{id}\"");
                return session.fail(1, text);
            }
            Some(why) => return session.refused(pick, why, 1),
            None => {}
        }
        let running: IndexSet = pick.running().collect();
        running.iter().try_for_each(|index| {
            tell(format!("{me} has registered the {} for deletion", pick.title(index)))
        })?;
        let waiting =
            |tasks: &IndexSet| tasks.iter().filter(|&index| !running.contains(index)).collect::<IndexSet>();
        match pick.tasks.as_ref().map(waiting) {
            None if standing.pending.is_empty() && standing.requeued.is_empty() => Ok(()),
            None => tell(format!("{me} has deleted job {id}")),
            Some(tasks) => match (tasks.len(), task_list(&tasks)) {
                (0, _) => Ok(()),
                (1, index) => tell(format!("{me} has deleted job-array task {id}.{index}")),
                (_, list) => tell(format!("{me} has deleted job-array tasks {list} of job {id}")),
            },
        }
    })?;
    Ok(session.status)
}
