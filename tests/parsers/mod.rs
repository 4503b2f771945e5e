//! What must hold of each parser that boxhome has of its own, on any input. They are private, so this is a part of the
//! library: of its unit tests, and of the build that `scripts/fuzz` gives to libFuzzer.

mod binary;
mod layers;
#[cfg(test)]
mod peers;
#[cfg(test)]
mod spoiling;
mod text;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs, process};

use boxhome_privileged::{OwnRights, identity};

fn own_rights() -> OwnRights {
    OwnRights::of(identity::current().uid).unwrap()
}

type Words = &'static [&'static [u8]];
/// Returns whether the input was accepted.
type Check = dyn Fn(&[u8]) -> bool + Send + Sync;

struct Trial {
    samples: Vec<Vec<u8>>,
    /// What means something in the format.
    words: Words,
    check: Box<Check>,
}

fn trial(samples: &[impl AsRef<[u8]>], words: Words, check: impl Fn(&[u8]) -> bool + Send + Sync + 'static) -> Trial {
    Trial { samples: samples.iter().map(|sample| sample.as_ref().into()).collect(), words, check: Box::new(check) }
}

/// Each with its cost, by which a seeded run divides its rounds.
macro_rules! trials {
    ($($module:ident::$name:ident = $cost:literal,)*) => {
        const TRIALS: &[(&str, fn() -> Trial)] = &[$((stringify!($name), $module::$name)),*];
        $(#[test]
        fn $name() {
            spoiling::run($cost, $module::$name());
        })*
    };
}

trials! {
    binary::an_acl_is_read_back = 1,
    binary::an_archive_gives_confined_names_and_true_sizes_however_it_arrives = 2,
    binary::a_senders_stream_gives_confined_names_or_an_error = 1,
    binary::a_boxs_receipt_is_fit_for_a_terminal = 1,
    binary::a_boxs_verdict_is_fit_for_a_terminal = 1,
    layers::layers_give_a_tree_and_an_opaque_root_hides_all_below = 20,
    text::an_edit_of_passwd_changes_one_account_and_can_be_made_twice = 1,
    text::an_edit_of_group_or_shadow_is_read_back = 1,
    text::a_mount_is_read_back_under_any_name_and_after_any_line = 1,
    text::a_boxs_name_is_printable_no_option_and_read_back = 1,
    text::a_mode_sets_no_special_bit = 1,
}

static FUZZED: LazyLock<Trial> = LazyLock::new(|| {
    let named = env::var("BOXHOME_FUZZ").unwrap();
    TRIALS.iter().find(|(name, _)| *name == named).unwrap().1()
});

/// Writes the first inputs and the dictionary of the trial that `BOXHOME_FUZZ` names, for libFuzzer to read.
pub fn sow() {
    for (number, sample) in FUZZED.samples.iter().enumerate() {
        fs::write(format!("inputs/sample-{number}"), sample).unwrap();
    }
    let line = |word: &&[u8]| format!("\"{}\"\n", word.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>());
    fs::write("words", FUZZED.words.iter().chain([&&b"\r\n"[..]]).map(line).collect::<String>()).unwrap();
}

/// Panics if that trial does not hold for this input.
pub fn feed(input: &[u8]) {
    (FUZZED.check)(input);
}

/// A directory that goes when this is dropped.
struct Scratch(PathBuf);

impl Scratch {
    fn new(name: &str) -> Self {
        let dir = env::temp_dir().join(format!("boxhome-{name}-{}", process::id()));
        fs::create_dir(&dir).unwrap();
        Self(dir)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).unwrap();
    }
}
