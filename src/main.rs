//! The `boxhome` binary.

fn main() -> std::process::ExitCode {
    boxhome::__main()
}
