//! Parses the `BOX` and `[BOX:]PATH` operands of a command line.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use boxhome_fs::{Error, ErrorCode, RelPath, escape, is_printable, last_component, quote};

/// The part of a box's name before the colon, which selects the transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Docker,
    Podman,
    Ssh,
    Kubernetes,
    Command,
    Cloud(Cloud),
}

/// A provider whose API runs commands and stores files, but offers no byte stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    E2b,
    Daytona,
    Vercel,
    Adapter,
}

const SCHEMES: [(&str, Scheme); 9] = [
    ("docker", Scheme::Docker),
    ("podman", Scheme::Podman),
    ("ssh", Scheme::Ssh),
    ("k8s", Scheme::Kubernetes),
    ("cmd", Scheme::Command),
    ("e2b", Scheme::Cloud(Cloud::E2b)),
    ("daytona", Scheme::Cloud(Cloud::Daytona)),
    ("vercel", Scheme::Cloud(Cloud::Vercel)),
    ("adapter", Scheme::Cloud(Cloud::Adapter)),
];
const FORMS: &str = "docker:NAME, podman:NAME, ssh:[USER@]HOST, k8s:[NAMESPACE/]POD[/CONTAINER], e2b:ID, \
                     daytona:ID, vercel:NAME, adapter:NAME or cmd:NAME";

/// A box, such as `docker:dev`. It is displayed as it would be typed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BoxName {
    pub scheme: Scheme,
    /// The name is printable, and cannot be mistaken for an option by the client that it is passed to.
    pub name: String,
}

/// A path on this machine or in a box.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// `None` means this machine.
    pub box_name: Option<BoxName>,
    pub path: PathBuf,
}

fn split_scheme(text: &[u8]) -> Option<(Scheme, &[u8])> {
    let (word, rest) = text.split_at(text.iter().position(|&byte| byte == b':')?);
    let known = SCHEMES.iter().find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(word.trim_ascii()));
    known.map(|&(_, scheme)| (scheme, &rest[1..]))
}

/// The index of the first colon that is not in the brackets of an IPv6 address.
fn end_of_name(text: &[u8]) -> Option<usize> {
    let mut depth = 0;
    text.iter().position(|&byte| {
        depth += i32::from(byte == b'[') - i32::from(byte == b']');
        byte == b':' && depth <= 0
    })
}

/// Guesses what was meant by a `BOX` or `BOX:PATH` without a known scheme, and quotes it for a shell.
fn suggest_scheme(text: &OsStr) -> String {
    let typed = text.to_string_lossy();
    let (word, rest) = typed.split_once(':').unwrap_or((&typed, ""));
    let is_misspelt = |name: &&str| !rest.is_empty() && name.len() > 3 && strsim::osa_distance(name, word) == 1;
    match SCHEMES.iter().map(|(name, _)| *name).find(is_misspelt) {
        Some(scheme) => quote(format!("{scheme}:{rest}")),
        None => quote(format!("{}:{typed}", if word.contains('@') { "ssh" } else { "docker" })),
    }
}

/// Fails if an operand of `doctor` or `fix` looks like a box, which needs `--box`. The operand would otherwise be taken
/// for a missing path, and the check would pass.
pub fn reject_box_operands(paths: &[PathBuf]) -> Result<(), Error> {
    let Some(path) = paths.iter().find(|path| split_scheme(path.as_os_str().as_bytes()).is_some()) else {
        return Ok(());
    };
    let suggestion = match Location::parse(path.as_os_str()) {
        Ok(Location { box_name: Some(name), path }) => format!("{} {}", quote(name.to_string()), quote(path)),
        _ => quote(path),
    };
    let (typed, here) = (escape(path), quote(Path::new(".").join(path)));
    Err(ErrorCode::Usage.error(format!("`{typed}` names a box; write --box {suggestion}, or {here} for a path")))
}

impl BoxName {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let usage = |why: String| Err(ErrorCode::Usage.error(format!("the box `{}` {why}", escape(text))));
        let Some((scheme, name)) = split_scheme(text.as_bytes()) else {
            return usage(format!("has no known scheme; write {FORMS}, as in {}", suggest_scheme(text.as_ref())));
        };
        if let Some(colon) = end_of_name(name).filter(|&colon| matches!(name.get(colon + 1), Some(b'/' | b'~'))) {
            return usage(format!("has a path; write {} alone", Self::new(scheme, &name[..colon])?));
        }
        Self::new(scheme, name)
    }

    /// Parses `BOX` or `BOX:DIR`. An empty DIR is taken for a variable that is unset.
    pub fn parse_with_dir(operand: &OsStr) -> Result<(Self, Option<PathBuf>), Error> {
        let text = operand.as_bytes();
        let colon = split_scheme(text).and_then(|(_, rest)| Some(text.len() - rest.len() + end_of_name(rest)?));
        let Some(colon) = colon else { return Ok((Self::parse(&operand.to_string_lossy())?, None)) };
        let (name, dir) = text.split_at(colon);
        let name = Self::parse(&String::from_utf8_lossy(name))?;
        if dir == b":" {
            let why = "is a variable in the command unset? For the usual directory, write";
            return Err(ErrorCode::Usage.error(format!("`{name}:` has an empty directory; {why} {name} alone")));
        }
        Ok((name, Some(OsStr::from_bytes(&dir[1..]).into())))
    }

    pub fn is_command(&self) -> bool {
        self.scheme == Scheme::Command
    }

    fn new(scheme: Scheme, name: &[u8]) -> Result<Self, Error> {
        let name = OsStr::from_bytes(name.trim_ascii());
        let is_valid = |name: &&str| {
            // ssh is given an address without its brackets.
            let bare = name.replace(['[', ']'], "");
            let is_option = bare.split(['/', '@']).any(|part| part.starts_with('-'));
            is_printable(name) && !bare.is_empty() && !name.starts_with("//") && !is_option
        };
        match name.to_str().filter(is_valid) {
            Some(name) => Ok(Self { scheme, name: name.into() }),
            None => Err(ErrorCode::Usage.error(format!("`{}` cannot be a box's name; write {FORMS}", escape(name)))),
        }
    }
}

impl fmt::Display for BoxName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = SCHEMES.iter().find(|(_, scheme)| *scheme == self.scheme).map_or("", |(word, _)| word);
        write!(f, "{word}:{}", self.name)
    }
}

impl Location {
    pub fn parse(operand: &OsStr) -> Result<Self, Error> {
        let (text, usage) = (operand.as_bytes(), |message: String| Err(ErrorCode::Usage.error(message)));
        let typed = escape(operand);
        if text.is_empty() {
            return usage("a path is empty; is a variable in the command unset?".into());
        }
        let Some((scheme, rest)) = split_scheme(text) else {
            if text.iter().take_while(|&&byte| byte != b'/').any(|&byte| byte == b':') {
                let (boxed, local) = (suggest_scheme(operand), quote(Path::new(".").join(operand)));
                let advice = format!("for a box write {boxed}, and for a file here {local}. A box is {FORMS}");
                return usage(format!("`{typed}` has no known scheme; {advice}"));
            }
            return Ok(Self { box_name: None, path: operand.into() });
        };
        // A pod's namespace may be left empty.
        let is_pod = scheme == Scheme::Kubernetes && end_of_name(rest).is_some();
        if (rest.starts_with(b"/") && !is_pod) || rest.starts_with(b"~") {
            return usage(format!("`{typed}` has no box's name; write BOX:PATH, where a BOX is {FORMS}"));
        }
        let Some(colon) = end_of_name(rest) else {
            return usage(format!("`{typed}` names no path in the box; write {typed}:PATH, or {typed}:~ for the home"));
        };
        let path = Some(&rest[colon + 1..]).filter(|path| !path.is_empty()).unwrap_or(b"~");
        Ok(Self { box_name: Some(BoxName::new(scheme, &rest[..colon])?), path: OsStr::from_bytes(path).into() })
    }

    /// The name that a source gets in the directory that it is copied into. Empty if only its contents are copied.
    pub fn copied_name(&self) -> RelPath {
        match last_component(&self.path) {
            b"~" if self.box_name.is_some() && self.path == Path::new("~") => RelPath::default(),
            name => RelPath::new(name).unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<(String, String, String), Error> {
        let location = Location::parse(text.as_ref())?;
        let box_name = location.box_name.as_ref().map(BoxName::to_string).unwrap_or_default();
        Ok((box_name, escape(&location.path), escape(location.copied_name().as_ref())))
    }

    #[test]
    fn an_operand_is_a_box_and_a_path() {
        for (text, box_name, path, name) in [
            ("src/", "", "src/", "src"),
            ("src/.", "", "src/.", ""),
            ("./a:b", "", "./a:b", "a:b"),
            ("..", "", "..", ""),
            ("Docker:web:/a:b", "docker:web", "/a:b", "a:b"),
            ("k8s:ns/pod/c:~/x", "k8s:ns/pod/c", "~/x", "x"),
            ("k8s:/pod/c:/x", "k8s:/pod/c", "/x", "x"),
            ("ssh:me@[::1]:", "ssh:me@[::1]", "~", ""),
        ] {
            assert_eq!(parse(text).unwrap(), (box_name.into(), path.into(), name.into()));
        }
        for text in ["", "web:/a", "docker:web", "docker::/a", "ssh:-oProxyCommand=x:/a", "ssh://host:/a", "k8s:a/-b:c"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_directory_of_a_box_may_be_left_out() {
        let parse = |text: &str| BoxName::parse_with_dir(text.as_ref()).map(|(name, dir)| (name.to_string(), dir));
        assert_eq!(parse("ssh:me@[::1]").unwrap(), ("ssh:me@[::1]".into(), None));
        assert_eq!(parse("k8s:/pod/c:a:b").unwrap(), ("k8s:/pod/c".into(), Some("a:b".into())));
        for text in ["", "dev", "docker:", "docker:dev:", "docker::/a", "ssh:-oProxyCommand=x:a"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn errors_suggest_a_correction() {
        for (error, meant) in [
            (parse("dokcer:dev:/a").err(), "write docker:dev:/a,"),
            (parse("me@vm:/a").err(), "ssh:me@vm:/a"),
            (parse("docker:/a").err(), "no box's name"),
            (BoxName::parse("podmn:dev").err(), "as in podman:dev"),
            (BoxName::parse("docker:dev:/a").err(), "docker:dev alone"),
            (reject_box_operands(&["docker:dev".into()]).err(), "--box docker:dev,"),
            (reject_box_operands(&["docker:dev:/a".into()]).err(), "--box docker:dev /a,"),
        ] {
            assert!(error.as_ref().is_some_and(|error| error.message.contains(meant)), "{meant} in {error:?}");
        }
        assert!(reject_box_operands(&["./docker:dev".into(), "a:b".into()]).is_ok());
    }

    #[test]
    fn brackets_hide_no_option() {
        for text in ["ssh:[-v]:/a", "ssh:[]-v:/a", "ssh:me@[-v]:/a", "ssh:[]:/a"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
