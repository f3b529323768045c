# An ACP agent whose prompt is a line of bash, which may use these functions and holds no double quote.
send() { printf '{"jsonrpc":"2.0",%s}\n' "$1"; }
update() { send '"method":"session/update","params":{"sessionId":"s","update":'"$1"'}'; }
say() { update '{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"'"$1"'"}}'; }
cost() { update '{"sessionUpdate":"usage_update","used":1,"size":9,"cost":{"amount":'"$1"',"currency":"USD"}}'; }
stop() { result='"stopReason":"'$1'"'; }
tokens() { result+=',"usage":{"totalTokens":'$(($1 + $2))',"inputTokens":'$1',"outputTokens":'$2'}'; }
hang() { read -r _; }

# ask KIND KEY VALUE: announces a call, asks about it by its id alone, and adds the choice to $choices.
ask() {
    update '{"sessionUpdate":"tool_call","toolCallId":"c","title":"t","kind":"'"$1"'","rawInput":{"'"$2"'":"'"$3"'"}}'
    local options='{"optionId":"always","name":"a","kind":"allow_always"},{"optionId":"yes","name":"y","kind":"allow_once"},{"optionId":"no","name":"n","kind":"reject_once"}'
    send '"id":"p","method":"session/request_permission","params":{"sessionId":"s","toolCall":{"toolCallId":"c"},"options":['"$options"']}'
    read -r reply
    [[ $reply =~ \"optionId\":\"([a-z]*) ]] && choices+="${BASH_REMATCH[1]} "
}

novelties() {
    update '{"sessionUpdate":"from_the_future"}'
    update '"no object"'
    send '"id":"f","method":"fs/read_text_file","params":{"sessionId":"s","path":"/a"}'
    read -r reply
    [[ $reply =~ \"code\":(-[0-9]*) ]] && refusal=${BASH_REMATCH[1]}
}

echo "a banner, which is no message"
while read -r line; do
    [[ $line =~ \"id\":(\"[^\"]*\"|[0-9]+) ]] && id=${BASH_REMATCH[1]}
    case $line in
    *'"initialize"'*) result='"protocolVersion":'${VERSION:-1} ;;
    *'"session/new"'*) result='"sessionId":"s"' ;;
    *)
        stop end_turn
        [[ $line =~ \"text\":\"([^\"]*) ]] && eval "${BASH_REMATCH[1]}"
        ;;
    esac
    send '"id":'"$id"',"result":{'"$result"'}'
done
