//! The host's hardware layout, found once for each agent. Otherwise libpmix and every rank of every
//! step would each spend tens of milliseconds finding it again.

#![expect(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use fairing_messages::Environment;
use libloading::Library;

use crate::home::{self, Home};

pub const NAME: &str = "fairing-hwloc";
const VARIABLE: &str = "HWLOC_XMLFILE";
/// `HWLOC_TYPE_FILTER_KEEP_IMPORTANT`: the devices by which MPI libraries choose a network.
const KEEP_IMPORTANT: c_int = 3;
const NO_PLUGINS: (&str, &str) = ("HWLOC_PLUGINS_PATH", "");
/// For a private cluster on one machine, which has no network to choose. In a virtual machine, questioning
/// each processor and each PCI device takes longer than all the rest of that cluster's life.
const IN_A_HURRY: [(&str, &str); 2] = [("HWLOC_COMPONENTS", "-x86,-pci,-linux:pci"), NO_PLUGINS];

/// Runs in a process of its own, so that hwloc's plugins never enter the agent. A host may lack hwloc.
pub fn refresh(home: &Home, is_hurried: bool) {
    let _ = std::fs::remove_file(home.topology());
    let mut probe = tokio::process::Command::from(crate::sys::helper(NAME));
    probe.arg(home.topology()).envs(IN_A_HURRY.into_iter().filter(|_| is_hurried));
    probe.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    actix::spawn(probe.status());
}

pub fn settings(home: &Home, environment: &mut Environment) {
    if home.topology().exists() {
        environment.push(VARIABLE, home.topology());
        environment.push("HWLOC_THISSYSTEM", "1");
    }
    environment.push(NO_PLUGINS.0, NO_PLUGINS.1);
}

/// In a step server, the file that holds the layout.
pub fn path() -> Option<String> {
    std::env::var(VARIABLE).ok()
}

pub fn main() -> Result<()> {
    type Topology = *mut c_void;
    let path = std::env::args_os().nth(1).context("the file's name is missing")?;
    // SAFETY: the signatures are those of hwloc 2, whose soname this is. The export is a C string
    // that stays valid until it is freed, which this short-lived process never does.
    let xml = unsafe {
        let hwloc = Library::new("libhwloc.so.15")?;
        let (mut topology, mut xml, mut length) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);
        ensure!(
            hwloc.get::<unsafe extern "C" fn(*mut Topology) -> c_int>("hwloc_topology_init")?(&mut topology)
                == 0
        );
        hwloc.get::<unsafe extern "C" fn(Topology, c_int) -> c_int>("hwloc_topology_set_io_types_filter")?(
            topology,
            KEEP_IMPORTANT,
        );
        ensure!(hwloc.get::<unsafe extern "C" fn(Topology) -> c_int>("hwloc_topology_load")?(topology) == 0);
        let export = hwloc
            .get::<unsafe extern "C" fn(Topology, *mut *mut c_char, *mut c_int, c_ulong) -> c_int>(
                "hwloc_topology_export_xmlbuffer",
            )?;
        ensure!(export(topology, &mut xml, &mut length, 0) == 0);
        CStr::from_ptr(xml).to_owned()
    };
    home::write_file(path.as_ref(), xml.as_bytes(), 0o644)
}
