//! Answers the host's questions about the box. This runs as the agent.

use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::time::Duration;

use boxhome_fs::AbsPath;
use boxhome_fs::lookup::is_executable;
use rustix::fs::{Access, access};

use super::dependencies::BINARY_HEADER_BYTES;
use super::places::SeedSide;
use super::request::{BoxAnswers, BoxNeed, NeedAnswer, SeedMessage, SeedPlace};

/// Where git finds its own helpers, such as `git-credential-libsecret`.
const GIT_PROGRAMS: [&str; 2] = ["/usr/lib/git-core", "/usr/libexec/git-core"];
const CONNECT_LIMIT: Duration = Duration::from_secs(1);

pub fn answer(side: SeedSide<'_>, message: &SeedMessage) -> BoxAnswers {
    let places = message.places.iter().map(|place| resolve(side, place)).collect();
    BoxAnswers { places, needs: message.needs.iter().map(|need| answer_need(side, need)).collect() }
}

fn resolve(side: SeedSide<'_>, place: &SeedPlace) -> Option<AbsPath> {
    side.resolve(&place.profile, &place.template).ok()
}

fn answer_need(side: SeedSide<'_>, need: &BoxNeed) -> NeedAnswer {
    let on_path = |name: &str| side.endpoint.find_program(name, None).and_then(|found| AbsPath::new(found.path));
    let is_met = match need {
        BoxNeed::Program(name) => {
            let is_gits =
                || name.starts_with("git-") && GIT_PROGRAMS.iter().any(|dir| is_executable(&Path::new(dir).join(name)));
            on_path(name).is_some() || is_gits()
        }
        BoxNeed::ProgramAt { place, .. } if resolve(side, place).is_some_and(|path| is_executable(&path)) => true,
        BoxNeed::ProgramAt { place, or_by_name } => {
            let name = place.template.rsplit('/').next().filter(|_| *or_by_name);
            return name.and_then(on_path).map_or(NeedAnswer::Unmet, NeedAnswer::Elsewhere);
        }
        BoxNeed::Path(place) => resolve(side, place).is_some_and(|path| access(&*path, Access::READ_OK).is_ok()),
        BoxNeed::Directory(place) => resolve(side, place).is_some_and(|path| {
            let nearest = path.ancestors().find(|dir| dir.symlink_metadata().is_ok());
            nearest.is_some_and(|dir| dir.is_dir() && access(dir, Access::WRITE_OK | Access::EXEC_OK).is_ok())
        }),
        BoxNeed::Port(port) => TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, *port).into(), CONNECT_LIMIT).is_ok(),
        BoxNeed::Machine(header) => runs_here(header),
    };
    if is_met { NeedAnswer::Met } else { NeedAnswer::Unmet }
}

/// Whether a binary with this header has the format and the processor of the box's own shell.
fn runs_here(header: &[u8]) -> bool {
    let mut own = [0; BINARY_HEADER_BYTES];
    let is_read = File::open("/bin/sh").and_then(|mut shell| shell.read_exact(&mut own)).is_ok();
    // An ELF header starts with the magic number, the word size and the byte order, and has the machine at byte 18.
    is_read && header.len() == own.len() && header[..6] == own[..6] && header[18..] == own[18..]
}
