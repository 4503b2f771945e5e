//! Reads this process's ids and capabilities, and drops its privileges.

use std::io;

use boxhome_fs::{Credentials, Gid, Uid, text};
use rustix::process::{self, DumpableBehavior};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// Returns this process's effective ids, and whether its capabilities override the checks of modes and owners.
pub fn current() -> Credentials {
    let capabilities = effective_capabilities();
    Credentials {
        uid: Uid(process::geteuid().as_raw()),
        gid: Gid(process::getegid().as_raw()),
        groups: process::getgroups().unwrap_or_default().into_iter().map(|gid| Gid(gid.as_raw())).collect(),
        overrides_modes: capabilities.contains(CapabilitySet::DAC_OVERRIDE),
        overrides_owners: capabilities.contains(CapabilitySet::FOWNER),
    }
}

fn effective_capabilities() -> CapabilitySet {
    thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

pub fn can_chown() -> bool {
    missing_capabilities(CapabilitySet::CHOWN).is_none()
}

/// Whether this process may become another user.
pub fn can_switch_user() -> bool {
    missing_capabilities(CapabilitySet::SETUID | CapabilitySet::SETGID).is_none()
}

/// Names the capabilities among `wanted` that this process lacks, as in "CAP_CHOWN and CAP_FOWNER".
pub fn missing_capabilities(wanted: CapabilitySet) -> Option<String> {
    let missing = wanted - effective_capabilities();
    let names: Vec<_> = missing.iter_names().map(|(name, _)| format!("CAP_{name}")).collect();
    let (last, others) = names.split_last()?;
    Some(if others.is_empty() { last.clone() } else { format!("{} and {last}", others.join(", ")) })
}

/// Becomes an ordinary user, and sets `no_new_privs` so that not even a setuid program can regain root.
pub fn drop_to(uid: Uid, gid: Gid, groups: &[Gid]) -> io::Result<()> {
    if uid.is_root() {
        return Err(io::Error::other("root is no one to drop to"));
    }
    change_to(uid, gid, groups)?;
    Ok(thread::set_no_new_privs(true)?)
}

/// Changes to these ids permanently. The user cannot trace the process until its next `exec`, and `sudo` still works.
///
/// The system calls act on the calling thread only, so no other thread may be running.
pub fn change_to(uid: Uid, gid: Gid, groups: &[Gid]) -> io::Result<()> {
    let step = |what: String, capability: &str, result: rustix::io::Result<()>| {
        result.map_err(|errno| {
            let hint = match errno {
                rustix::io::Errno::INVAL => "this user namespace does not map that id".into(),
                _ => format!(
                    "root needs {capability} for that, and a user namespace that allows it; or run boxhome as the user"
                ),
            };
            io::Error::other(format!("cannot {what}: {}; {hint}", text::error_reason(&errno.into())))
        })
    };
    let (raw_uid, raw_gid) = (process::Uid::from_raw(uid.0), process::Gid::from_raw(gid.0));
    let raw_groups: Vec<_> = groups.iter().map(|gid| process::Gid::from_raw(gid.0)).collect();
    step("set the groups".into(), "CAP_SETGID", thread::set_thread_groups(&raw_groups))?;
    step(format!("become gid {gid}"), "CAP_SETGID", thread::set_thread_res_gid(raw_gid, raw_gid, raw_gid))?;
    // A change of effective id resets the dumpable flag to the machine's setting. Keeping root's
    // saved id until the flag is cleared leaves no moment in which the user could attach.
    step(format!("become uid {uid}"), "CAP_SETUID", thread::set_thread_res_uid(raw_uid, raw_uid, None))?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    thread::set_thread_res_uid(raw_uid, raw_uid, raw_uid)?;
    if !uid.is_root() {
        // The secure bits can make capabilities outlive the change of uid.
        let none = CapabilitySet::empty();
        thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    }

    let now = current();
    let cannot_regain_root = || {
        thread::capabilities(None).is_ok_and(|sets| sets.permitted.is_empty())
            && thread::set_thread_uid(process::Uid::ROOT).is_err()
    };
    let is_changed = (now.uid, now.gid) == (uid, gid)
        && (process::getuid(), process::getgid()) == (raw_uid, raw_gid)
        && now.groups.iter().all(|group| groups.contains(group))
        && groups.iter().all(|group| now.groups.contains(group))
        && (uid.is_root() || cannot_regain_root())
        && process::dumpable_behavior()? == DumpableBehavior::NotDumpable;
    if is_changed { Ok(()) } else { Err(io::Error::other(format!("the change to uid {uid} did not hold"))) }
}
