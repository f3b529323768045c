# Writes what the agent changed to $private/patch.diff, and prints each new file that is left out.
start=$private/start.git
tree=$(<"$start/tree")
own() { git --git-dir="$start" --work-tree=. -c core.quotePath=true "$@"; }
mkdir -p "$start/info"
printf '%s\n' __pycache__/ '*.py[co]' '*.egg-info/' node_modules/ .tox/ .hypothesis/ .coverage >"$start/info/exclude"
echo "* $diff" >"$start/info/attributes"

declare -A made
while IFS= read -r -d '' path; do made[/${path%/}]=1; done <"$start/made"

# Whether set-up made a path, or a build did.
is_by_product() {
    local above=/$1 magic
    while [[ $above ]]; do
        [[ ${made[$above]-} ]] && return 0
        [[ -f .$above/CACHEDIR.TAG || -f .$above/pyvenv.cfg ]] && return 0
        above=${above%/*}
    done
    [[ -L $1 ]] && return 1
    IFS= read -r -d '' -n 7 magic <"./$1"
    [[ $magic == $'\x7fELF'* || $magic == '!<arch>' || $magic == $'\xca\xfe\xba\xbe'* ]] && echo "left out: $1" >&2
}

# Git fails on what it cannot read, and that would excuse the agent.
find . ! -type l \( ! -readable -o -type d ! -executable \) -exec chmod u+rX {} \; , \( -type p -o -type s \) -exec rm {} +

own read-tree "$tree"
own add -u
own ls-files -z --others --exclude-standard | while IFS= read -r -d '' path; do
    [[ $path == */ ]] || is_by_product "$path" || printf '%s\0' "$path"
done | own update-index -z --add --replace --stdin
own diff --cached --binary --no-renames --ignore-submodules "$tree" -- >"$private/patch.diff"

own read-tree "$tree"
if [[ -s $private/patch.diff ]]; then own apply --cached --check --whitespace=nowarn "$private/patch.diff"; fi
