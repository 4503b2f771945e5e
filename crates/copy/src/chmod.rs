//! Parses and applies `--chmod`: an octal or symbolic mode for files, directories or both.

use boxhome_fs::{Error, ErrorCode, escape};

/// A parsed `--chmod` value. Its clauses are applied in order.
#[derive(Clone, Debug, Default)]
pub struct Chmod(Vec<ChmodClause>);

#[derive(Clone, Copy, Debug)]
struct ChmodClause {
    /// `Some(true)` if the clause applies only to directories, and `Some(false)` if only to files.
    is_for_dirs: Option<bool>,
    clear: u16,
    set: u16,
    /// The bits that `X` clears and sets. They apply only to a directory, or to a file that has an execute bit.
    if_executable: (u16, u16),
}

impl Chmod {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let clauses: Option<Vec<_>> = text.split(',').map(|clause| parse_clause(clause.trim())).collect();
        clauses.map(|clauses| Self(clauses.concat())).ok_or_else(|| {
            ErrorCode::Usage.error(format!(
                "`{}` is not a mode that a copy can have; write it as in 600, go-rwx, u+x or D755,F644, without \
                 setuid, setgid or sticky bits",
                escape(text)
            ))
        })
    }

    pub fn apply(&self, mode: u16, is_dir: bool) -> u16 {
        let applicable = self.0.iter().filter(|clause| clause.is_for_dirs.is_none_or(|kind| kind == is_dir));
        applicable.fold(mode, |mode, clause| {
            let (clear, set) = if is_dir || mode & 0o111 != 0 { clause.if_executable } else { (0, 0) };
            mode & !(clause.clear | clear) | clause.set | set
        })
    }
}

fn parse_clause(text: &str) -> Option<Vec<ChmodClause>> {
    let is_for_dirs = text.starts_with(['D', 'F']).then(|| text.starts_with('D'));
    let text = &text[usize::from(is_for_dirs.is_some())..];
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        let set = u16::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777)?;
        let exact = ChmodClause { is_for_dirs, clear: 0o777, set, if_executable: (0, 0) };
        // A mode such as 644 would make a directory unusable, so each read bit also sets its search bit.
        let searchable = ChmodClause { is_for_dirs: Some(true), clear: 0, set: (set & 0o444) >> 2, ..exact };
        return Some(if is_for_dirs.is_none() { vec![exact, searchable] } else { vec![exact] });
    }
    let bits = |letters: &str, known: &[(char, u16)]| {
        letters.chars().try_fold(0, |all, c| Some(all | known.iter().find(|(letter, _)| *letter == c)?.1))
    };
    let operators = ['+', '-', '='];
    let (who, actions) = text.split_at(text.find(operators)?);
    let who = bits(if who.is_empty() { "a" } else { who }, &[('u', 0o700), ('g', 0o70), ('o', 0o7), ('a', 0o777)])?;
    let action = |(operator, letters): (&str, &str)| {
        let plain = who & bits(letters, &[('r', 0o444), ('w', 0o222), ('x', 0o111), ('X', 0)])?;
        let search = if letters.contains('X') { who & 0o111 } else { 0 };
        Some(match operator {
            "-" => ChmodClause { is_for_dirs, clear: plain, set: 0, if_executable: (search, 0) },
            "+" => ChmodClause { is_for_dirs, clear: 0, set: plain, if_executable: (0, search) },
            _ => ChmodClause { is_for_dirs, clear: who, set: plain, if_executable: (0, search) },
        })
    };
    actions.matches(operators).zip(actions.split(operators).skip(1)).map(action).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_apply_to_a_file_a_script_and_a_directory() {
        for (text, expected) in [
            ("600", [0o600, 0o600, 0o700]),
            (" 0644 ", [0o644, 0o644, 0o755]),
            ("D750, F640", [0o640, 0o640, 0o750]),
            ("go-rwx", [0o600, 0o700, 0o700]),
            ("u=rwX,go=", [0o600, 0o700, 0o700]),
            ("g+w-r", [0o624, 0o735, 0o735]),
            ("F+x", [0o755, 0o755, 0o755]),
        ] {
            let chmod = Chmod::parse(text).unwrap();
            let applied = [chmod.apply(0o644, false), chmod.apply(0o755, false), chmod.apply(0o755, true)];
            assert_eq!(applied, expected, "{text}");
        }
        for text in ["", "4755", "u+s", "888", "rw", "z+r", "D", "644,", "é"] {
            assert!(Chmod::parse(text).is_err(), "{text}");
        }
    }
}
