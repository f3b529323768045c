# Makes each file that the test patch touches what that patch makes of the base, whatever the agent did to it.
apart() { GIT_INDEX_FILE=$private/index git "$@"; }
rm -f "$private/index"
apart read-tree HEAD
apart apply --cached --whitespace=nowarn "$private/test.diff"
apart diff --cached --name-only --no-renames -z --diff-filter=D HEAD | xargs -0 rm -rf --
apart diff --cached --name-only --no-renames -z --diff-filter=d HEAD | apart checkout-index -f -z --stdin
