use regex::Regex;

use crate::shell::*;
use crate::twin::*;

fn blocks<'p>(language: &str, page: &'p str) -> Vec<&'p str> {
    page.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

/// The box is the real sshd on loopback, with the real Codex.
#[test]
fn the_walk_from_a_laptop_to_a_box_and_back_works_and_prints_what_the_readme_shows() {
    with_twin(&["sshd", "codex"], || {
        let [go, look, come_back, several] = blocks("sh", include_str!("../../docs/travel.md"))[..] else {
            panic!("the walk has other steps")
        };
        sh("engine sshd; offline-agents; ln -s /opt/bin/codex /usr/local/bin; git init -q app");
        here("echo 1 > parser.py; git add .; git commit -qm 'Start the parser'; echo 2 >> parser.py");
        here("codex exec MARK1; echo 'Be brief.' > ~/.codex/AGENTS.md");
        let handed_off = here(go);
        let resume = handed_off.lines().last().unwrap().trim();
        let (resume, rest) = resume.split_once(" -C ").unwrap();
        let (dir, permissions) = rest.split_once(' ').unwrap();
        let resume = resume.replace("codex", &format!("codex exec {permissions}"));
        let answer = agent(&format!(
            "cd {dir}; cat ~/.codex/AGENTS.md; {resume} MARK2; echo 3 >> parser.py; git commit -qam 'Handle empty input'"
        ));
        assert!(answer.starts_with("Be brief.") && answer.ends_with("saw 1,2."), "{answer}");

        here(look);
        here("git apply --check review.patch; rm review.patch");
        let handed_back = here(come_back);
        assert_eq!(here("git status -s; cat parser.py; grep -rl MARK2 ~/.codex/sessions | wc -l"), "1\n2\n3\n1");
        here(several);
        assert_eq!(here("git show attempt-1:parser.py | wc -l; boxhome status"), "3\nssh:agent@box is in sync");

        let ids = Regex::new("[0-9a-f][0-9a-f-]{6,}").unwrap();
        let printed = ids.replace_all(&format!("{handed_off}\n{handed_back}"), "ID").into_owned();
        for shown in blocks("console", include_str!("../../README.md"))[1].split("$ boxhome").skip(1) {
            let shown = ids.replace_all(shown.split_once('\n').unwrap().1, "ID");
            assert!(printed.contains(shown.trim()), "{printed}");
        }
    });
}
