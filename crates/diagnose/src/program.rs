//! Finds the interpreter that the kernel starts for a program: the one on its `#!` line, or its ELF loader.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{LiveView, View};

/// How much of a program is read. Linkers put the loader's name in the first page.
pub const HEAD_BYTES: usize = 4096;
/// The kernel reads no more of a `#!` line than this. It is also the longest name of a loader that is kept.
pub const MAX_LINE_BYTES: usize = 256;
const ELF_MAGIC: &[u8] = b"\x7fELF";
const PT_INTERP: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Interpreter {
    /// A `#!` line. The kernel passes all that follows the program as one argument.
    Script {
        program: OsString,
        argument: OsString,
    },
    Loader(OsString),
}

/// A file tree in which programs can be followed. What cannot be read cheaply is `None`, and is never an error.
pub trait ProgramView: View {
    /// Whether [`Self::interpreter`] is cheap enough, beside the other checks, to ask about every program.
    fn knows_interpreters(&self) -> bool;
    fn interpreter(&self, file: &Self::Node) -> Option<Interpreter>;
    /// The first `limit` bytes of a small file in which a tool records paths.
    fn record(&self, file: &Self::Node, limit: u64) -> Option<Vec<u8>>;
}

impl ProgramView for LiveView {
    fn knows_interpreters(&self) -> bool {
        false
    }

    fn interpreter(&self, file: &Self::Node) -> Option<Interpreter> {
        Interpreter::parse(&self.record(file, HEAD_BYTES as u64)?)
    }

    fn record(&self, file: &Self::Node, limit: u64) -> Option<Vec<u8>> {
        // Reading a file of the kernel's may block, or have an effect.
        if self.mount(file).is_virtual() { None } else { self.read(file, limit).ok() }
    }
}

impl Interpreter {
    /// Reads the start of a file, and only four bytes of one that is no program.
    pub fn read(mut file: impl Read) -> Option<Self> {
        let mut head = Vec::new();
        file.by_ref().take(ELF_MAGIC.len() as u64).read_to_end(&mut head).ok()?;
        if head != ELF_MAGIC && !head.starts_with(b"#!") {
            return None;
        }
        file.take((HEAD_BYTES - head.len()) as u64).read_to_end(&mut head).ok()?;
        Self::parse(&head)
    }

    fn parse(head: &[u8]) -> Option<Self> {
        if head.starts_with(ELF_MAGIC) { elf_loader(head) } else { script_line(head) }
    }
}

fn script_line(head: &[u8]) -> Option<Interpreter> {
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let rest = head[..head.len().min(MAX_LINE_BYTES)].strip_prefix(b"#!")?;
    let line = rest.split(|byte| matches!(byte, b'\n' | 0)).next()?;
    // The line was cut, so its last word may be incomplete.
    if line.len() == rest.len() && head.len() >= MAX_LINE_BYTES {
        return None;
    }
    let line = &line[line.iter().position(|byte| !is_blank(byte))?..=line.iter().rposition(|byte| !is_blank(byte))?];
    let (program, rest) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
    let argument = &rest[rest.iter().take_while(|byte| is_blank(byte)).count()..];
    let text = |bytes| OsStr::from_bytes(bytes).to_owned();
    Some(Interpreter::Script { program: text(program), argument: text(argument) })
}

/// Where the fields that lead to the loader are, in one class of ELF files.
struct ElfLayout {
    word_bytes: usize,
    e_phoff: usize,
    e_phentsize: usize,
    p_offset: usize,
    p_filesz: usize,
}

fn elf_loader(head: &[u8]) -> Option<Interpreter> {
    let layout = match head.get(4)? {
        1 => ElfLayout { word_bytes: 4, e_phoff: 28, e_phentsize: 42, p_offset: 4, p_filesz: 16 },
        2 => ElfLayout { word_bytes: 8, e_phoff: 32, e_phentsize: 54, p_offset: 8, p_filesz: 32 },
        _ => return None,
    };
    let is_big_endian = *head.get(5)? == 2;
    let number = |bytes: &[u8], start: usize, length: usize| {
        let bytes = bytes.get(start..)?.get(..length)?.iter();
        let push = |number: u64, &byte: &u8| (number << 8) | u64::from(byte);
        usize::try_from(if is_big_endian { bytes.fold(0, push) } else { bytes.rfold(0, push) }).ok()
    };
    let table = head.get(number(head, layout.e_phoff, layout.word_bytes)?..)?;
    let entry_bytes = number(head, layout.e_phentsize, 2).filter(|&bytes| bytes > 0)?;
    let count = number(head, layout.e_phentsize + 2, 2)?;
    let entry = table.chunks_exact(entry_bytes).take(count).find(|entry| number(entry, 0, 4) == Some(PT_INTERP))?;
    let start = number(entry, layout.p_offset, layout.word_bytes)?;
    let length = number(entry, layout.p_filesz, layout.word_bytes).filter(|&length| length <= MAX_LINE_BYTES)?;
    let name = head.get(start..)?.get(..length)?.split(|&byte| byte == 0).next()?;
    Some(Interpreter::Loader(OsStr::from_bytes(name).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_split_as_the_kernel_splits_it() {
        let script = |program: &str, argument: &str| {
            Some(Interpreter::Script { program: program.into(), argument: argument.into() })
        };
        for (text, wanted) in [
            ("#!/bin/sh\necho", script("/bin/sh", "")),
            ("#! \t/usr/bin/env  -S a b \n", script("/usr/bin/env", "-S a b")),
            ("#!/bin/sh\r\n", script("/bin/sh\r", "")),
            ("#!/x", script("/x", "")),
            ("#! \n/bin/sh", None),
            ("echo", None),
            (&format!("#!/{}\n", "x".repeat(300)), None),
        ] {
            assert_eq!(Interpreter::read(text.as_bytes()), wanted, "{text}");
        }
    }

    #[test]
    fn a_loader_is_found_and_a_cut_or_damaged_header_is_harmless() {
        let mut elf = vec![0; 120];
        elf[..6].copy_from_slice(b"\x7fELF\x02\x01");
        for (at, value) in [(32, 64), (54, 56), (56, 1), (64, 3), (72, 120), (96, 7)] {
            elf[at] = value;
        }
        elf.extend(b"/ld.so\0");
        assert_eq!(Interpreter::read(&elf[..]), Some(Interpreter::Loader("/ld.so".into())));
        assert!((0..elf.len()).all(|length| Interpreter::read(&elf[..length]).is_none()));
        for at in [4, 39, 55, 64, 79, 103] {
            let mut damaged = elf.clone();
            damaged[at] = 0xff;
            assert_eq!(Interpreter::read(&damaged[..]), None, "{at}");
        }
    }
}
