//! Account files as people and their editors save them.

use std::fs;

use crate::shell::*;

const PASSWD: &str = "agent:x:1002:1002::/home/agent:/bin/sh\nroot:x:0:0::/root:/bin/sh\n";
const GROUP: &str = "tools:x:900:node,agent\nagent:x:1002:\n";
const SUBUID: &str = "agent:100000:65536\n";

#[test]
fn each_way_to_save_them_gives_the_same_user_and_the_same_repair() {
    in_box(|| {
        let ways: [fn(&str) -> String; 6] = [
            |text| text.into(),
            |text| format!("\u{feff}{text}"),
            |text| text.replace('\n', "\r\n"),
            |text| text.trim_end().into(),
            |text| format!("\n# agent:x:7:7::/:\n\n  {}", text.replace('\n', " \t\n\n\t").replace(',', ", ")),
            |text| format!("+::::::\n{text}-node\n"),
        ];
        for save in ways {
            for (name, text) in [("passwd", PASSWD), ("group", GROUP), ("subuid", SUBUID)] {
                fs::write(format!("/etc/{name}"), save(text)).unwrap();
            }
            let seen = sh("touch $H/{stray,rootless}; chown 0 $H/stray; chown 100500 $H/rootless
                boxhome exec agent sh -c 'echo $(id -G) $HOME'; boxhome init -q --uid 1500 -- id -u; boxhome exec agent id -u
                stat -c %u $H/{stray,rootless}");
            assert_eq!(seen, "1002 900 /home/agent\n1500\n1500\n1500\n100500", "{:?}", save(PASSWD));
            assert_eq!(fs::read_to_string("/etc/passwd").unwrap(), save(PASSWD).replace("x:1002:", "x:1500:"));
        }
    });
}

#[test]
fn a_passwd_that_libc_cannot_read_either_is_named_with_its_line() {
    in_box(|| {
        let wide: Vec<_> = PASSWD.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let typed = |wrong| format!("\n{}", PASSWD.replacen(":x:1002:", wrong, 1)).into_bytes();
        for (text, line) in [(wide, 1), (typed(":1002;"), 2), (typed(":x:1,002:"), 2)] {
            fs::write("/etc/passwd", text).unwrap();
            report(FIX, 2).failed_with("unknown-user", &[&format!("/etc/passwd:{line} is not"), "UTF-8"]);
        }
        fs::write("/etc/group", GROUP.replace('\n', "\r")).unwrap();
        report(FIX, 1).failed_with("io", &["/etc/group", "CR alone"]);
    });
}
