//! The command line of `cp`, `pack` and `unpack`: their flags, the progress bar, and the use of standard output.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use boxhome_fs::ErrorCode;
use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};

use super::emit::{self, Stdout};
use super::flags::{ConnectionFlags, OutputFlags};
use crate::dispatch::copy::{self, Console, CopyProgress};
use crate::dispatch::worker::THIS_PROGRAM;
use crate::model::report::Report;
use crate::model::request::{CpRequest, PackRequest, TransferOptions, UnpackRequest};

const TICK: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
#[command(defer = true)]
pub enum CopyCommand {
    /// Copy files into a box as the agent's own, out of one, or here; only what has changed is sent
    #[command(after_help = "\
A path in a box is BOX:PATH, where ~ and relative paths start at the agent's home. A BOX is
docker:NAME, podman:NAME, ssh:[USER@]HOST, k8s:[NAMESPACE/]POD[/CONTAINER], e2b:ID, daytona:ID,
vercel:NAME, adapter:NAME or cmd:NAME.

As with docker cp, `src` copies the directory and `src/.` its contents, and a missing DEST becomes the
copy. Directories are copied whole, with their modes, so there is no -r or -a.

Examples:
  boxhome cp . docker:dev:/workspace --exclude node_modules
  boxhome cp auth.json 'k8s:agent-0:~/.codex/' --chmod 600
  boxhome cp ssh:vm:/workspace/out/. results --delete

Exit status: 0 fine, 1 something was not copied, 2 a bad or refused request,
3 the box was not reached.")]
    Cp {
        /// Paths, or BOX:PATH; - is standard input, a tar archive or else one file
        #[arg(value_name = "SOURCE", required = true)]
        sources: Vec<OsString>,
        /// A path, or BOX:PATH; - writes a tar archive to standard output
        #[arg(value_name = "DEST")]
        destination: OsString,
        /// Afterwards, delete what lies below the copied directories and is not in the sources
        #[arg(long)]
        delete: bool,
        /// Compare contents even where size and time agree
        #[arg(long, short)]
        checksum: bool,
        /// Where a SOURCE is itself a symlink, copy what it leads to
        #[arg(long, short = 'L')]
        follow_link: bool,
        #[command(flatten)]
        shared: CopyFlags,
    },
    /// Write a directory's contents as a tar archive that any tar extracts without privileges
    #[command(after_help = "\
Examples:
  boxhome pack project -o project.tar.zst --exclude .git
  boxhome pack project | kubectl exec -i agent-0 -- tar -C /workspace -xf -

Exit status: 0 fine, 1 something was not packed, 2 a bad or refused request,
3 the box was not reached.")]
    Pack {
        /// A directory, or BOX:PATH
        #[arg(value_name = "DIR")]
        folder: OsString,
        /// The archive; .gz, .tgz, .zst and .tzst are compressed, and - is standard output
        #[arg(long = "output", short = 'o', value_name = "FILE", default_value = "-")]
        archive: PathBuf,
        #[command(flatten)]
        shared: CopyFlags,
    },
    /// Extract a tar archive that need not be trusted; nothing outside DIR changes
    #[command(after_help = "\
Examples:
  boxhome unpack project.tar.gz docker:dev:/workspace
  boxhome unpack --user agent - /home/agent/project < project.tar     as root, for the agent

Exit status: 0 fine, 1 a bad archive, or something was not written, 2 a bad or refused request,
3 the box was not reached.")]
    Unpack {
        /// The archive, plain or with gzip or zstd; - is standard input
        #[arg(value_name = "FILE")]
        archive: PathBuf,
        /// A directory, or BOX:PATH; it is made if it is missing
        #[arg(value_name = "DIR")]
        folder: OsString,
        #[command(flatten)]
        shared: CopyFlags,
    },
}

#[derive(Args)]
pub struct CopyFlags {
    /// Leave out what matches, in gitignore's syntax [repeatable]
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// The mode of what is written, as in 600, go-rwx or D755,F644 [default: the source's]
    #[arg(long, value_name = "MODE", allow_hyphen_values = true)]
    chmod: Option<String>,
    /// Show what would be written, and write nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Who reads and writes in the box [default: the agent]; with no box, who writes here [default: the caller]
    #[arg(long, short, value_name = "NAME|UID[:GID]")]
    user: Option<String>,
    /// The contract, a file on this machine [default: the box's /etc/boxhome.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    reach: ConnectionFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl CopyFlags {
    fn split(self) -> (TransferOptions, OutputFlags) {
        let Self { exclude, chmod, dry_run, user, config, reach, output } = self;
        let (fail_on, program, connection) = (output.threshold(), Some(THIS_PROGRAM.into()), reach.into_connection());
        (TransferOptions { user, config, exclude, chmod, dry_run, fail_on, program, connection }, output)
    }
}

/// Returns the exit status.
pub fn run(command: CopyCommand) -> u8 {
    match command {
        CopyCommand::Cp { sources, destination, delete, checksum, follow_link, shared } => {
            let (options, output) = shared.split();
            let uses_stdout = destination == "-" && !options.dry_run;
            let request = CpRequest { sources, destination, delete, checksum, follow_link, options };
            on_console("cp", &output, uses_stdout, |console| copy::cp_on(console, &request))
        }
        CopyCommand::Pack { folder: dir, archive, shared } => {
            let (options, output) = shared.split();
            let archive = if archive.as_os_str() == "/dev/stdout" { "-".into() } else { archive };
            let uses_stdout = archive.as_os_str() == "-" && !options.dry_run;
            let request = PackRequest { folder: dir, archive, options };
            on_console("pack", &output, uses_stdout, |console| copy::pack_on(console, &request))
        }
        CopyCommand::Unpack { archive, folder: dir, shared } => {
            let (options, output) = shared.split();
            let request = UnpackRequest { archive, folder: dir, options };
            on_console("unpack", &output, false, |console| copy::unpack_on(console, &request))
        }
    }
}

/// Runs `copy` with a progress bar, prints its report, and returns the exit status. `uses_stdout` says that an archive
/// goes to standard output.
pub fn on_console(
    command: &'static str,
    output: &OutputFlags,
    uses_stdout: bool,
    copy: impl FnOnce(&Console) -> Report,
) -> u8 {
    let conflict = match (output.is_json(), io::stdout().is_terminal()) {
        (true, _) => Some("the archive and --json both want standard output; give one a file, or use --report FILE"),
        (_, true) => Some("an archive is not written to a terminal; give it a file, or pipe it"),
        _ => None,
    };
    if let Some(conflict) = conflict.filter(|_| uses_stdout) {
        return emit::report(Report::failed(command, ErrorCode::Usage.error(conflict)), output, Stdout::Free);
    }
    let console =
        Console { output: io::stdout().as_fd().try_clone_to_owned().ok().map(File::from), ..Console::default() };
    let (done, is_done) = mpsc::channel::<()>();
    let report = thread::scope(|scope| {
        if io::stderr().is_terminal() && !output.quiet {
            let progress = &console.progress;
            // If the thread cannot start, the copy runs without a progress bar.
            let _ = thread::Builder::new().spawn_scoped(scope, move || show_progress(progress, &is_done));
        }
        let report = copy(&console);
        drop(done);
        report
    });
    emit::report(report, output, if uses_stdout { Stdout::Taken } else { Stdout::Free })
}

/// Draws the progress bar. Nothing is drawn until bytes move, because ssh may be asking for a password until then.
fn show_progress(progress: &CopyProgress, is_done: &mpsc::Receiver<()>) {
    let bar = ProgressBar::no_length();
    while is_done.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
        let (total, done) = (progress.total_bytes.load(Relaxed), progress.done_bytes.load(Relaxed));
        let template = match (total, done) {
            (_, 0) => continue,
            (0, _) => "{spinner} {decimal_bytes}, {decimal_bytes_per_sec}",
            _ => "[{wide_bar}] {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec} ",
        };
        bar.set_style(ProgressStyle::with_template(template).expect("both templates are valid").progress_chars("=> "));
        bar.update(|state| {
            state.set_len(total.max(done));
            state.set_pos(done);
        });
    }
    bar.finish_and_clear();
}
