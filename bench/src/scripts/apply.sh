# Applies the patch in the ways that SWE-bench tries, in its order. Exits 3 if none works.
patch=$private/patch.diff
git apply "$patch" && exit
for way in 'git apply --3way' 'git apply --reject' 'patch --batch --forward --fuzz=5 -p1 -i'; do
    $way "$patch" && exit
    git reset -q --hard
    git clean -qfd
done
git apply --check --reverse "$patch" || exit 3
