# shellcheck shell=bash
# Completion for roomd and roomctl. Every word comes from the program's own --help.

_roomd_complete() {
    local program=$1 current=$2 previous=$3 command='' help word words
    help=$("$program" --help 2>/dev/null)
    words=$(sed -n '/^Commands:/,/^$/ s/^  \([a-z-]*\) .*/\1/p' <<<"$help")
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ -z $command && -n $word && $'\n'$words$'\n' == *$'\n'"$word"$'\n'* ]]; then
            command=$word words=
            help=$("$program" "$command" --help 2>/dev/null)
        fi
    done
    if [[ $current == -* ]]; then
        words=$(grep -oE '^  --[a-z-]+' <<<"$help")
    elif [[ $previous =~ ^--[a-z-]+$ ]]; then
        # A flag's choices. Without any, bash completes file names.
        words=$(sed -n "s/^  $previous \([a-z0-9_]*\(, [a-z0-9_]*\)\+\).*/\1/p" <<<"$help")
    fi
    mapfile -t COMPREPLY < <(compgen -W "${words//,/}" -- "$current")
}

complete -o default -F _roomd_complete roomd roomctl
