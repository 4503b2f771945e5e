//! Reduces the resident memory of a process that sleeps for the life of a box.

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

/// Drops the resident pages of this program's code and constants. Those needed again are read back from the file.
pub fn release_code_pages() {
    // SAFETY: the callback has the signature that the call expects, and uses no data.
    unsafe { libc::dl_iterate_phdr(Some(release_segments), ptr::null_mut()) };
}

extern "C" fn release_segments(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: libc passes a valid description, whose table has `dlpi_phnum` entries.
    let (base, segments) =
        unsafe { ((*object).dlpi_addr, slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into())) };
    let page = rustix::param::page_size();
    for segment in segments.iter().filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W == 0) {
        let start = (base + segment.p_vaddr) as usize;
        let (first, end) = (start.next_multiple_of(page), (start + segment.p_filesz as usize) / page * page);
        // SAFETY: these whole pages were never writable, so they hold just what the file does.
        unsafe { libc::madvise(first as *mut c_void, end.saturating_sub(first), libc::MADV_DONTNEED) };
    }
    // The main program is the first object, so stop the iteration here.
    1
}
