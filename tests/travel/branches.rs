use crate::shell::*;
use crate::trees::*;
use crate::twin::*;

#[test]
fn ten_boxes_share_one_checkout() {
    with_twin(&[], || {
        repository();
        here("echo mine > d");
        let each = |line: &str| {
            sh(&format!(
                "for n in $(seq 10); do ({line}) & all+=($!); done; for one in ${{all[@]}}; do wait $one; done"
            ))
        };
        each("boxhome push -q -u agent --rsh twin app cmd:$n:ws$n");
        agent(
            "for n in $(seq 10); do (cd ws$n; echo $n > a; git commit -qm box a; echo $n > new; rm b; echo > x.log); done",
        );
        let look = || here("git status -sb; cksum .git/index *");
        let before = look();
        each("boxhome pull -q -u agent --rsh twin cmd:$n:ws$n app --branch box-$n");
        assert_eq!(look(), before);
        for n in [1, 10] {
            let found = here(&format!(
                "git show box-{n}:a box-{n}:new; git ls-tree --name-only box-{n}; git log -1 --format=%s box-{n}~"
            ));
            assert_eq!(found.replace('\n', " "), format!("{n} {n} .gitignore a c d new box"));
        }
        assert_eq!(agent("git -C ws1 status -s | xargs"), "D b M d ?? new");
    });
}

#[test]
fn the_branch_only_moves_forward() {
    pushed(|| {
        let tip = || here("git rev-parse work");
        there("echo 1 > a; git commit -qam box");
        pull("--branch work --dry-run", 0);
        assert_eq!(here("git branch --list work"), "");
        pull("--branch work", 0);
        assert_eq!(tip(), there("git rev-parse HEAD"));
        there("echo 2 > a");
        pull("--branch work", 0);
        let snapshot = tip();
        pull("--branch work", 0);
        assert_eq!(tip(), snapshot);
        there("echo 3 > a; git commit -qam more");
        pull("--branch work", 0);
        assert_eq!(here(&format!("git merge-base --is-ancestor {snapshot} work; git show work:a; cat a")), "3\na");

        here("git branch mine $(git commit-tree -p main -m mine main^{tree})");
        pull("--branch mine", 1).only_error("conflict", "/srv/app");
        pull("--branch main", 2).failed_with("refused", &["checked out"]);
        pull("--branch ../x", 2).failed_with("usage", &["branch's name"]);
        assert_eq!(names("app/.git/refs"), "heads heads/main heads/mine heads/work tags");
    });
}
