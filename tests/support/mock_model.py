"""Runs a command beside a model on loopback, which has the client make given tool calls.

    python mock_model.py CALLS COMMAND...

CALLS is a JSON list of pairs: the end of a tool's name, and the tool's arguments or its raw input.

It speaks enough of Anthropic's, OpenAI's and Google's streaming APIs for their own command-line
clients, and ends with the last tool's reply and all lines from Recoil as its answer. Only for a
namespace that has just loopback.
"""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ADDRESS = "http://127.0.0.1:8999"


def find(value, wanted):
    """The objects anywhere in `value` for which `wanted` holds."""
    if isinstance(value, dict):
        if wanted(value):
            yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from find(item, wanted)


def decide(request, is_reply):
    """The name, arguments and id of the next call, or else None and what to say."""
    replies, calls = list(find(request, is_reply)), json.loads(sys.argv[1])
    if len(replies) >= len(calls):
        told = re.findall(r"\[recoil\][^<]{0,100}", json.dumps({**request, "tools": None}))
        return None, None, None, f"The tool said: {json.dumps(replies[-1])}. I was told: {told}"
    ending, arguments = calls[len(replies)]
    added = find(request.get("input"), lambda item: item.get("type") == "additional_tools")
    offered = [request.get("tools"), *added]
    tools = find(offered, lambda tool: str(tool.get("name")).endswith(ending))
    name = next((tool["name"] for tool in tools), None)
    return name, arguments, f"toolu_{len(replies)}", "There is no such tool."


def anthropic(request):
    tool, arguments, call, text = decide(request, lambda block: block.get("type") == "tool_result")
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "content": [], "usage": usage}
    yield {"type": "message_start", "message": {**message, "model": request["model"]}}
    if tool:
        block = {"type": "tool_use", "id": call, "name": tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    reason = "tool_use" if tool else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def openai(request):
    replies = ("function_call_output", "custom_tool_call_output")
    tool, arguments, call, text = decide(request, lambda item: item.get("type") in replies)
    content = [{"type": "output_text", "text": text}]
    item = {"type": "message", "role": "assistant", "content": content}
    if tool and isinstance(arguments, str):
        item = {"type": "custom_tool_call", "call_id": call, "name": tool, "input": arguments}
    elif tool:
        item = {"type": "function_call", "call_id": call, "name": tool}
        item["arguments"] = json.dumps(arguments)
        for group in find(request["tools"], lambda each: "recoil" in str(each.get("name"))):
            if group["type"] == "namespace" and tool.endswith("python"):
                item["namespace"] = group["name"]
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "r"}}


def google(request):
    tool, arguments, _, text = decide(request, lambda part: "functionResponse" in part)
    part = {"functionCall": {"name": tool, "args": arguments}} if tool else {"text": text}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        apis = {"/messages": anthropic, "/responses": openai, ":streamGenerateContent": google}
        path = self.path.partition("?")[0]
        api = next((api for end, api in apis.items() if path.endswith(end)), None)
        if api is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api(request):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        return None


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    server = ThreadingHTTPServer(("127.0.0.1", 8999), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os._exit(subprocess.call(sys.argv[2:], stdin=subprocess.DEVNULL))
