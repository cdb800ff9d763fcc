//! What a rank finds in its environment. PMIx and PMI-1 are both on offer, and the MPI library picks.

use std::net::IpAddr;

use fairing_actors::exec::step::gpus;
use fairing_messages::keeper::Briefing;
use fairing_messages::step::Variable;

use super::native;
use super::pmix::Pmix;
use crate::hardware::{is_same_host, machine_name};
use crate::job_environment::{
    ADDRESSES, Added, HOST_COUNT, LOCAL_RANK, RANK, SIZE, STEP, STEP_SOCKET, TEMPORARY, host_file,
};

pub const PMI_DESCRIPTOR: u32 = 3;

/// What all the ranks on this host have in common.
pub fn for_step(briefing: &Briefing, host: u32) -> Added {
    let Briefing { plan, site, scratch, .. } = briefing;
    let layout = &plan.outline.layout;
    let mut added =
        Added::for_task(plan.outline.attempt.task, briefing.is_array_task, site, briefing.home.as_path());
    added.set(TEMPORARY, briefing.temporary.as_path());
    let one_machine = site.addresses.iter().all(IpAddr::is_loopback);
    added.set(ADDRESSES, site.addresses.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(","));
    added.set(HOST_COUNT, layout.host_count().to_string());
    added.set(SIZE, layout.size().to_string());
    added.set(STEP, plan.outline.id.0.to_string());
    added.set(STEP_SOCKET, native::socket_path(briefing));
    if !plan.manner.lacks_pmi {
        offer_pmi(briefing, &mut added);
    }

    let mut suggest = |name, value: &std::ffi::OsStr| {
        if plan.program.environment.get(name).is_none() {
            added.set(name, value);
        }
    };
    // These files are named after the machine, so hosts that share one would share them.
    let is_machine = is_same_host(&machine_name(), site.name.as_str());
    for name in [
        "OMPI_MCA_btl_vader_backing_directory",
        "OMPI_MCA_osc_sm_backing_directory",
        "OMPI_MCA_osc_rdma_backing_directory",
    ] {
        // These paths are this host's alone, so mpirun must not find them.
        if !(is_machine || plan.manner.may_start_mpirun && host == 0) {
            suggest(name, scratch.as_path().as_os_str());
        }
    }
    if one_machine && plan.program.environment.get("OMPI_MCA_btl_tcp_if_exclude").is_none() {
        suggest("OMPI_MCA_btl_tcp_if_include", "lo".as_ref());
    }
    let on_this_machine = if one_machine { layout.size() } else { layout.ranks(host).len() as u32 };
    if on_this_machine > briefing.processors {
        // As mpirun does: a rank that spins would keep the rank it waits for off the processor.
        suggest("OMPI_MCA_mpi_oversubscribe", "1".as_ref());
    }
    added
}

fn offer_pmi(briefing: &Briefing, added: &mut Added) {
    added.set("PMI_SIZE", briefing.plan.outline.layout.size().to_string());
    added.set("PMI_FD", PMI_DESCRIPTOR.to_string());
    // Open MPI 4 would otherwise run each rank as a job of its own.
    added.set("OMPI_MCA_schizo", "^orte");
    // MPICH 5 would otherwise abort on seeing the PMIx variables.
    added.set("MPIR_CVAR_PMI_VERSION", "1");
    if !briefing.affinities.is_empty() {
        // Open MPI 4 would otherwise choose cores for itself, which may be another job's.
        added.set("OMPI_MCA_orte_bound_at_launch", "1");
        added.set("OMPI_MCA_hwloc_base_binding_policy", "none");
    }
}

pub fn for_rank(added: Added, briefing: &Briefing, pmix: &Pmix, host: u32, rank: u32) -> Added {
    let (plan, layout) = (&briefing.plan, &briefing.plan.outline.layout);
    let local_rank = rank - layout.ranks(host).start;
    let mut added = added.with_gpus(&briefing.site, &gpus::for_rank(plan, &briefing.gpus, host, local_rank));
    added.set(RANK, rank.to_string());
    added.set(LOCAL_RANK, local_rank.to_string());
    if !plan.manner.lacks_pmi {
        added.set("PMI_RANK", rank.to_string());
        added.extend(pmix.environment(rank));
    }
    for (name, variable) in &plan.manner.variables {
        let value = match variable {
            Variable::Temporary => briefing.temporary.as_path().to_string_lossy().into(),
            Variable::HostFile => host_file(briefing.temporary.as_path()).to_string_lossy().into(),
            Variable::Text(text) => text.clone(),
            Variable::Rank => rank.to_string(),
            Variable::LocalRank => local_rank.to_string(),
            Variable::Host => layout.host(host).to_string(),
            Variable::ByHost(numbers) => numbers.get(host as usize).map(u32::to_string).unwrap_or_default(),
            Variable::RanksOnHost => {
                layout.ranks(host).map(|rank| rank.to_string()).collect::<Vec<_>>().join(",")
            }
        };
        added.set(name, value);
    }
    added
}
