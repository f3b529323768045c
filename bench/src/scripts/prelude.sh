# Begins each script that works on the testbed. Neither the user's git settings nor the agent's may change
# what a patch holds, or run a program.
set -euo pipefail
unset "${!GIT_@}"
export LC_ALL=C

git() {
    HOME=/nonexistent XDG_CONFIG_HOME=/nonexistent GIT_CONFIG_NOSYSTEM=1 \
        GIT_AUTHOR_NAME=bench GIT_AUTHOR_EMAIL=bench@localhost command git "$@"
}

# Makes the current folder a repository that holds the commit $2 of $1 and its ancestors, and nothing else.
# The fetch keeps the user's settings, for their proxy and credentials.
history() {
    git init -q --template=
    git config core.logAllRefUpdates false
    git config user.name bench
    git config user.email bench@localhost
    git config gc.auto 0
    git symbolic-ref HEAD refs/heads/main
    GIT_TERMINAL_PROMPT=0 command git fetch -q --no-tags --update-shallow -- "$1" "$2"
    git update-ref HEAD FETCH_HEAD
    rm .git/FETCH_HEAD
}
