# Removes from an image's repository all that came after its HEAD, with every tag, remote and reflog.
mv .git .git-before
history "$PWD/.git-before" HEAD
git read-tree HEAD
if [[ -d .git-before/modules ]]; then mv .git-before/modules .git/; fi
rm -rf .git-before
