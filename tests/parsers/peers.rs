//! Formats of other programs, each read by us and by its program.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use boxhome_copy::chmod::Chmod;
use boxhome_diagnose::checks::git_config;
use boxhome_fs::GitSettings;
use boxhome_fs::{AbsPath, LiveView};

use super::text::{MODE_WORDS, MODES};
use super::{Scratch, spoiling, trial};

#[test]
fn a_files_mode_is_what_chmod_makes_of_it() {
    let scratch = Scratch::new("chmod");
    let files = [0o644, 0o750, 0o001].map(|mode: u16| (mode, scratch.0.join(mode.to_string())));
    files.iter().for_each(|(_, file)| fs::write(file, "").unwrap());
    let beside = trial(&MODES, MODE_WORDS, move |text| {
        let text = String::from_utf8_lossy(text);
        let is_plain = |_: &Chmod| !text.contains(|c: char| "DF".contains(c) || c.is_whitespace());
        let Some(chmod) = Chmod::parse(&text).ok().filter(is_plain) else { return false };
        files
            .iter()
            .for_each(|(mode, file)| fs::set_permissions(file, Permissions::from_mode((*mode).into())).unwrap());
        let mut real = Command::new("sh");
        real.args(["-c", "umask 0; exec chmod -- \"$0\" *", &text]).current_dir(&scratch.0);
        // It takes a number only as the whole mode.
        real.output().unwrap().status.success()
            && files.iter().all(|(mode, file)| {
                assert_eq!(
                    u32::from(chmod.apply(*mode, false)),
                    fs::metadata(file).unwrap().permissions().mode() & 0o7777
                );
                true
            })
    });
    spoiling::run(10, beside);
}

#[test]
fn a_directory_is_safe_just_where_git_reads_it_so() {
    let scratch = Scratch::new("git");
    let file = AbsPath::new(scratch.0.join("config")).unwrap();
    let settings = GitSettings { files: vec![file.clone()], from_environment: Vec::new() };
    let samples = [
        "[user]\n\tname = A\n[safe]\n\tdirectory = * # all\n",
        "[safe] directory = \"*\"\r\n[a \"b]\"]\ndirectory =\n",
        "[safe]\ndirectory=\\\n*\nother = a\\\ndirectory =\n",
        "[a][Safe]\ndirectory = *\nDirectory\n",
    ];
    let beside = trial(&samples, &[b"[safe]", b"\"", b"\\", b"\\\n", b";", b"#", b"=", b"*", b"]"], move |text| {
        fs::write(&file, text).unwrap();
        let is_safe =
            git_config::is_safe_directory(&LiveView::new(), &settings, None, &AbsPath::root().join("no such project"));
        let mut git = Command::new("git");
        git.args(["config", "-z", "--get-all", "--file"]).arg(&*file).arg("safe.directory").current_dir(&scratch.0);
        let read = git.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_CONFIG_GLOBAL", "/dev/null")]).output().unwrap();
        // git ends a value at a NUL, and versions differ on a value that is a path.
        if read.stderr.is_empty() && !text.contains(&0) && !read.stdout.contains(&b'/') {
            let values = read.stdout.rsplit(|&byte| byte == 0).skip(1);
            assert_eq!(is_safe, values.take_while(|value| !value.is_empty()).any(|value| value == b"*"));
        }
        is_safe
    });
    spoiling::run(20, beside);
}
