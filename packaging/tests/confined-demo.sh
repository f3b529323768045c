#!/bin/sh
# Runs `bogie demo`, fails unless the kernel confined the demo's own commands, and prints the sandbox's mode.
# It works in the current folder, which must be empty. It needs only what the container image has.
set -eu
mkdir bin outside temporary repository
export TMPDIR="$PWD/temporary"

# The demo runs `sh test.sh`. This `sh` first tries to write outside the demo's repository.
cat >bin/sh <<END
#!/bin/sh
touch '$PWD/outside/escaped' 2>/dev/null || echo 'the write was refused'
exec /bin/sh "\$@"
END
chmod +x bin/sh
PATH=$PWD/bin:$PATH

fail() {
    cat log >&2
    echo "$1" >&2
    exit 1
}

bogie demo >log 2>&1 || fail 'The demo did not complete.'
grep -q 'proven' log || fail "The demo's check was not proven."
grep -q 'the write was refused' log || fail 'No command of the demo tried the write.'
[ ! -e outside/escaped ] || fail 'A command of the demo wrote outside its sandbox.'

# The same write must succeed without the sandbox, or its failure above proves nothing.
bogie demo --sandbox off >log 2>&1 || fail 'The demo did not complete without the sandbox.'
[ -e outside/escaped ] || fail 'The write fails even without the sandbox.'

# `doctor` exits 1 here because there is no key, but it still reports on the sandbox.
bogie doctor -C repository --json | sed -n 's/.*"check":"sandbox","ok":true,"detail":"\([a-z]*\).*/\1/p'
