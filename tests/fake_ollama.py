"""An Ollama server on loopback whose model is a Python function."""

import hashlib
import json
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def reply(content="", calls=(), **overrides):
    """The body of a finished chat reply. An override of None leaves its key out."""
    message = {"role": "assistant", "content": content}
    if calls:
        message["tool_calls"] = [{"function": {"name": n, "arguments": a}} for n, a in calls]
    body = {
        "model": "fake",
        "created_at": "2026-01-01T00:00:00Z",
        "message": message,
        "done": True,
        "done_reason": "stop",
        "total_duration": 7_000_000,
        "load_duration": 1_000_000,
        "prompt_eval_count": 100,
        "prompt_eval_duration": 2_000_000,
        "eval_count": 10,
        "eval_duration": 3_000_000,
    }
    return {key: value for key, value in (body | overrides).items() if value is not None}


def words(text):
    return re.findall(r"\s*\S+|\s+", text or "")


def in_pieces(whole):
    """Yield a reply's lines as Ollama streams them, a word at a time."""
    said = whole["message"]
    parts = [{name: word} for name in ("thinking", "content") for word in words(said.get(name))]
    parts += [{"tool_calls": [call]} for call in said.get("tool_calls", [])]
    empty = {"role": "assistant", "content": ""}
    for part in parts:
        yield {"model": "fake", "message": empty | part, "done": False}
    yield whole | {"message": empty}


CHECKUP = "This is a check-up."


def sound_setup(body):
    """Answer a check-up as a working server does. A token is a word."""
    prompt = json.dumps([body["messages"], body.get("tools")])
    counted = {"prompt_eval_count": len(prompt.split())}
    if len(prompt.split()) > body["options"]["num_ctx"]:
        return 400, "the input length exceeds the context length"
    if shape := body.get("format"):
        parts = shape.get("allOf", [shape])
        fields = {name: one["enum"][0] for p in parts for name, one in p["properties"].items()}
        answer = reply(json.dumps(fields), **counted)
    else:
        calls = [("city_code", {"city": "Oslo"})] if body.get("tools") else []
        answer = reply("" if calls else "Wet.", calls, **counted)
    if body.get("think"):
        answer["message"]["thinking"] = "Hmm."
    return answer


def tagged(name):
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


class FakeOllama:
    """`chat(body)` returns `reply(...)` or `(status, error text)`; it may wait on `closing`.

    It may also return an iterator, whose lines are sent as it yields them.
    """

    def __init__(self, chat=None, models=None, port=0):
        self.chat = chat or (lambda body: reply("ok"))
        models = {"fake": ["completion", "tools"]} if models is None else models
        self.models = {tagged(name): capabilities for name, capabilities in models.items()}
        self.version, self.digest = "0.24.0", None
        self.requests, self.warmups, self.unloads, self.pulls, self.creates = [], [], [], [], []
        self.checkup, self.checkups = sound_setup, []
        # The warm-ups of fixed prompts, the requests that measure throughput, and their replies.
        self.prefixes, self.counts, self.count = [], [], lambda body: (400, "it cannot count")
        # What /api/show gives as `model_info`.
        self.facts = {}
        self.blobs = {}
        # Model name to the context size that it was loaded with.
        self.running = {}
        # Fields that replace those of each /api/ps entry; None leaves one out.
        self.ps = {}
        # Model name to the lines that its pull streams. Any other model is not in the registry.
        self.registry = {}
        # The requests for embeddings. Only the model `embedder` gives any.
        self.embedded = []
        self.closing = threading.Event()
        self._http = _Server(("127.0.0.1", port), _Handler)
        self._http.fake, self._http.connections = self, set()
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self._http.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def answer(self, path, body):
        """A body, a list of streamed lines, or `(status, error text)`."""
        name = tagged(body.get("model", ""))
        match path:
            case "/api/version":
                return {"version": self.version}
            case "/api/tags":
                return {"models": [self._entry(model) for model in self.models]}
            case "/api/ps":
                return {"models": [self._process(model) for model in self.running]}
            case "/api/pull":
                return self._pull(name)
            case "/api/create":
                self.creates.append(body)
                self.models[name] = ["completion", *["tools"] * ("template" in body)]
                return [{"status": "converting model"}, {"status": "success"}]
            case "/api/embed" | "/api/embeddings":
                return self._embed(body)
            case "/api/show" | "/api/chat" | "/api/generate" if name not in self.models:
                return 404, f"model '{body.get('model')}' not found"
            case "/api/show":
                return {
                    "capabilities": self.models[name],
                    "details": self._entry(name)["details"],
                    "model_info": self.facts,
                }
            case "/api/chat" | "/api/generate":
                given = self._generate(name, body)
                is_reply = isinstance(given, dict) and "message" in given
                return in_pieces(given) if body.get("stream") and is_reply else given
        return 404, "page not found"

    def _generate(self, name, body):
        messages = body.get("messages") or []
        if not messages and body.get("keep_alive") == 0:
            self.unloads.append(body)
            self.running.pop(name, None)
            return {"model": body["model"], "done": True, "done_reason": "unload"}
        self.running[name] = (body.get("options") or {}).get("num_ctx", 4096)
        if not messages:
            return {"model": body["model"], "response": "", "done": True, "done_reason": "load"}
        last = str(messages[-1].get("content"))
        if messages[-1]["role"] == "user" and last.rpartition("\n\n")[2] == "Hi":
            is_bare = len(messages) == 1 and last == "Hi" and not body.get("tools")
            (self.warmups if is_bare else self.prefixes).append(body)
            return reply("Hello")
        if (messages[0].get("content") or "").startswith(CHECKUP):
            self.checkups.append(body)
            return self.checkup(body)
        if "Count upward" in str(messages[0].get("content")):
            self.counts.append(body)
            return self.count(body)
        self.requests.append(body)
        return self.chat(body)

    def _embed(self, body):
        if body["model"] != "embedder":
            return 404, f"model '{body['model']}' not found"
        self.embedded.append(body)
        if "prompt" in body:
            return {"embedding": [len(body["prompt"]), 0.5]}
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        return {"embeddings": [[len(text), 0.5] for text in texts], "prompt_eval_count": 7}

    def _pull(self, name):
        self.pulls.append(name)
        lines = self.registry.get(name, [{"error": "pull model manifest: file does not exist"}])
        if {"status": "success"} in lines:
            self.models[name] = ["completion", "tools"]
        return [{"status": "pulling manifest"}, *lines]

    def _entry(self, name):
        return {
            "name": name,
            "model": name,
            "size": 1000,
            "digest": self.digest or hashlib.sha256(name.encode()).hexdigest(),
            "details": {"family": "llama", "parameter_size": "1B", "quantization_level": "Q8_0"},
        }

    def _process(self, name):
        entry = self._entry(name) | {"size_vram": 0, "context_length": self.running[name]} | self.ps
        return {key: value for key, value in entry.items() if value is not None}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        # A client that gave up waiting is no fault of the server.
        with suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_HEAD(self):
        self._send(200 if self.path.rpartition("/")[2] in self.server.fake.blobs else 404, b"")

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.startswith("/api/blobs/"):
            self.server.fake.blobs[self.path.rpartition("/")[2]] = data
            return self._send(201, b"")
        self.server.fake.authorization = self.headers.get("Authorization")
        result = self.server.fake.answer(self.path, json.loads(data or "{}"))
        if isinstance(result, Iterator):
            return self._stream(result)
        status, result, *headers = result if isinstance(result, tuple) else (200, result)
        result = {"error": result} if status != 200 and isinstance(result, str) else result
        lines = result if isinstance(result, list) else [result]
        text = "".join(json.dumps(line) + "\n" for line in lines)
        return self._send(status, text.encode(), *headers)

    do_GET = do_POST

    def _stream(self, lines):
        is_openai = self.path.startswith("/v1")
        self.send_response(200)
        self.send_header(
            "Content-Type", "text/event-stream" if is_openai else "application/x-ndjson"
        )
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for line in lines:
            text = line if isinstance(line, str) else json.dumps(line, ensure_ascii=not is_openai)
            data = (f"data: {text}\n\n" if is_openai else f"{text}\n").encode(
                errors="backslashreplace"
            )
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def _send(self, status, data, *headers):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass
