//! The completions for bash, fish and zsh. clap knows the commands and flags, and boxhome is asked for the boxes.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::entry::{Cli, LIST_BOXES};

/// The commands whose first operand may be a remembered box.
const TAKE_A_BOX: [&str; 6] = ["handoff", "handback", "status", "push", "pull", "forget"];
/// Stands for the boxes in clap's script for zsh.
const PLACEHOLDER: &str = "remembered-boxes";

/// bash breaks words at a colon, so the box is read from the line, and only what follows its last colon is offered.
const BASH: &str = r#"
_boxhome_with_boxes() {
    local line=${COMP_LINE:0:COMP_POINT} box
    local typed=${line##*[[:space:]]}
    _boxhome "$@"
    [[ " COMMANDS " == *" ${COMP_WORDS[1]} "* && $COMP_CWORD -gt 1 && $typed != -* ]] || return 0
    case $3 in --json | --attach | --diff | --exit-code | --force | --dry-run | --quiet | -[fnq]) ;; -*) return 0 ;; esac
    local boxes=() before=
    [[ $COMP_WORDBREAKS == *:* ]] && before=${typed%"${typed##*:}"}
    while IFS= read -r box; do
        printf -v box %q "$box"
        [[ $box == "$typed"* ]] && boxes+=("${box#"$before"}")
    done < <("$1" LIST_BOXES 2>/dev/null)
    ((${#boxes[@]} == 0)) || COMPREPLY=("${boxes[@]}")
}
complete -F _boxhome_with_boxes -o bashdefault -o default boxhome
"#;

const FISH: &str = r#"complete -c boxhome -n "__fish_seen_subcommand_from COMMANDS" -a "(boxhome LIST_BOXES 2>/dev/null)" -d "remembered box"
"#;

const ZSH: &str = r#"(( $+functions[_boxhome_boxes] )) ||
_boxhome_boxes() {
    local -a boxes=(${(f)"$(boxhome LIST_BOXES 2>/dev/null)"})
    compadd -a boxes || _files
}

"#;

pub fn script(shell: Shell) -> String {
    let mut boxhome = Cli::command();
    boxhome.build();
    if shell == Shell::Zsh {
        for name in TAKE_A_BOX {
            let command = boxhome.find_subcommand_mut(name).unwrap();
            let first = command.get_positionals().next().unwrap().get_id().clone();
            let with_placeholder = |argument: clap::Arg| match *argument.get_id() == first {
                true => argument.value_parser([PLACEHOLDER]),
                false => argument,
            };
            *command = command.clone().mut_args(with_placeholder);
        }
    }
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut boxhome, "boxhome", &mut script);
    let script = String::from_utf8(script).unwrap();
    let filled = |text: &str| text.replace("COMMANDS", &TAKE_A_BOX.join(" ")).replace("LIST_BOXES", LIST_BOXES);
    match shell {
        Shell::Bash => script + &filled(BASH),
        Shell::Fish => script + &filled(FISH),
        _ => {
            // The script ends by calling its main function, so ours has to be defined before that.
            let (functions, call) = script.split_at(script.rfind("if [ \"$funcstack[1]\"").unwrap());
            let placeholder = format!("({PLACEHOLDER})");
            assert_eq!(functions.matches(&placeholder).count(), TAKE_A_BOX.len());
            functions.replace(&placeholder, "_boxhome_boxes") + &filled(ZSH) + call
        }
    }
}
