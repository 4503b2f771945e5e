//! Host names, in a static binary.

/// Keeps glibc to the two sources that it has built in. For any other that nsswitch.conf lists, a static binary would
/// load a module that was made for another glibc.
pub fn keep_to_files_and_dns() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `getauxval` only reads the auxiliary vector. Only a static binary has no loader's address there.
    if unsafe { libc::getauxval(libc::AT_BASE) } == 0 {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        static ONCE: std::sync::Once = std::sync::Once::new();
        // SAFETY: both are static C strings, and every look-up of this crate's waits here until the call is over.
        ONCE.call_once(|| _ = unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) });
    }
}
