//! Rewrites the host's paths in a text to those of the box. Nothing here touches the disk.

use std::os::unix::ffi::OsStrExt;

use boxhome_fs::AbsPath;

/// The ways in which settings and scripts spell the home.
pub const HOME_SPELLINGS: [&str; 3] = ["~", "$HOME", "${HOME}"];

/// Pairs of a path's spelling on the host and its path in the box. The longest spelling that matches applies.
#[derive(Clone, Default)]
pub struct PathMap {
    pairs: Vec<(Vec<u8>, AbsPath)>,
    /// The home on the host, and in the box.
    homes: Option<(AbsPath, AbsPath)>,
}

/// How a text is read, which decides what happens to a space in a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TextSyntax {
    Plain,
    /// A space ends a word, unless it is quoted or follows a backslash.
    Words,
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._-+~%".contains(&byte) || !byte.is_ascii()
}

/// Whether a path can start after `before`. A slash may come first in `file:///path` and in a rule such as
/// `Read(//path)`.
fn is_path_start(before: &[u8]) -> bool {
    match before {
        [.., b':', b'/'] => false,
        [rest @ .., b'/'] => is_path_start(rest) || rest.ends_with(b":/"),
        // These are a shell's default value, as in `${NAME:-/path}`, and a flag such as `-I/path`.
        [.., b':', b'-'] | [.., b' ', b'-', _] | [b'-', _] => true,
        [.., last] => !is_name_byte(*last) && !b"})*".contains(last),
        [] => true,
    }
}

fn is_path_end(after: &[u8]) -> bool {
    match after {
        // A period ends a sentence, unless a name goes on after it.
        [b'.', next, ..] => !is_name_byte(*next),
        [b'.'] | [] => true,
        [next, ..] => !is_name_byte(*next),
    }
}

/// Whether the end of `before` is within quotes that were opened on its last line.
fn is_in_quotes(before: &[u8]) -> bool {
    let line = before.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    let step = |open: Option<u8>, &byte: &u8| match open {
        None if b"'\"".contains(&byte) => Some(byte),
        _ => open.filter(|&quote| quote != byte),
    };
    line.iter().fold(None, step).is_some()
}

fn with_backslashes(path: &[u8]) -> Vec<u8> {
    let escaped =
        |&byte: &u8| (!is_name_byte(byte) && !b"/@:,=".contains(&byte)).then_some(b'\\').into_iter().chain([byte]);
    path.iter().flat_map(escaped).collect()
}

impl PathMap {
    pub fn with_homes(homes: Option<(AbsPath, AbsPath)>) -> Self {
        Self { pairs: Vec::new(), homes }
    }

    /// Maps a path of the host, and everything below it, in each of its spellings.
    pub fn add(&mut self, on_host: &AbsPath, in_box: &AbsPath) {
        let bytes = on_host.as_os_str().as_bytes();
        self.add_spelling(bytes, in_box);
        self.add_spelling(&with_backslashes(bytes), in_box);
        // A path that starts with `~` is right as it is, unless a variable moves its directory on one side.
        let in_home = self.homes.as_ref().and_then(|(host, guest)| Some((on_host.strip_prefix(host).ok()?, guest)));
        if let Some((rest, _)) = in_home.filter(|(rest, guest)| guest.join(rest) != *in_box) {
            for home in HOME_SPELLINGS {
                self.add_spelling(&[home.as_bytes(), b"/", rest.as_os_str().as_bytes()].concat(), in_box);
            }
        }
    }

    /// Maps one spelling of a path, unless it is mapped already.
    pub fn add_spelling(&mut self, spelling: &[u8], in_box: &AbsPath) {
        if !spelling.is_empty() && spelling != b"/" && self.pairs.iter().all(|(known, _)| known != spelling) {
            let position = self.pairs.partition_point(|(known, _)| known.len() > spelling.len());
            self.pairs.insert(position, (spelling.into(), in_box.clone()));
        }
    }

    /// Maps a relative path only where a Markdown file imports it, since the same name may also occur in its prose.
    pub fn add_import(&mut self, relative: &str, in_box: &AbsPath) {
        self.add_spelling(format!("@{relative}").as_bytes(), in_box);
    }

    /// Returns where a path of the host is in the box.
    pub fn translate(&self, path: &AbsPath) -> AbsPath {
        self.rewrite(path.as_os_str().as_bytes(), TextSyntax::Plain).map_or_else(|| path.clone(), AbsPath::from)
    }

    pub fn is_mentioned_in(&self, text: &[u8]) -> bool {
        self.next_match(text, 0).is_some()
    }

    /// Finds the first mapped path at or after `from`, and returns its offset and its pair.
    fn next_match(&self, text: &[u8], from: usize) -> Option<(usize, &(Vec<u8>, AbsPath))> {
        let mut is_first_byte = [false; 256];
        self.pairs.iter().for_each(|(spelling, _)| is_first_byte[usize::from(spelling[0])] = true);
        let starts = (from..text.len()).filter(|&at| is_first_byte[usize::from(text[at])]);
        starts.filter(|&at| is_path_start(&text[at.saturating_sub(8)..at])).find_map(|at| {
            let is_here =
                |(spelling, _): &&(Vec<u8>, _)| text[at..].strip_prefix(&spelling[..]).is_some_and(is_path_end);
            Some((at, self.pairs.iter().find(is_here)?))
        })
    }

    /// Returns the text with the box's paths, or `None` if that is the same text.
    pub fn rewrite(&self, text: &[u8], syntax: TextSyntax) -> Option<Vec<u8>> {
        let (mut rewritten, mut offset) = (Vec::new(), 0);
        while let Some((start, (spelling, in_box))) = self.next_match(text, offset) {
            rewritten.extend(&text[offset..start + usize::from(spelling[0] == b'@')]);
            let (path, escaped) = (in_box.as_os_str().as_bytes(), with_backslashes(in_box.as_os_str().as_bytes()));
            let needs_escapes = syntax == TextSyntax::Words && escaped != path && !is_in_quotes(&text[..start]);
            rewritten.extend(if needs_escapes { &escaped } else { path });
            offset = start + spelling.len();
        }
        rewritten.extend(&text[offset..]);
        (rewritten != text).then_some(rewritten)
    }

    pub fn rewrite_text(&self, text: &str, syntax: TextSyntax) -> Option<String> {
        String::from_utf8(self.rewrite(text.as_bytes(), syntax)?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(box_home: &str, text: &str, syntax: TextSyntax) -> String {
        let path = |text: &str| AbsPath::new(text).unwrap();
        let mut map = PathMap::with_homes(Some((path("/me"), path(box_home))));
        for (on_host, in_box) in [("/me", box_home), ("/me/.tool", "/state"), ("/me/my app", "/ws")] {
            map.add(&path(on_host), &path(in_box));
        }
        map.rewrite_text(text, syntax).unwrap_or(text.into())
    }

    #[test]
    fn only_whole_paths_are_rewritten_and_each_once() {
        let cases = [
            (
                "/me /me/a:/me/b --x=/me/c -I/me/d ${A:-/me/e} see /me.",
                "/me/2 /me/2/a:/me/2/b --x=/me/2/c -I/me/2/d ${A:-/me/2/e} see /me/2.",
            ),
            ("Read(//me/a/**) file:///me/a gitdir:/me/", "Read(//me/2/a/**) file:///me/2/a gitdir:/me/2/"),
            ("~/.tool/a $HOME/.tool /me/.tool/b /me/.tools ~/a", "/state/a /state /state/b /me/2/.tools ~/a"),
            (r"'/me/my app/a' /me/my\ app", "'/ws/a' /ws"),
        ];
        for (text, expected) in cases {
            assert_eq!(rewritten("/me/2", text, TextSyntax::Plain), expected);
        }
        let others = "/men /me.bak /srv/me https://me/a https://a/me ./me ~/me $A/me ${A}/me **/me";
        assert_eq!(rewritten("/box", others, TextSyntax::Plain), others);
    }

    #[test]
    fn a_space_in_the_boxs_path_does_not_split_a_word() {
        assert_eq!(rewritten("/a b", "/me/x '/me/y' /me/z", TextSyntax::Words), r"/a\ b/x '/a b/y' /a\ b/z");
        assert_eq!(rewritten("/a b", "/me/x", TextSyntax::Plain), "/a b/x");
    }
}
