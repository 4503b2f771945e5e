//! Checks the sockets that the environment names. Only their modes are judged: nothing connects to them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::access::{Blocked, Operation, WRITE};
use boxhome_fs::{AbsPath, Advice, Code, Environment, Fault, FileKind, Severity, View};
use boxhome_privileged::contract::{Need, Origin, Role};

use super::Checker;
use super::request::VariablePath;

/// Each variable, with the prefix that makes its value the path of a socket.
const VARIABLES: [(&str, &str); 4] =
    [("SSH_AUTH_SOCK", ""), ("DOCKER_HOST", "unix://"), ("CONTAINER_HOST", "unix://"), ("BUILDKIT_HOST", "unix://")];

pub fn socket_variables(environment: &Environment) -> Vec<VariablePath> {
    let socket = |(name, prefix): (&str, &str)| {
        let path = environment.get(name)?.as_bytes().strip_prefix(prefix.as_bytes())?;
        Some(VariablePath { name: name.into(), path: AbsPath::new(OsStr::from_bytes(path))? })
    };
    VARIABLES.into_iter().filter_map(socket).collect()
}

impl<V: View> Checker<'_, V> {
    /// A socket that is missing passes, since its server may start later.
    pub(super) fn check_socket(&self, socket: &VariablePath, is_users_environment: bool) {
        let origin = Origin::Project(format!("the socket that {} names", socket.name));
        let need = self.resolve_need(Need::new(socket.path.clone(), Role::File, origin), Severity::Error);
        let (resolved, user) = (&need.resolved, &self.contract.user);
        let (case, entry, step) =
            (need.case(&need.path, resolved, need.severity), resolved.last(), resolved.last_index);
        let what = format!("{user} cannot connect to {}", self.describe_path(&case));
        let blocked = match self.user.check_search(resolved) {
            // A socket in another login's private directory was never meant for the user.
            Err(_) if !is_users_environment => return,
            Err(blocked) => blocked,
            Ok(()) if !resolved.is_found() => return,
            Ok(()) if resolved.is(FileKind::Dir) => {
                let why = "it is a directory, as a runtime makes when it is told to mount a socket that the host lacks";
                let advice = Advice::for_root("correct the host's path in the mount, and start the box again");
                let fault = self.fault(&case, Code::WrongType, step, what, why.into(), advice);
                return self.report(fault.with_severity(Severity::Warning));
            }
            Ok(()) => match self.user.check_mode(&entry.inode, || entry.acl.clone(), WRITE) {
                Err(denial) if resolved.is(FileKind::Socket) => Blocked { step, denial },
                _ => return,
            },
        };
        let fault = self.explain_denial(&case, Operation::Write, blocked);
        // The socket is its server's, so the advice is never a chown.
        let advice = self.group_advice(&case, blocked.step).unwrap_or_else(|| {
            Advice::for_root(format!(
                "have its server make the socket for a group that {user} is in, where {user} can reach it; or unset {}",
                socket.name
            ))
        });
        self.report(Fault { what, advice, ..fault });
    }
}
