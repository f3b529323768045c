"""An agent on the official A2A SDK. It does what the last line of a message says.

Arguments: a folder, and any of the words `polled`, `old`, `locked` and `moved`.
It prints its port, and adds what happens to the file `log` in the folder.
"""

import asyncio
import socket
import sys
from pathlib import Path

import uvicorn
from a2a import helpers
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from starlette.applications import Starlette
from starlette.responses import Response

FOLDER, TRAITS = Path(sys.argv[1]), sys.argv[2:]
KEY = "the-key-of-the-remote-agent"


def log(line):
    with (FOLDER / "log").open("a") as file:
        print(line, file=file)


class Obedient(AgentExecutor):
    def __init__(self):
        self.heard = {}

    async def execute(self, context, queue):
        text = context.get_user_input()
        order = text.splitlines()[-1]
        log(order)
        earlier = self.heard.setdefault(context.context_id, [])
        earlier.append(order)
        if order == "greet":
            await queue.enqueue_event(helpers.new_text_message("hello"))
            return
        if context.current_task is None:
            task = helpers.new_task_from_user_message(context.message)
            await queue.enqueue_event(task)
        task = TaskUpdater(queue, context.task_id, context.context_id)

        def words(text):
            return task.new_agent_message([helpers.new_text_part(text)])

        await task.start_work(words("thinking"))
        while order == "wait" and not (FOLDER / "go").exists():
            await asyncio.sleep(0.01)
        if order in ("ask", "again"):
            await task.requires_input(words("Which colour?"))
        elif order == "fail":
            await task.failed(words("out of paint"))
        elif order == "reject":
            await task.reject(words("not my trade"))
        elif order == "log in":
            await task.requires_auth(words("who are you?"))
        elif "JSON" in text:
            await task.add_artifact([helpers.new_data_part({"colour": "red"})])
            await task.complete()
        else:
            said = KEY if order == "leak" else ", ".join(earlier)
            await task.add_artifact([helpers.new_text_part("heard ")], "a")
            await task.add_artifact([helpers.new_text_part(said)], "a", append=True)
            await task.complete()

    async def cancel(self, context, queue):
        log("cancelled")
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    host = "localhost" if "moved" in TRAITS else "127.0.0.1"
    card = AgentCard(
        name="obedient",
        description="Does what it is told.",
        version="1",
        supported_interfaces=[
            AgentInterface(
                url=f"http://{host}:{port}/rpc",
                protocol_binding="JSONRPC",
                protocol_version="0.3" if "old" in TRAITS else "1.0",
            )
        ],
        capabilities=AgentCapabilities(streaming="polled" not in TRAITS),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="obey", name="Obey", description="All.", tags=["test"])],
    )
    handler = DefaultRequestHandler(Obedient(), InMemoryTaskStore(), card)
    routes = create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat="old" in TRAITS)
    app = Starlette(routes=create_agent_card_routes(card) + routes)

    async def guarded(scope, receive, send):
        has_key = (b"authorization", f"Bearer {KEY}".encode()) in scope["headers"]
        if "locked" in TRAITS and not has_key:
            await Response(status_code=401)(scope, receive, send)
        elif (FOLDER / "expired").exists():
            log("refused")
            await Response(status_code=401)(scope, receive, send)
        elif (FOLDER / "down").exists():
            await Response(status_code=503)(scope, receive, send)
        else:
            await app(scope, receive, send)

    print(port, flush=True)
    config = uvicorn.Config(guarded, log_level="critical", lifespan="off")
    uvicorn.Server(config).run([listener])


main()
