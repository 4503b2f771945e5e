//! Parses `/proc/PID/mountinfo`, and caches this process's mount table.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use crate::{AbsPath, FileId, MountId};

/// One line of `mountinfo`.
#[derive(Debug, PartialEq, Eq)]
pub struct MountEntry {
    pub id: MountId,
    /// The filesystem's `MAJOR:MINOR`, which all its mounts share.
    pub device: String,
    pub source: AbsPath,
    pub mount_point: AbsPath,
    /// The mount options, such as `ro,noexec`.
    pub options: String,
    pub filesystem: String,
}

/// This process's mounts, read once. Empty if `/proc` cannot be read.
pub static MOUNT_TABLE: LazyLock<Vec<MountEntry>> = LazyLock::new(read_table);

/// The file at the root of each mount, for kernels that offer no other way to find a descriptor's mount.
///
/// Renaming a parent moves a mount but does not change its root, so a walk still recognizes it. `None` if the table
/// cannot be read or keeps changing.
pub static MOUNT_ROOTS: LazyLock<Option<Vec<(FileId, MountEntry)>>> = LazyLock::new(|| {
    let attempt = |_| {
        let table = read_table();
        let stat_root = |record: &MountEntry| fs::symlink_metadata(&record.mount_point).ok();
        let roots: Vec<_> = table.iter().map(stat_root).collect();
        (!table.is_empty() && table == read_table()).then(|| {
            let identify = |root: fs::Metadata| FileId { device: root.dev(), inode: root.ino() };
            roots.into_iter().zip(table).filter_map(|(root, record)| Some((identify(root?), record))).collect()
        })
    };
    (0..20).find_map(attempt)
});

fn read_table() -> Vec<MountEntry> {
    parse(&fs::read("/proc/self/mountinfo").unwrap_or_default())
}

pub fn parse(mountinfo: &[u8]) -> Vec<MountEntry> {
    let record = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ');
        Some(MountEntry {
            id: MountId(str::from_utf8(fields.next()?).ok()?.parse().ok()?),
            device: String::from_utf8_lossy(fields.nth(1)?).into(),
            source: unescape(fields.next()?).into(),
            mount_point: unescape(fields.next()?).into(),
            options: String::from_utf8_lossy(fields.next()?).into(),
            filesystem: String::from_utf8_lossy(fields.skip_while(|field| field != b"-").nth(1)?).into(),
        })
    };
    mountinfo.split(|&byte| byte == b'\n').filter_map(record).collect()
}

/// The kernel writes a space, tab, newline or backslash as three octal digits.
fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        let (byte, rest) = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                (((a - b'0') << 6) | ((b - b'0') << 3) | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return bytes,
        };
        bytes.push(byte);
        field = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_escapes_and_optional_fields() {
        let table = parse(b"36 35 98:0 /a\\134b /mnt/my\\040disk rw shared:1 master:2 - fuse.sshfs h: rw\nnoise\n");
        let expected = MountEntry {
            id: MountId(36),
            device: "98:0".into(),
            source: AbsPath::root().join("a\\b"),
            mount_point: AbsPath::root().join("mnt/my disk"),
            options: "rw".into(),
            filesystem: "fuse.sshfs".into(),
        };
        assert_eq!(table, [expected]);
    }
}
