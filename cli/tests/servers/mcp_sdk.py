"""An MCP server on the official SDK. With an argument, it serves HTTP on a free port and prints that."""

import base64
import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from starlette.responses import JSONResponse, RedirectResponse

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
server = MCPServer("sums", instructions="Sums are exact.")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool()
def token(ctx: Context) -> str:
    """Tells which token the server was given."""
    return (ctx.headers or {}).get("authorization") or os.environ.get("TOKEN", "none")


@server.tool()
def draw() -> Image:
    """Draws a pixel."""
    return Image(data=base64.b64decode(PIXEL), format="png")


@server.tool()
def fail() -> str:
    """Always fails."""
    raise ToolError("out of numbers")


@server.tool()
async def grow(ctx: Context) -> str:
    """Adds a tool."""
    server.add_tool(lambda: "grown", name="late")
    await ctx.notify_tools_changed()
    await ctx.session.send_tool_list_changed()
    return "growing"


def awkward(app):
    """Redirects /mcp to /mcp/, and forgets its session once, with the error that older servers give."""
    has_forgotten = False

    async def serve(scope, receive, send):
        nonlocal has_forgotten
        if scope["type"] != "http":
            return await app(scope, receive, send)
        if scope["path"] == "/mcp":
            return await RedirectResponse("/mcp/")(scope, receive, send)
        message = await receive()
        if b'"token"' in message.get("body", b"") and not has_forgotten:
            has_forgotten = True
            error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No valid session"}}
            return await JSONResponse(error, 400)(scope, receive, send)
        unread = [message]

        async def receive_again():
            return unread.pop() if unread else await receive()

        return await app(scope | {"path": "/mcp"}, receive_again, send)

    return serve


if len(sys.argv) > 1:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    app = server.streamable_http_app()
    app = awkward(app) if sys.argv[1] == "awkward" else app
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
else:
    server.run()
