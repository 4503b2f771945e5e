//! Makes host name lookups safe in a static binary.

/// Restricts glibc to its built-in `files` and `dns` sources. For any other source in nsswitch.conf, a static binary
/// would load a module that was built for a different glibc.
pub fn use_builtin_nss_only() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `getauxval` only reads the auxiliary vector. Only a static binary has no loader's address there.
    if unsafe { libc::getauxval(libc::AT_BASE) } == 0 {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        static ONCE: std::sync::Once = std::sync::Once::new();
        // SAFETY: both are static C strings, and every lookup in this program waits here until the call has returned.
        ONCE.call_once(|| _ = unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) });
    }
}
