//! What the manual shows and cites.

use std::fs;

use crate::shell::*;
use crate::starting::*;

fn first_block(language: &str) -> &'static str {
    let (_, rest) = include_str!("../../docs/init.md").split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

#[test]
fn the_one_line_does_what_the_script_beside_it_does() {
    in_box_with(&["gosu", "tini", "usermod"], || {
        fs::write("/srv/script", first_block("sh")).unwrap();
        let line: Vec<String> =
            serde_json::from_str(first_block("dockerfile").strip_prefix("ENTRYPOINT").unwrap()).unwrap();
        sh("sed -i /^node:/d /etc/passwd; cp /etc/passwd /etc/group .");
        for entrypoint in ["sh script".into(), line.join(" ")] {
            sh("cp passwd group /etc; chown agent: $H; rm -rf $H/.codex; mkdir $H/.codex");
            let look = "sh -c 'echo $(id) $HOME $USER $LOGNAME $(stat -c %u:%g ~ ~/.codex)'";
            assert_eq!(
                quietly(&format!("PUID=1500 PGID=1600 {entrypoint} {look}")),
                "uid=1500(agent) gid=1600(agent) groups=1600(agent),900(tools) \
                 /home/agent agent agent 1500:1600 1500:1600"
            );
        }
    });
}
