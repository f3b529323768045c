# Prints a fact on each line, after a word that names its kind. The arguments are the programs to look for.
# It starts no program, because a run's first request waits for it.
echo "scratch ${TMPDIR:-/tmp}"
for entry in * .[!.]*; do
    if [ -d "$entry" ]; then
        printf 'entry %s/\n' "$entry"
    elif [ -e "$entry" ]; then
        printf 'entry %s\n' "$entry"
    fi
done
for sign in rebase:rebase-merge rebase:rebase-apply merge:MERGE_HEAD cherry-pick:CHERRY_PICK_HEAD; do
    if [ -e ".git/${sign#*:}" ]; then echo "unfinished ${sign%:*}"; fi
done
IFS=:
folders=
for folder in .venv/bin venv/bin node_modules/.bin $PATH; do
    case :$folders in *:"$folder":*) continue ;; esac
    if [ -d "$folder" ]; then folders=$folders$folder:; fi
done
for program; do
    for folder in $folders; do
        if [ -f "$folder/$program" ] && [ -x "$folder/$program" ]; then
            printf 'program %s/%s\n' "$folder" "$program"
            break
        fi
    done
done
