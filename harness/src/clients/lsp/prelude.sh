# Starts a language server. The first argument is a private folder, or empty for the sandbox's $TMPDIR.
private="${1:-$TMPDIR}/language-server"
shift
# The server's builds must neither litter the workspace nor hold the lock on the agent's builds.
export CARGO_TARGET_DIR="$private/target"
# The server downloads nothing: each refused connection would be reported to the agent as its own.
export CARGO_NET_OFFLINE=true RUSTUP_AUTO_INSTALL=0 GOPROXY=off
case $1 in *rust-analyzer)
    # Offline, it fails to resolve the standard library's manifest and then finds `derive` undefined.
    # Given the sources without that manifest, it links them by itself.
    sources="${RUST_SRC_PATH:-$(rustc --print sysroot 2>/dev/null)/lib/rustlib/src/rust/library}"
    if [ -d "$sources/core" ] && mkdir -p "$private/library"; then
        ln -sf "$sources"/*/ "$private/library"
        export RUST_SRC_PATH="$private/library"
    fi
esac
case $1 in *pyright-langserver)
    # It finds packages through the first `python` on the path, and so misses an environment that is not active.
    if [ -z "$VIRTUAL_ENV" ] && [ -x .venv/bin/python ]; then PATH="$PWD/.venv/bin:$PATH"; fi
esac
exec "$@"
