//! The examples of the pages on copies and boxes, against a real Docker.

use crate::shell::*;
use crate::trees::*;

fn example(page: &str) -> &str {
    page.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0
}

#[test]
fn the_examples_of_copies_and_boxes_run_as_they_stand() {
    in_box_with(&["dockerd", "busybox"], || {
        sh("engine docker; engine root root 1001; tar -C root -c . | docker import - image
            for name in dev other; do docker run -d --network none --name $name image sleep 600; done
            mkdir -p project/node_modules results; touch project/{f,node_modules/g} results/stale auth.json");
        sh(example(include_str!("../../docs/cp.md")));
        sh(example(include_str!("../../docs/boxes.md")));
        let there = "docker exec -w $H dev stat -c '%u %a' .codex/auth.json copy/node_modules/g /workspace/project";
        assert_eq!((names("results"), sh(there)), ("f".into(), "1001 600\n1001 644\n1001 755".into()));
        sh("docker rm -f dev other");
    });
}
