//! Which of its job's GPUs a rank sees.

use fairing_messages::step::{GpuBinding, Plan};

/// Where there are too few, the ranks go round them again.
pub fn for_rank(plan: &Plan, job: &[u32], host: u32, local_rank: u32) -> Vec<u32> {
    let step = plan.gpus.get(host as usize).map_or(job, Vec::as_slice);
    let (rank, count) = (local_rank as usize, step.len());
    let is_seen = |at: usize| match &plan.manner.gpu_binding {
        GpuBinding::All => true,
        GpuBinding::Own(each) => {
            let each = each.get() as usize;
            (at + count - rank * each % count) % count < each
        }
        GpuBinding::SharedBy(ranks) => at == rank / ranks.get() as usize % count,
        GpuBinding::Masks(masks) => {
            let mask = masks.iter().cycle().nth(rank).copied().unwrap_or(0);
            (at..u64::BITS as usize).step_by(count).any(|bit| mask >> bit & 1 == 1)
        }
    };
    // The plan is the user's word, and the job's list is the manager's.
    (0..count).filter(|&at| is_seen(at)).map(|at| step[at]).filter(|gpu| job.contains(gpu)).collect()
}
