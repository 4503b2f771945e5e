//! Seeded damage to images, policies and Containerfiles. `BOXHOME_TEST_ROUNDS` sets how much.
//!
//! Each image has a `/work` that its contract wants writable and that is root's, so a clean result is a false one.

use std::io::Write;
use std::panic::{RefUnwindSafe, catch_unwind};
use std::{env, fs};

use fastrand::Rng;
use serde_json::{Value, json};
use tar_core::EntryType::{Char, Directory, Fifo, Link, Regular, Symlink};

use crate::layers::*;
use crate::shell::*;

const POLICY: &str = "version: 1
filesystem_policy:
  include_workdir: true
  read_only: &system [/usr, \"/bin\", '/etc']
  read_write:
    - /sandbox # the home
    - /tmp
landlock: { compatibility: best_effort }
process: { run_as_user: sandbox, run_as_group: 998 }
network_policies: { git: { binaries: *system, note: \"a\\tb\" } }
";
const CONTAINERFILE: &str = r#"# syntax=docker/dockerfile:1
# escape=\
ARG BASE=base
FROM --platform=linux/amd64 $BASE AS first
ENV A=b \
    C="d é"
RUN --mount=type=cache,target=/c <<-EOF
	step-1
	EOF
FROM first
COPY --chown=1:1 ["a", "/b"]
COPY <<A <<'B' /c/
A
B
RUN ["step-2"]
RUN cat <<-"A" 3<< B
é
A
B
ONBUILD VOLUME /v
USER sandbox
"#;
const PIECES: &[&str] = &[
    "\0",
    "\n",
    "\r\n",
    "\t",
    " ",
    "\\",
    "\\\n",
    "\"",
    "'",
    "#",
    "$",
    "*",
    "&",
    "!",
    ":",
    ",",
    "-",
    "/",
    "..",
    "[",
    "]",
    "{",
    "}",
    "<<",
    "=",
    "é",
    "\u{feff}",
    "0",
    "99999999999999999999",
    "null",
];

/// `each` says whether its round got as far as what it tests, which some must.
fn rounds(each: impl Fn(&mut Rng) -> bool + RefUnwindSafe) {
    let all = env::var("BOXHOME_TEST_ROUNDS").map_or(100, |rounds| rounds.parse().unwrap());
    let is_telling = |&seed: &u64| {
        catch_unwind(|| each(&mut Rng::with_seed(seed))).unwrap_or_else(|_| panic!("with the seed {seed}"))
    };
    let telling = (0..all).filter(is_telling).count() as u64;
    assert!(telling >= all / 50, "only {telling} of {all} rounds tested anything");
}

fn mutated(random: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.u8(1..4) {
        // Most of a tar is padding.
        let at = (0..20).map(|_| random.usize(..=bytes.len())).find(|&at| bytes.get(at) != Some(&0)).unwrap_or(0);
        let stretch = at..bytes.len().min(at + random.usize(1..12));
        match random.u8(..12) {
            0 => bytes.truncate(at),
            1 | 2 => drop(bytes.drain(stretch)),
            3 => drop(bytes.splice(at..at, bytes[stretch].to_vec())),
            4..=6 => drop(bytes.splice(at..at, random.choice(PIECES).unwrap().bytes())),
            _ => bytes[stretch].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
        }
    }
    bytes
}

fn compressed(random: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    if random.bool() {
        return zstd::encode_all(bytes, 1).unwrap();
    }
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn faulty_layer() -> Vec<u8> {
    let dir = |path, mode, uid| member(header(Directory, path, mode).uid(uid).unwrap(), b"");
    let file = |path, text: &str| member(&mut header(Regular, path, 0o644), text.as_bytes());
    let members = [
        dir("tmp", 0o1777, 0),
        dir("sandbox", 0o755, 998),
        dir("work", 0o755, 0),
        file("etc/passwd", "root:x:0:0::/root:/bin/sh\nsandbox:x:998:998::/sandbox:/bin/sh\n"),
        file("etc/boxhome.toml", "writable = ['/work']\n"),
        END.into(),
    ];
    members.concat()
}

/// Members of any kind, whether or not an engine would load them.
fn wild_layer(random: &mut Rng) -> Vec<u8> {
    const NAMES: &[&str] = &["etc", "passwd", "work", "sandbox", "go", "bin", "tmp", ".git", "a", "", "."];
    const ODD_NAMES: &[&str] = &["..", ".wh.a", ".wh.etc", ".wh.work", ".wh.", ".wh..wh..opq", ".wh..wh.plnk"];
    let path = |random: &mut Rng| {
        let names = (0..random.u8(1..4)).map(|_| {
            let names = if random.u8(..8) == 0 { ODD_NAMES } else { NAMES };
            *random.choice(names).unwrap()
        });
        names.collect::<Vec<_>>().join("/")
    };
    let (mut bytes, mut first) = (Vec::new(), String::new());
    for _ in 0..random.u8(1..8) {
        let kind =
            random.choice([Directory, Directory, Directory, Regular, Regular, Symlink, Symlink, Link, Char, Fifo]);
        let (kind, name) = (kind.unwrap(), path(random));
        let mut header = header(kind, &name, random.u32(..0o10000));
        header.uid(random.u64(..2) * 998).unwrap().link_name(if kind == Link { first.clone() } else { path(random) });
        if random.u8(..16) == 0 {
            let keys =
                ["path", "size", "uid", "GNU.sparse.map", "GNU.sparse.size", "SCHILY.xattr.system.posix_acl_access"];
            header.add_pax(random.choice(keys).unwrap(), mutated(random, b"0,4"));
        }
        let mut member = member(&mut header, if kind == Regular { b"gitdir: a" } else { b"" });
        if random.u8(..16) == 0 {
            member[random.usize(..512)] = random.u8(..);
            member[148..156].fill(b' ');
            let sum: u32 = member[..512].iter().map(|&byte| u32::from(byte)).sum();
            member[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
        }
        bytes.extend(member);
        first = if kind == Regular { name } else { first };
    }
    [bytes, END.into()].concat()
}

fn settings() -> Value {
    json!({
        "User": "sandbox:998",
        "Env": ["PATH=/sandbox/go/bin:/bin", "HOME=/sandbox", "GOPATH=/a:/b"],
        "WorkingDir": "/app",
        "Volumes": { "/sandbox/go": {} },
        "Entrypoint": ["sh", "-c", "exec /a"],
    })
}

fn archive(parts: &[(String, Vec<u8>)]) -> Vec<u8> {
    parts.iter().flat_map(|(name, bytes)| member(&mut header(Regular, name, 0o644), bytes)).chain(END).collect()
}

fn audited(image: &[u8], change: impl FnOnce(&mut boxhome::AuditRequest)) -> Report {
    fs::write("/tmp/image", image).unwrap();
    let mut request = boxhome::AuditRequest::default();
    request.image = "/tmp/image".into();
    change(&mut request);
    let report = Report(serde_json::to_value(boxhome::audit(&request)).unwrap());
    let message = report.0["error"]["message"].as_str().unwrap_or_default();
    assert!(!message.contains(char::is_control) && message.len() < 4000, "{message:?}");
    report
}

/// Says whether it was judged. Root can write `/work`, and the damage may have made it the user.
#[track_caller]
fn hides_nothing(report: &Report) -> bool {
    let is_found = report.errors().contains(&"wrong-owner /work".into());
    assert!(is_found || report.0["error"].is_object() || report.0["user"]["uid"] == 0, "{:#}", report.0);
    is_found
}

#[test]
fn a_damaged_archive_is_refused_or_gives_the_same_findings() {
    in_box(|| {
        let whole = parts(&[END.into(), faulty_layer()], settings());
        let right = audited(&archive(&whole), |_| ());
        right.only_error("wrong-owner", "/work");
        rounds(|random| {
            let mut parts = whole.clone();
            if random.bool() {
                parts[1].1 = compressed(random, &parts[1].1);
            }
            let damaged = random.usize(..parts.len() + 2);
            if let Some((_, bytes)) = parts.get_mut(damaged) {
                *bytes = mutated(random, bytes);
            }
            let image = if random.bool() { archive(&parts) } else { compressed(random, &archive(&parts)) };
            let report = audited(&if damaged < parts.len() { image } else { mutated(random, &image) }, |_| ());
            if report.findings() != right.findings() {
                report.failed_with("bad-archive", &["/tmp/image"]);
            }
            report.0["error"].is_object()
        });
    });
}

#[test]
fn any_layers_stack_alike_from_a_file_and_from_a_stream() {
    in_box(|| {
        rounds(|random| {
            let mut layers: Vec<_> = (0..random.u8(1..4)).map(|_| wild_layer(random)).collect();
            let is_on_top = random.bool();
            layers.insert(if is_on_top { layers.len() } else { 0 }, faulty_layer());
            let image = archive(&parts(&layers, settings()));
            let [file, stream] = [&image, &compressed(random, &image)].map(|image| audited(image, |_| ()));
            for field in ["findings", "summary", "ok"] {
                assert_eq!(file.0[field], stream.0[field]);
            }
            is_on_top && hides_nothing(&file)
        });
    });
}

#[test]
fn a_damaged_configuration_with_the_right_digest_hides_nothing() {
    in_box(|| {
        let whole = parts(&[faulty_layer()], settings());
        rounds(|random| {
            let config = mutated(random, &whole[1].1);
            let name = format!("{}.json", sha256(&config));
            let manifest = json!([{ "Config": name, "Layers": ["1.tar"] }]).to_string();
            let parts = [whole[0].clone(), (name, config), ("manifest.json".into(), manifest.into())];
            hides_nothing(&audited(&archive(&parts), |_| ()))
        });
    });
}

#[test]
fn a_damaged_policy_hides_nothing() {
    in_box(|| {
        let image = archive(&parts(&[faulty_layer()], settings()));
        let under = |text: &[u8]| {
            fs::write("/tmp/policy", text).unwrap();
            audited(&image, |request| request.policy = Some("/tmp/policy".into()))
        };
        under(POLICY.as_bytes()).finding("sandbox-denies", "/work");
        rounds(|random| hides_nothing(&under(&mutated(random, POLICY.as_bytes()))));
    });
}

#[test]
fn a_damaged_containerfile_is_refused_or_changes_only_the_line() {
    in_box(|| {
        let image = archive(&parts(&[END.into(), faulty_layer()], settings()));
        let line = |text: &[u8]| {
            fs::write("/tmp/Containerfile", text).unwrap();
            let report = audited(&image, |request| request.containerfile = Some("/tmp/Containerfile".into()));
            if report.0["error"].is_object() {
                report.failed_with("usage", &["/tmp/Containerfile"]);
                return None;
            }
            report.only_error("wrong-owner", "/work").cites(2).0["step"]["line"].as_u64()
        };
        assert_eq!(line(CONTAINERFILE.as_bytes()), Some(15));
        rounds(|random| {
            let text = mutated(random, CONTAINERFILE.as_bytes());
            let Some(line) = line(&text) else { return false };
            // A keyword may itself be continued on the next line.
            let cited = text.split(|&byte| byte == b'\n').nth(line as usize - 1).unwrap();
            assert!(matches!(cited.trim_ascii(), [b'R' | b'r' | b'F' | b'f', ..]), "{line} of {}", text.escape_ascii());
            true
        });
    });
}
