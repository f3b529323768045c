. ./slug.sh
failed=0

expect() {
    got=$(slug "$1")
    if [ "$got" != "$2" ]; then
        echo "FAIL: '$1' gave '$got', not '$2'"
        failed=1
    fi
}

expect 'Rails' 'rails'
expect 'Night train' 'night-train'
expect 'Hello, World!' 'hello-world'
[ "$failed" = 0 ] && echo '3 tests passed'
