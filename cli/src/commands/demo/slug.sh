# Turns a title into the last part of an address: "Hello, World" becomes "hello-world".
slug() {
    printf '%s' "$1" | tr 'A-Z' 'a-z' | sed -e 's/[^a-z0-9]/-/g' -e 's/^-//' -e 's/-$//'
}
