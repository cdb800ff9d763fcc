//! PMIx, for Open MPI. libpmix is loaded at run time, and a host without it runs everything else.

mod gate;
mod library;
pub mod stand_in;
mod upcalls;

use std::collections::HashMap;
use std::ffi::CString;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use crossbeam_channel::Receiver;
use fairing_actors::collective::lobby::Call;
use fairing_actors::exec::step::server::{Caller, Server};
use fairing_messages::HostName;
use fairing_messages::fence::{FenceError, Group, Protocol};
use fairing_messages::keeper::Briefing;
use fairing_messages::step::{Layout, RankFault, StepFailure};
use rustix::event::{PollFd, PollFlags};

use self::library::{Library, Value};
use self::upcalls::{Reply, Status, Upcall};
use crate::sys::Doorbell;
use crate::sys::spawn::c_string;

pub fn try_libpmix() -> Result<()> {
    Library::load(std::env::args_os().nth(1).unwrap_or_default().as_ref(), "").map(drop)
}

pub const SETTINGS: [(&str, &str); 4] = [
    // The shared-memory stores take longer to set up, and 4.2.2's fails on its locks.
    ("PMIX_MCA_gds", "hash"),
    // A step on one host must call up too, or its fences could have no timeout and no diagnosis.
    ("PMIX_MCA_pmix_server_fence_localonly_opt", "0"),
    ("PMIX_MCA_psec", "native"),
    // Compressing a fence takes far longer than sending it.
    ("PMIX_MCA_pcompress_base_limit", "2147483647"),
];

/// A client's last two messages would wait 40 ms on a delayed acknowledgement. So acknowledgements
/// are hurried at these times after a fence, unless another fence comes first.
const HURRY_AFTER_MS: [u64; 4] = [4, 7, 12, 20];

pub struct Pmix {
    namespace: String,
    service: Service,
    callers: HashMap<u64, Reply>,
    calls: u64,
    fetchers: HashMap<u32, Vec<Reply>>,
    /// The last fence, and how often acknowledgements have been hurried since.
    hurrying: Option<(Instant, usize)>,
}

enum Service {
    Real {
        library: Library,
        upcalls: Receiver<Upcall>,
        doorbell: Doorbell,
        size: u32,
    },
    /// Stands where libpmix would, so that a rank that needs it cannot go on alone as rank 0 of 1.
    Missing {
        trap: TcpListener,
        host: HostName,
        detail: String,
    },
}

impl Pmix {
    pub fn start(briefing: &Briefing, host: u32) -> Result<Self> {
        // The same on every host, and known only to the step's own processes.
        let secret = [&briefing.plan.key.0[..], &briefing.plan.outline.id.0.to_le_bytes()].concat();
        let namespace = crate::identity::digest(&secret)[..16]
            .iter()
            .fold("fairing.".to_owned(), |name, byte| name + &format!("{byte:02x}"));
        let service = match Self::load(briefing, host, &namespace) {
            Ok(service) => service,
            Err(error) => {
                let trap = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
                trap.set_nonblocking(true)?;
                Service::Missing {
                    trap,
                    host: briefing.site.name.clone(),
                    detail: error.root_cause().to_string(),
                }
            }
        };
        Ok(Self {
            namespace,
            service,
            callers: HashMap::new(),
            calls: 0,
            fetchers: HashMap::new(),
            hurrying: None,
        })
    }

    fn load(briefing: &Briefing, host: u32, namespace: &str) -> Result<Service> {
        ensure!(
            gate::is_in_place(),
            "this binary does not export `accept`, so libpmix's port cannot be guarded"
        );
        let (layout, scratch) = (&briefing.plan.outline.layout, || Value::text(&briefing.scratch.0));
        let library = Library::load(briefing.site.libpmix.as_path(), namespace)?;
        let (upcalls, doorbell) = upcalls::open(namespace)?;
        library.initialise(&[
            (c"pmix.srvr.tmpdir", scratch()),
            (c"pmix.sys.tmpdir", scratch()),
            (c"pmix.hname", Value::text(briefing.site.name.as_str().as_bytes())),
            (c"pmix.srvr.tool", Value::Flag(false)),
            (c"pmix.srvr.sys", Value::Flag(false)),
        ])?;
        let mut job = vec![
            (c"pmix.job.size", Value::Number(layout.size())),
            (c"pmix.univ.size", Value::Number(layout.size())),
            (c"pmix.max.size", Value::Number(layout.size())),
            (c"pmix.job.napps", Value::Number(1)),
            (c"pmix.appnum", Value::Number(0)),
            (
                c"pmix.nmap",
                Value::text(layout.hosts().map(HostName::as_str).collect::<Vec<_>>().join(",").as_bytes()),
            ),
            (c"pmix.pmap", Value::text(rank_map(layout).as_bytes())),
            (c"pmix.tmpdir", scratch()),
            (c"pmix.nsdir", scratch()),
            (c"pmix.tdir.rmclean", Value::Flag(true)),
        ];
        if let Some(xml) = super::topology::path().and_then(|path| std::fs::read(path).ok()) {
            job.extend([(c"pmix.hwlocxml2", Value::text(&xml)), (c"pmix.ltopo", Value::text(&xml))]);
        }
        library.register(&job, layout.ranks(host))?;
        Ok(Service::Real { library, upcalls, doorbell, size: layout.size() })
    }

    pub fn environment(&self, rank: u32) -> Vec<CString> {
        match &self.service {
            Service::Real { library, .. } => library.environment(rank),
            Service::Missing { trap, .. } => {
                let port = trap.local_addr().map_or(0, |address| address.port());
                let servers = ["41", "4", "3", "21", "2"]
                    .map(|version| format!("PMIX_SERVER_URI{version}=none.0;tcp4://127.0.0.1:{port}"));
                let entries = [format!("PMIX_NAMESPACE={}", self.namespace), format!("PMIX_RANK={rank}")]
                    .into_iter()
                    .chain(servers);
                entries.map(|entry| c_string(entry.as_bytes())).collect()
            }
        }
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        match &self.service {
            Service::Real { doorbell, .. } => doorbell.poll_fd(),
            Service::Missing { trap, .. } => PollFd::new(trap, PollFlags::IN),
        }
    }

    pub fn serve(&mut self, server: &mut Server, now: Instant) {
        match &self.service {
            Service::Real { upcalls, doorbell, size, .. } => {
                doorbell.clear();
                let (pending, size): (Vec<Upcall>, u32) = (upcalls.try_iter().collect(), *size);
                pending.into_iter().for_each(|upcall| self.on_upcall(upcall, size, server, now));
            }
            Service::Missing { trap, host, detail } => {
                if let Ok((caller, _)) = trap.accept()
                    && gate::is_own_user(caller.as_fd())
                {
                    server.fail(StepFailure::NoPmix { host: host.clone(), detail: detail.clone() }, now);
                    // The rank waits for an answer until it is stopped.
                    std::mem::forget(caller);
                }
            }
        }
    }

    fn on_upcall(&mut self, upcall: Upcall, size: u32, server: &mut Server, now: Instant) {
        match upcall {
            Upcall::Connected(rank) => server.on_pmix_connected(rank, now),
            Upcall::Finalized(rank) => server.on_pmix_finalized(rank),
            Upcall::Aborted { rank, code } => server.on_fault(rank, RankFault::Aborted { code }, now),
            Upcall::Fence { ranks, data, timeout, is_partial, reply } => {
                let ranks = ranks.unwrap_or_else(|| (0..size).into());
                if ranks.last().is_none_or(|last| last >= size) {
                    return reply.send(Err(Status::BAD_PARAMETER));
                }
                let group = Group { protocol: Protocol::Pmix, ranks };
                // Never answered: the step ends, and no rank should get to report an error of its own.
                if is_partial {
                    return server.on_pmix_fence_deserted(&group, now);
                }
                (self.calls, self.hurrying) = (self.calls + 1, None);
                self.callers.insert(self.calls, reply);
                let call = Call { caller: Caller::Pmix(self.calls), rank: None, data, timeout };
                server.lobby.call(group, call, now);
            }
            Upcall::Fetch { rank, reply } => {
                self.fetchers.entry(rank).or_default().push(reply);
                server.fetch(rank, now);
            }
            Upcall::LookedUp { rank, data } => server.on_looked_up(rank, data),
        }
    }

    pub fn answer_fence(&mut self, caller: u64, result: Result<Bytes, FenceError>, now: Instant) {
        let status = |error| {
            if matches!(error, FenceError::TimedOut { .. }) { Status::TIMEOUT } else { Status::ERROR }
        };
        if let Some(reply) = self.callers.remove(&caller) {
            reply.send(result.map_err(status));
            self.hurrying = Some((now, 0));
        }
    }

    pub fn look_up(&self, rank: u32) {
        if let Service::Real { library, .. } = &self.service {
            library.look_up(rank);
        }
    }

    pub fn stand_in_for(&self, rank: u32) {
        if let Service::Real { library, .. } = &self.service {
            stand_in::start(&library.path, &library.environment(rank));
        }
    }

    pub fn answer_fetch(&mut self, rank: u32, data: Option<Bytes>) {
        self.fetchers
            .remove(&rank)
            .into_iter()
            .flatten()
            .for_each(|reply| reply.send(data.clone().ok_or(Status::NOT_FOUND)));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.hurrying
            .and_then(|(fence, times)| Some(fence + Duration::from_millis(*HURRY_AFTER_MS.get(times)?)))
    }

    pub fn tick(&mut self, now: Instant) {
        if self.deadline().is_some_and(|at| at <= now) {
            gate::hurry_acknowledgements();
            self.hurrying.iter_mut().for_each(|(_, times)| *times += 1);
        }
    }
}

/// Each host's ranks, as in `0,1;2,3`.
fn rank_map(layout: &Layout) -> String {
    let ranks_of = |host| layout.ranks(host).map(|rank| rank.to_string()).collect::<Vec<_>>().join(",");
    (0..layout.host_count()).map(ranks_of).collect::<Vec<_>>().join(";")
}
