# Starts an outside agent with an empty home of its own, so that it has somewhere to keep its state and finds
# none of the user's logins. The arguments are NAME=VALUE pairs, `--`, and the command.
export RUSTUP_HOME="${RUSTUP_HOME:-$HOME/.rustup}" CARGO_HOME="${CARGO_HOME:-$HOME/.cargo}"
HOME=$(mktemp -d) || exit
unset BOGIE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME
unset OTEL_EXPORTER_OTLP_ENDPOINT OTEL_EXPORTER_OTLP_TRACES_ENDPOINT
export HOME
while [ "$1" != -- ]; do
    export "${1?}"
    shift
done
shift
exec "$@"
