//! Trees to copy, a box to copy them to, and ways to compare what arrived.

use crate::shell::*;

pub const CP: &str = "boxhome cp --json";
/// For the box that [`chroot`] makes.
pub const TO_BOX: &str = "boxhome cp --json --rsh enter";
pub const BOX_AGENT: u32 = 1001;

/// A busybox root at /srv/box, which is `cmd:box`.
pub fn chroot() {
    sh(&format!("engine chroot box {BOX_AGENT}"));
}

/// The same with the helper cached, for a test that is not about sending it.
pub fn cached_chroot() {
    chroot();
    let helper = format!("/srv/box/run/boxhome-0/{}", use_small_helper());
    sh(&format!("mkdir -m 700 /srv/box/run/boxhome-0; touch {helper}; mount --bind /opt/bin/boxhome {helper}"));
}

/// Makes ./src, with each kind of entry, and with names that a shell, a terminal or a program's options would act on.
pub fn awkward_tree() {
    sh(r#"mkdir -p src/{bin,build,dist,vendor,empty,private,frozen,'a b'}; cd src
        echo run > bin/run; chmod 755 bin/run; echo key > private/key; chmod 600 private/key; chmod 700 private
        touch build/x dist/x vendor/x .hidden; echo cold > frozen/f; chmod 444 frozen/f; chmod 555 frozen
        for name in -rf --help '$(touch pwned)' '`id`' "it's" '"' '*' 'back\slash' $'new\nline' $'\e[2J' $'\xff' 'a b/é'; do
            echo "$name" > "./$name"
        done
        long=$(printf 'n%.0s' {1..200}); mkdir -p $long/$long; echo far > $long/$long/$long; ln -s $long/$long long-link
        ln -s bin link; ln -s missing dangling; ln bin/run same; seq 200000 > large
        find . -exec touch -h -d '2020-02-03 04:05:06' {} +"#);
}

/// Everything that a copy keeps of what lies below a directory, with times to the second.
pub fn shape(dir: &str) -> String {
    sh(&format!(
        "cd {dir}; find . -mindepth 1 \\( -type d -printf '%P d %m %Ts\\n' -o -type l -printf '%P l %l\\n' -o \
         -printf '%P %y %m %Ts %n\\n' -exec cksum {{}} + \\) | LC_ALL=C sort | cat -v"
    ))
}

/// The paths below a directory, on one line.
pub fn names(dir: &str) -> String {
    sh(&format!("find {dir} -mindepth 1 -printf '%P\\n' | LC_ALL=C sort | xargs"))
}

/// The uids that own a tree, on one line.
pub fn owners(dir: &str) -> String {
    sh(&format!("find {dir} -printf '%U\\n' | sort -u | xargs"))
}

/// Writes ./a.tar with Python. In `members`, `add(name, type, **fields)` adds one, and a file holds "evil".
pub fn craft(members: &str) {
    sh(&format!(
        "python3 - <<'PYTHON'\nimport io\nfrom tarfile import *\n\
         from tarfile import CHRTYPE, DIRTYPE, FIFOTYPE, LNKTYPE, REGTYPE, SYMTYPE\narchive = open('a.tar', 'w', format=PAX_FORMAT)\n\
         def add(name, type=REGTYPE, **fields):\n    member = TarInfo(name)\n    member.type = type\n    \
         member.size = 4 * (type == REGTYPE)\n    for field in fields.items(): setattr(member, *field)\n    \
         archive.addfile(member, io.BytesIO(b'evil') if type == REGTYPE else None)\n{members}\narchive.close()\nPYTHON"
    ));
}

impl Report {
    /// The files written, unchanged and deleted.
    pub fn counts(&self) -> [u64; 3] {
        ["files", "unchanged", "deleted"].map(|key| self.count(key))
    }
}
