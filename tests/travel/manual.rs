use crate::shell::*;
use crate::twin::*;

/// The box is the real sshd on loopback, with the real Codex.
#[test]
fn the_walk_from_a_laptop_to_a_box_and_back_works() {
    with_twin(&["sshd", "codex"], || {
        let blocks =
            include_str!("../../docs/travel.md").split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
        let [go, come_back, fleet] = blocks.collect::<Vec<_>>()[..] else { panic!("the walk has other steps") };
        repository();
        here("engine sshd; offline-agents; echo wip > a; codex exec MARK1; echo 'Be brief.' > ~/.codex/AGENTS.md");
        let printed = here(go);
        let resume = printed.lines().last().unwrap().trim().replace("codex resume", "codex exec resume");
        let (resume, dir) = resume.split_once(" -C ").unwrap();
        let (dir, permissions) = dir.split_once(' ').unwrap();
        let resume = resume.replace("codex exec", &format!("codex exec {permissions}"));
        let answer =
            agent(&format!("cd {dir}; cat ~/.codex/AGENTS.md a; {resume} MARK2; git commit -qam box; echo more > b"));
        assert!(answer.starts_with("Be brief.\nwip") && answer.ends_with("saw 1,2."), "{answer}");
        assert!(here(come_back).contains("codex resume"));
        assert_eq!(
            here("git log -1 --format=%s; git status -s; grep -rl MARK2 ~/.codex/sessions | wc -l"),
            "box\n M b\n1"
        );
        here(fleet);
        assert_eq!(here("git show attempt-1:b"), "more");
    });
}
