# Records the testbed as the agent finds it, in a repository that the agent cannot reach.
start=$private/start.git
rm -rf "$start"
git init -q --bare --template= "$start"
git ls-files -z --others --directory --no-empty-directory >"$start/made"
git ls-files -z | git --git-dir="$start" --work-tree=. -c core.compression=0 update-index -z --add --remove --stdin
git --git-dir="$start" write-tree >"$start/tree"
