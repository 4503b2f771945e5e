//! The names and sizes of scratch files, which the host and the box must agree on.

/// The directories that may hold a mailbox, in order of preference.
pub const PARENT_DIRS: [&str; 3] = ["/var/tmp", "/tmp", "/dev/shm"];
pub const PREFIX: &str = "boxhome-relay-";
pub const INBOX: &str = "in";
pub const CHUNK_BYTES: usize = 8 << 20;
/// A chunk that a provider rejects as too large is split into several files. Only the last is smaller than this.
pub const MIN_PIECE_BYTES: usize = 64 << 10;

pub fn dir_name(session_id: u128) -> String {
    format!("{PREFIX}{session_id:032x}")
}

pub fn piece_name(name: &str, index: usize) -> String {
    if index == 0 { name.into() } else { format!("{name}-{index}") }
}

pub fn answer_name(number: u64) -> String {
    format!("out-{number}")
}

/// The chunk size at which `chunks` of them fit in `free_bytes`, which is 0 if the filesystem does not report it.
pub fn chunk_bytes(free_bytes: u64, chunks: u64) -> usize {
    let share = if free_bytes == 0 { u64::MAX } else { free_bytes / chunks };
    share.clamp(4 * MIN_PIECE_BYTES as u64, CHUNK_BYTES as u64) as usize
}
