# Fills an empty testbed with $commit of $origin.
history "$origin" "$commit"
git read-tree -u --reset HEAD
