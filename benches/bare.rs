//! The least that each benchmark's work can cost: its system calls on two threads, with none of boxhome's care.
//! Never run it over a tree that someone else can change.
#![allow(clippy::print_stdout)]

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, mpsc};
use std::{env, thread};

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, RawDir, Uid};

fn on_two_threads(work: impl Fn() + Sync) {
    thread::scope(|scope| {
        scope.spawn(&work);
        work();
    });
}

/// Calls `each` with every entry and its directory, `top` too.
fn walk(top: &str, each: impl Fn(&File, &Path, &CStr) + Sync) {
    each(&File::open(top).unwrap(), Path::new(top), c".");
    // The directories to do, and how many are being done.
    let state = Mutex::new((vec![PathBuf::from(top)], 0));
    let next = || loop {
        let mut state = state.lock().unwrap();
        if !state.0.is_empty() || state.1 == 0 {
            state.1 += state.0.len().min(1);
            return state.0.pop();
        }
    };
    on_two_threads(|| {
        while let Some(path) = next() {
            let (dir, mut buffer) = (File::open(&path).unwrap(), [MaybeUninit::uninit(); 32 << 10]);
            let mut listing = RawDir::new(&dir, &mut buffer);
            while let Some(entry) = listing.next().transpose().unwrap() {
                if entry.file_name() != c"." && entry.file_name() != c".." {
                    each(&dir, &path, entry.file_name());
                    if entry.file_type() == FileType::Directory {
                        state.lock().unwrap().0.push(path.join(entry.file_name().to_str().unwrap()));
                    }
                }
            }
            state.lock().unwrap().1 -= 1;
        }
    });
}

fn is_owned(dir: &File, name: &CStr, id: u32) -> bool {
    rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).unwrap().st_uid == id
}

/// Through a descriptor, as any repair must that a race cannot mislead.
fn take(dir: &File, name: &CStr, id: u32) {
    let entry = rustix::fs::openat(dir, name, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty()).unwrap();
    rustix::fs::fstat(&entry).unwrap();
    rustix::fs::chownat(&entry, c"", Some(Uid::from_raw(id)), Some(Gid::from_raw(id)), AtFlags::EMPTY_PATH).unwrap();
}

/// Each file as a line with its size and name, and its content.
fn send(top: &Path, below: &Path, to: &mut impl Write) {
    for entry in fs::read_dir(top.join(below)).unwrap().map(Result::unwrap) {
        let name = below.join(entry.file_name());
        if entry.file_type().unwrap().is_dir() {
            send(top, &name, to);
        } else {
            let content = fs::read(entry.path()).unwrap();
            writeln!(to, "{} {}", content.len(), name.display()).and_then(|()| to.write_all(&content)).unwrap();
        }
    }
}

fn receive(top: &str, id: u32) {
    fs::create_dir(top).and_then(|()| std::os::unix::fs::chown(top, Some(id), Some(id))).unwrap();
    env::set_current_dir(top).unwrap();
    rustix::thread::set_thread_uid(Uid::from_raw(id)).unwrap();
    let (queue, dirs) = mpsc::sync_channel::<Vec<(PathBuf, Vec<u8>)>>(4);
    let dirs = Mutex::new(dirs);
    let next = || dirs.lock().unwrap().recv().ok();
    thread::scope(|scope| {
        scope.spawn(|| {
            on_two_threads(|| {
                while let Some(files) = next() {
                    fs::create_dir_all(files[0].0.parent().unwrap()).unwrap();
                    files.into_iter().for_each(|(name, content)| fs::write(name, content).unwrap());
                }
            })
        });
        let (mut from, mut line) = (BufReader::with_capacity(256 << 10, io::stdin()), String::new());
        let mut files: Vec<(PathBuf, _)> = Vec::new();
        while from.read_line(&mut line).unwrap() > 0 {
            let (size, name) = line.trim_end().split_once(' ').unwrap();
            if files.first().is_some_and(|(first, _)| first.parent() != Path::new(name).parent()) {
                queue.send(std::mem::take(&mut files)).unwrap();
            }
            let mut content = vec![0; size.parse().unwrap()];
            from.read_exact(&mut content).unwrap();
            files.push((name.into(), content));
            line.clear();
        }
        queue.send(files).unwrap();
        drop(queue);
    });
}

/// One thread reads or inflates the layer, and the other hashes it, which SHA-256 cannot split.
fn digest(layer: &str) -> String {
    let (pieces, arriving) = mpsc::sync_channel(4);
    let (spent, spare) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            let file = File::open(layer).unwrap();
            let mut tar: Box<dyn Read> =
                if layer.ends_with(".gz") { Box::new(flate2::read::GzDecoder::new(file)) } else { Box::new(file) };
            loop {
                let mut buffer = spare.try_recv().unwrap_or_else(|_| vec![0; 256 << 10]);
                let length @ 1.. = tar.read(&mut buffer).unwrap() else { return };
                pieces.send((buffer, length)).unwrap();
            }
        });
        let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
        for (buffer, length) in arriving {
            hash.update(&buffer[..length]);
            let _ = spent.send(buffer);
        }
        hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    })
}

fn main() {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let id = |at: usize| arguments[at].parse().unwrap();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [verb @ ("look" | "mend" | "take"), top, _] => {
            let id = id(2);
            walk(top, |dir, path, name| match verb {
                "look" | "mend" if is_owned(dir, name, id) => {}
                "look" => println!("{}/{}", path.display(), name.to_string_lossy()),
                _ => take(dir, name, id),
            });
        }
        ["send", top] => {
            let mut to = BufWriter::with_capacity(256 << 10, File::from(rustix::io::dup(io::stdout()).unwrap()));
            send(Path::new(top), Path::new("."), &mut to);
            to.flush().unwrap();
        }
        ["receive", top, _] => receive(top, id(2)),
        ["digest", layer] => println!("{}", digest(layer)),
        ["boot", _, program, ref rest @ ..] => {
            assert!(Command::new(program).args(rest).uid(id(1)).gid(id(1)).status().unwrap().success());
        }
        _ => panic!("scripts/bench runs this"),
    }
}
