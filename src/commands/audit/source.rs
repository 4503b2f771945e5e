//! Opens the IMAGE operand, and reads the small text files that come with it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

use boxhome_copy::archive::compression;
use boxhome_diagnose::image::{Pour, Source};
use boxhome_fs::{Error, ErrorCode, escape, is_printable, lock, quote, text};
use boxhome_protocol::Client;
use boxhome_remote::place::Scheme;
use boxhome_remote::{Connection, client_for};

/// Returns the image's name for messages, and its source.
pub fn find(operand: &OsStr, connection: &Connection) -> Result<(String, Source), Error> {
    let (title, path) = (escape(operand), Path::new(operand));
    let (scheme, reference) = operand.to_str().and_then(|text| text.split_once(':')).unwrap_or_default();
    let source = match scheme.trim().to_lowercase().as_str() {
        "docker" => Source::Stream(engine(Scheme::Docker, reference.trim(), &title, connection)?),
        "podman" => Source::Stream(engine(Scheme::Podman, reference.trim(), &title, connection)?),
        "dir" | "docker-archive" | "oci" | "oci-archive" if !path.exists() => {
            let why = format!("cannot read the image {title}; give its path alone, and pick a tag with --tag");
            return Err(ErrorCode::Usage.because(why));
        }
        _ if operand == "-" && io::stdin().is_terminal() => {
            return Err(ErrorCode::Usage.because("an image is not read from a terminal; pipe it, or name its file"));
        }
        _ if operand == "-" => return Ok(("standard input".into(), Source::Stream(once(Box::new(io::stdin()))))),
        _ => {
            let refuse = |error: io::Error| {
                ErrorCode::Usage.because(format!(
                    "cannot read the image {title}: {}; give an archive or a folder, or, for an image that an engine \
                     has, docker:{1} or podman:{1}",
                    text::reason(&error),
                    quote(operand)
                ))
            };
            let found = path.metadata().map_err(refuse)?;
            match found.is_dir() || found.is_file() {
                true => Source::Path(path.into()),
                false => Source::Stream(once(Box::new(File::open(path).map_err(refuse)?))),
            }
        }
    };
    Ok((title, source))
}

fn once(pipe: Box<dyn io::Read + Send>) -> Pour {
    let pipe = Mutex::new(Some(pipe));
    Box::new(move |reader| {
        let why = "a file of this image takes a second reading, which a pipe does not allow; save the image to a file";
        reader(&mut lock(&pipe).take().ok_or_else(|| ErrorCode::Io.because(why))?)
    })
}

/// Returns a stream that runs `docker save` or `podman save` each time it is read.
fn engine(scheme: Scheme, reference: &str, title: &str, connection: &Connection) -> Result<Pour, Error> {
    if reference.is_empty() || reference.starts_with(['-', '/']) || !is_printable(reference) {
        return Err(
            ErrorCode::Usage.because(format!("`{title}` names no image; write its name or id right after the colon"))
        );
    }
    // Without a tag, Docker would save every tag of the repository.
    let last = reference.rsplit('/').next().unwrap_or_default();
    let is_id = reference.len() >= 12 && reference.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_whole = last.contains(':') || is_id || scheme == Scheme::Podman;
    let mut argv = client_for(scheme, connection.rsh.as_deref())?;
    argv.extend(["save".into(), if is_whole { reference.into() } else { format!("{reference}:latest") }]);
    let (title, deadline) = (title.to_owned(), connection.timeout.and_then(|time| Instant::now().checked_add(time)));
    Ok(Box::new(move |reader| {
        let mut client = Client::start(&argv, title.clone(), deadline)?;
        let read = reader(&mut client.channel);
        let has_ended = client.channel.has_ended();
        if read.is_err() && client.channel.is_late() {
            return Err(client.channel.lost(&io::ErrorKind::TimedOut.into()));
        }
        // If the archive ended early because the engine failed, the engine's message is more useful than ours.
        if client.end() != Some(0) && has_ended {
            let complaint = client.channel.complaint();
            return Err(ErrorCode::Unreachable.because(format!(
                "cannot get {title}: {complaint}; see that the engine runs and has the image, since audit pulls nothing"
            )));
        }
        read
    }))
}

/// Reads a text file on this machine, and strips its byte order mark.
pub fn local_text(path: &Path, limit: usize) -> Result<String, String> {
    let bytes = File::open(path).and_then(|file| compression::head(file, limit + 1));
    text_of(bytes.map_err(|error| format!("{}; name a file that the caller can read", text::reason(&error)))?, limit)
}

pub fn text_of(bytes: Vec<u8>, limit: usize) -> Result<String, String> {
    if bytes.len() > limit {
        return Err(format!("it is past the limit of {limit} bytes; see that it is the right file"));
    }
    let text = String::from_utf8(bytes).map_err(|_| "it is not UTF-8 text; save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
