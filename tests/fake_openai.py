"""A server on loopback with only OpenAI's two routes. Its model is a function, as FakeOllama's."""

import json

from fake_ollama import FakeOllama


class FakeOpenAI(FakeOllama):
    """`chat` may also return a whole completion. `bodies` has each request as it was sent."""

    def __init__(self, chat=None, models=("fake",), token=None):
        super().__init__(chat, {name: [] for name in models})
        self.url += "/v1"
        self.listed = [{"id": name, "object": "model"} for name in models]
        self.token, self.bodies, self.refused_fields = token, [], set()

    def answer(self, path, body):
        if self.token and self.authorization != f"Bearer {self.token}":
            return 401, {"error": {"message": f"bad key: {self.authorization}"}}
        if path == "/v1/models":
            return {"object": "list", "data": self.listed}
        if path != "/v1/chat/completions":
            return 404, "not found"
        if refused := self.refused_fields & body.keys():
            return 422, {"detail": f"extra fields are not permitted: {refused}"}
        self.bodies.append(body)
        shape = body.get("response_format", {}).get("json_schema", {}).get("schema")
        think = body.get("chat_template_kwargs", {}).get("enable_thinking")
        given = self._generate(
            body["model"], body | {"format": shape, "think": think, "options": {"num_ctx": 4096}}
        )
        if isinstance(given, tuple) or "choices" in given:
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


def completion(content, calls=(), finish="stop", usage=None, **fields):
    calls = [{"id": "x", "function": {"name": name, "arguments": text}} for name, text in calls]
    message = {"role": "assistant", "content": content, "tool_calls": calls or None} | fields
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}
