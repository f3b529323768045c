#!/bin/bash
# A language server to which a line with BAD in it is an error, and one with MEH a warning.
# The words in $MOCK say how it behaves. It counts its starts in ../log.
export LC_ALL=C
is() { [[ " $MOCK " == *" $1 "* ]]; }
send() { local body="{\"jsonrpc\":\"2.0\",$1}"; printf 'Content-Length: %d\r\n\r\n%s' ${#body} "$body"; }
field() { [[ $message =~ \"$1\":($2) ]] && printf %s "${BASH_REMATCH[1]}"; }
push() { send "\"method\":\"textDocument/publishDiagnostics\",\"params\":{\"uri\":$1,$2\"diagnostics\":[$3]}"; }
judge() {
    sed 's/^"//; s/"$//; s/\\n/\n/g' | awk '
        /SYNTAX/ { only = NR }
        /BAD|MEH|SYNTAX/ { found[NR] = $0; last = NR }
        END { for (n = 1; n <= last; n++) if (n in found && (!only || n == only)) {
            at = "{\"line\":" n - 1 ",\"character\":0}"
            printf "%s{\"range\":{\"start\":%s,\"end\":%s},\"severity\":%d,\"message\":\"%s%s\"}",
                comma, at, at, found[n] ~ /MEH/ ? 2 : 1, found[n], ENVIRON["MOCK_TAIL"]
            comma = ","
        } }'
}
echo started >> ../log/starts
is lingering && { trap '' TERM HUP PIPE; exec 3> ../log/pipe; echo >&3; }
is broken && { echo 'no such toolchain' >&2; exit 3; }
is babbling && exec yes 'this is not the protocol'
is endless && { printf 'Content-Length: 99999999999\r\n\r\n'; exec cat /dev/zero; }
is mute && exec sleep 600

declare -A found
while read -r _ length && read -r _ && message=$(head -c "${length%$'\r'}"); do
    id=$(field id '[0-9]+') uri=$(field uri '"[^"]*"') version=$(field version '[0-9]+')
    case $(field method '"[^"]*"') in
    '"initialize"')
        is pull && offer='"diagnosticProvider":{}'
        send "\"id\":$id,\"result\":{\"capabilities\":{$offer}}" ;;
    '"textDocument/didOpen"' | '"textDocument/didChange"')
        is crashing && exit 1
        [[ $message == *CRASH* ]] && mkdir ../log/crashed && exit 1
        while is slow && [[ ! -e ../log/go ]]; do sleep 0.01; done
        stale=${found[$uri]} found[$uri]=$(field text '".*"' | judge)
        is pull && continue
        is unversioned && { push "$uri" '' "${found[$uri]}"; continue; }
        is stale && push "$uri" "\"version\":$((version - 1))," "$stale"
        is flooding && push '"file:///elsewhere.py"' '' "${found[$uri]}"
        push "$uri" "\"version\":$version," "${found[$uri]}"
        is stale && push "$uri" "\"version\":$((version - 1))," "$stale" ;;
    '"textDocument/didClose"') is pull || push "$uri" '' '' ;;
    '"textDocument/diagnostic"')
        reply="\"result\":{\"kind\":\"full\",\"items\":[${found[$uri]}]}"
        [[ $reply == *REFUSE* ]] && reply='"error":{"code":-32603,"message":"not that one"}'
        send "\"id\":$id,$reply" ;;
    *) [[ $id && $message != *cancelRequest* ]] && send "\"id\":$id,\"result\":null" ;;
    esac
done
is lingering && exec sleep 600
