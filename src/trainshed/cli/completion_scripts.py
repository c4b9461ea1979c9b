"""What `--shell-completion install=SHELL` prints for the shell to evaluate."""

import shlex
import sys

# bash has split the word at its = and :, and replaces only the last piece, which is $2.
_BASH = """\
_trainshed_complete() {
    local line=${COMP_LINE:0:COMP_POINT} found
    local word=${line##* }
    local kept=${word%"$2"}
    COMPREPLY=()
    while IFS= read -r found; do
        [[ $found == *[=.] ]] || found+=" "
        COMPREPLY+=("${found#"$kept"}")
    done < <(COMP_LINE=$line QUERY 2>/dev/null)
}
complete -o nospace -o default -F _trainshed_complete PROGRAMS"""
_ZSH = """\
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
_trainshed_complete() {
    local -a found
    found=(${(f)"$(COMP_LINE="${words[1,CURRENT-1]} $PREFIX" QUERY 2>/dev/null)"})
    if (( $#found )); then
        compadd -Q -S '' -- ${(M)found:#*[=.]}
        compadd -Q -- ${found:#*[=.]}
    else
        compset -P 1 '*='
        _files
    fi
}
compdef _trainshed_complete PROGRAMS"""
_FISH = """\
function __trainshed_complete
    set -lx COMP_LINE (commandline -cp | string join ' ')
    set -g __trainshed_found (QUERY 2>/dev/null)
    set -q __trainshed_found[1]
end
for program in PROGRAMS
    complete -c $program -f -n __trainshed_complete -a '$__trainshed_found'
end"""
_SCRIPTS = {
    ("bash", "install"): _BASH,
    ("zsh", "install"): _ZSH,
    ("fish", "install"): _FISH,
    ("bash", "uninstall"): "complete -r PROGRAMS\nunset -f _trainshed_complete",
    ("zsh", "uninstall"): "compdef -d PROGRAMS\nunfunction _trainshed_complete",
    ("fish", "uninstall"): "for program in PROGRAMS\n    complete -e -c $program\nend",
}
SHELLS = ("bash", "zsh", "fish")


def script(shell: str, action: str, *, for_train_py: bool) -> str:
    """Only train.py takes over the completion of `python`, as a Hydra script does."""
    programs = "trainshed python python3 train.py train" if for_train_py else "trainshed"
    # -P, or a yaml.py in the working folder would run at the press of a key.
    query = shlex.join([sys.executable, "-P", "-m", "trainshed", "-sc", f"query={shell}"])
    return _SCRIPTS[shell, action].replace("PROGRAMS", programs).replace("QUERY", query)
