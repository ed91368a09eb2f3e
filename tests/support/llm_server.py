"""A scripted server on loopback, with the APIs of OpenAI, Anthropic, Gemini and Ollama."""

import json
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


@dataclass(frozen=True)
class ScriptedResponse:
    """A response for `LlmServer` to send. If `status` is not 200, `text` is the error message."""

    text: str = ""
    status: int = 200
    finish_reason: str = "stop"
    headers: dict[str, str] = field(default_factory=dict)
    usage: tuple[int, int] | None = None
    """Input and output token counts. The default is one token per three characters."""
    body: str | None = None
    """A raw body, sent instead of a well-formed one."""
    disconnects: bool = False
    """Whether to close the connection instead of responding."""


class RecordedRequest(NamedTuple):
    """A request that `LlmServer` received."""

    prompt: str
    body: dict
    headers: dict[str, str]
    path: str

    @property
    def max_tokens(self) -> int:
        """The output limit, under any API's name."""
        return int(re.search(r'"(max_?\w*[tT]okens|num_predict)": (\d+)', json.dumps(self.body))[2])


class NumberedLine(NamedTuple):
    """One entry of a prompt. `box` is in the working frame."""

    number: int
    box: tuple[int, ...]
    text: str


def parse_numbered_lines(prompt: str) -> list[NumberedLine]:
    """Return the entries of `prompt`."""
    rows = re.findall(r"^(\d+) ((?:-?\d+ ){4})(.*)$", prompt, re.MULTILINE)
    return [NumberedLine(int(number), tuple(map(int, box.split())), text) for number, box, text in rows]


def build_line_labelling_script(class_name: str) -> Callable[[str], str]:
    """Return a script that reports every line as a region of the class `class_name`."""
    return lambda prompt: json.dumps(
        [[class_name, 90, str(line.number)] for line in parse_numbered_lines(prompt)]
    )


class LlmServer:
    """A server to use as a context manager. `script` runs in the request's thread, so it may block."""

    def __init__(self, script: Callable[[str], str | ScriptedResponse]):
        self.script = script
        self.requests: list[RecordedRequest] = []
        self.metadata_requests: list[RecordedRequest] = []
        """Requests for Ollama's model information."""
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._http.shutdown()
        self._http.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = _extract_prompt(body)
        request = RecordedRequest(
            prompt, body, {name.title(): value for name, value in self.headers.items()}, self.path
        )
        if self.path.endswith("/api/show"):
            self.server.owner.metadata_requests.append(request)
            self.send_error(404)
            return
        self.server.owner.requests.append(request)
        response = self.server.owner.script(prompt)
        if isinstance(response, str):
            response = ScriptedResponse(response)
        if response.disconnects:
            return
        payload = (response.body or json.dumps(_build_response_body(response, request))).encode()
        headers = {"Content-Type": "application/json", "Content-Length": str(len(payload))}
        with suppress(ConnectionError):  # the client may have timed out
            self.send_response(response.status)
            for name, value in (headers | response.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(payload)

    def log_message(self, *args):
        pass


def _extract_prompt(body):
    if "contents" in body:
        return body["contents"][0]["parts"][0]["text"]
    content = body["messages"][0]["content"] if "messages" in body else body.get("prompt", "")
    return content if isinstance(content, str) else content[0]["text"]


def _build_response_body(response, request):
    if response.status != 200:
        return {"error": {"message": response.text, "type": "error", "code": None}}
    input_tokens, output_tokens = response.usage or (len(request.prompt) // 3, len(response.text) // 3)
    message = {"role": "assistant", "content": response.text}
    model = request.body.get("model")
    if "/api/" in request.path:
        counts = {"prompt_eval_count": input_tokens, "eval_count": output_tokens}
        state = {"model": model, "done": True, "done_reason": response.finish_reason}
        return {"message": message, "response": response.text, **counts, **state}
    if request.path.endswith("/messages"):
        usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        content = [{"type": "text", "text": response.text}]
        return {
            "id": "scripted",
            "model": model,
            "content": content,
            "stop_reason": "end_turn",
            "usage": usage,
        }
    if "generateContent" in request.path:
        usage = {"promptTokenCount": input_tokens, "candidatesTokenCount": output_tokens}
        content = {"role": "model", "parts": [{"text": response.text}]}
        return {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}
    return {
        "id": "scripted",
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": response.finish_reason}],
        "usage": {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        },
    }
