//! Asks NVIDIA's management library for the devices. It is large and can hang, so it is loaded only in a
//! process of its own.

// The library comes with the driver, and calling what is found at run time cannot be checked.
#![expect(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;

pub const NAME: &str = "fairing-nvml";
const ANSWER_WITHIN_SECONDS: u32 = 60;

const SUCCESS: c_int = 0;
const DRIVER_NOT_LOADED: c_int = 9;
/// `NVML_DEVICE_UUID_V2_BUFFER_SIZE`.
const UUID_BYTES: usize = 96;

/// The UUID of each device that this process may use. A host without the driver has none.
pub(super) fn probe() -> Result<Vec<String>> {
    let answer = crate::sys::helper(NAME).stdin(Stdio::null()).output().context("cannot start the probe")?;
    let complaint = String::from_utf8_lossy(&answer.stderr);
    ensure!(answer.status.success(), "the probe ended with {}: {}", answer.status, complaint.trim());
    complaint.lines().for_each(|line| tracing::warn!("{line}"));
    Ok(String::from_utf8(answer.stdout)?.lines().map(String::from).collect())
}

pub fn main() -> Result<()> {
    type Device = *mut c_void;
    nix::unistd::alarm::set(ANSWER_WITHIN_SECONDS);
    // SAFETY: the signatures are those of nvml.h, where these versioned names never change. A handle is used
    // only if it was given, and the buffer has the length that is passed with it.
    unsafe {
        let Ok(nvml) = Library::new("libnvidia-ml.so.1") else { return Ok(()) };
        let get_count = nvml.get::<unsafe extern "C" fn(*mut c_uint) -> c_int>("nvmlDeviceGetCount_v2")?;
        let get_handle =
            nvml.get::<unsafe extern "C" fn(c_uint, *mut Device) -> c_int>("nvmlDeviceGetHandleByIndex_v2")?;
        let get_uuid =
            nvml.get::<unsafe extern "C" fn(Device, *mut c_char, c_uint) -> c_int>("nvmlDeviceGetUUID")?;
        match nvml.get::<unsafe extern "C" fn() -> c_int>("nvmlInit_v2")?() {
            SUCCESS => {}
            DRIVER_NOT_LOADED => return Ok(()),
            error => bail!("nvmlInit gave error {error}"),
        }
        let mut count = 0;
        let status = get_count(&mut count);
        ensure!(status == SUCCESS, "nvmlDeviceGetCount gave error {status}");
        // The count includes devices that are forbidden to this process, or have fallen off the bus.
        for index in 0..count {
            let (mut device, mut uuid) = (std::ptr::null_mut(), [0u8; UUID_BYTES]);
            let status = match get_handle(index, &mut device) {
                SUCCESS => get_uuid(device, uuid.as_mut_ptr().cast(), UUID_BYTES as c_uint),
                error => error,
            };
            match status {
                SUCCESS => println!("{}", CStr::from_bytes_until_nul(&uuid)?.to_str()?),
                error => eprintln!("GPU {index} is left out, since NVML gave error {error} for it"),
            }
        }
        nvml.get::<unsafe extern "C" fn() -> c_int>("nvmlShutdown")?();
    }
    Ok(())
}
