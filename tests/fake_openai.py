"""A server on loopback with only OpenAI's two routes. Its model is a function, as FakeOllama's."""

import json

from fake_ollama import FakeOllama, words


class FakeOpenAI(FakeOllama):
    """`chat` may also return a whole completion. `bodies` has each request as it was sent."""

    def __init__(self, chat=None, models=("fake",), token=None):
        super().__init__(chat, {name: [] for name in models})
        self.url += "/v1"
        self.listed = [{"id": name, "object": "model"} for name in models]
        self.token, self.bodies, self.refused_fields = token, [], set()
        # A maker's own paths, each with a function of the body.
        self.routes = {}

    def answer(self, path, body):
        if self.token and self.authorization != f"Bearer {self.token}":
            return 401, {"error": {"message": f"bad key: {self.authorization}"}}
        if path == "/v1/models":
            return {"object": "list", "data": self.listed}
        if path == "/v1/embeddings":
            if isinstance(given := self._embed(body), tuple):
                return given
            data = [{"index": n, "embedding": one} for n, one in enumerate(given["embeddings"])]
            return {"data": data[::-1], "usage": {"prompt_tokens": 7}}
        if path in self.routes:
            return self.routes[path](body)
        if path != "/v1/chat/completions":
            return 404, "not found"
        if refused := self.refused_fields & body.keys():
            return 422, {"detail": f"extra fields are not permitted: {refused}"}
        self.bodies.append(body)
        given = self._complete(body)
        return in_chunks(given) if body.get("stream") and isinstance(given, dict) else given

    def _complete(self, body):
        shape = body.get("response_format", {}).get("json_schema", {}).get("schema")
        think = body.get("chat_template_kwargs", {}).get("enable_thinking")
        given = self._generate(
            body["model"], body | {"format": shape, "think": think, "options": {"num_ctx": 4096}}
        )
        if not isinstance(given, dict) or "choices" in given:
            return given
        said = given["message"]
        calls = [call["function"] for call in said.get("tool_calls", [])]
        return completion(
            said["content"] or None,
            [(call["name"], json.dumps(call["arguments"])) for call in calls],
            "tool_calls" if calls else given["done_reason"],
            {"prompt_tokens": given["prompt_eval_count"], "completion_tokens": 10},
            reasoning_content=said.get("thinking"),
        )


class FakeRouter(FakeOpenAI):
    """llama-server in router mode. It describes a model only once a request has loaded it."""

    def __init__(self, chat=None, models=("fake",)):
        super().__init__(chat, models)
        self.loaded, self.meta = None, {"n_ctx": 4096, "size": 1000}

    def answer(self, path, body):
        match path:
            case "/props":
                settings = {"params": None, "n_ctx": 0}
                return {
                    "role": "router",
                    "build_info": "b1",
                    "default_generation_settings": settings,
                }
            case "/models/unload":
                self.unloads.append(body["model"])
                self.loaded = None
                return {"success": True}
            case "/v1/models":
                return {"data": [entry | self._status(entry["id"]) for entry in self.listed]}
        self.loaded = body["model"]
        return super().answer(path, body)

    def _status(self, name):
        if name == self.loaded:
            return {"owned_by": "llamacpp", "status": {"value": "loaded"}, "meta": self.meta}
        return {"owned_by": "llamacpp", "status": {"value": "unloaded"}}


def in_chunks(whole):
    """Yield a completion's events as a server streams them, a word at a time."""
    for index, choice in enumerate(whole["choices"]):
        said = choice["message"]
        deltas = [
            {n: word} for n in ("reasoning_content", "content") for word in words(said.get(n))
        ]
        for place, call in enumerate(said.get("tool_calls") or []):
            name, text = call["function"]["name"], call["function"]["arguments"]
            parts = [{"name": name}, *({"arguments": word} for word in words(text))]
            deltas += [{"tool_calls": [{"index": place, "function": part}]} for part in parts]
        for delta in deltas:
            yield {"choices": [{"index": index, "delta": {"role": "assistant"} | delta}]}
        end = {name: choice.get(name) for name in ("finish_reason", "logprobs")}
        yield {"choices": [{"index": index, "delta": {}} | end]}
    yield whole | {"choices": []}
    yield "[DONE]"


def completion(content, calls=(), finish="stop", usage=None, **fields):
    calls = [{"id": "x", "function": {"name": name, "arguments": text}} for name, text in calls]
    message = {"role": "assistant", "content": content, "tool_calls": calls or None} | fields
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}
