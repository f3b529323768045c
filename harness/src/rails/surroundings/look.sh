# Prints a fact on each line, after a word that names its kind. The arguments are the programs to look for.
# It starts no program but git, because a run's first request waits for it.
echo "scratch ${TMPDIR:-/tmp}"
for entry in * .[!.]*; do
    if [ -d "$entry" ]; then
        printf 'entry %s/\n' "$entry"
    elif [ -e "$entry" ]; then
        printf 'entry %s\n' "$entry"
    fi
done
IFS=:
for program; do
    for folder in .venv/bin venv/bin node_modules/.bin $PATH; do
        if [ -f "$folder/$program" ] && [ -x "$folder/$program" ]; then
            printf 'program %s/%s\n' "$folder" "$program"
            break
        fi
    done
done
echo git
exec git --no-optional-locks -c core.fsmonitor=false -c core.quotePath=false -c color.status=false \
    status --short --branch --no-ahead-behind --no-renames --ignore-submodules=dirty 2>/dev/null
