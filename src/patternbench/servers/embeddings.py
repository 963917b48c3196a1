"""Read a server's answer to a request for embeddings, in Ollama's form or OpenAI's."""

import re
import struct
from base64 import b64encode

import httpx

from patternbench.records.episode import Embeddings
from patternbench.servers.chat import error_reply

# As servers say that a model, or the server as it was started, is only for chat.
NO_EMBEDDINGS = re.compile(r"not support embedding", re.IGNORECASE)


def read_embeddings(response: httpx.Response) -> Embeddings:
    body = response.json()
    if "data" in body:
        entries = sorted(body["data"], key=lambda entry: entry.get("index", 0))
        vectors = [entry["embedding"] for entry in entries]
    else:
        vectors = body["embeddings"] if "embeddings" in body else [body["embedding"]]
    tokens = body.get("prompt_eval_count") or (body.get("usage") or {}).get("prompt_tokens")
    return Embeddings(
        vectors=[b64encode(struct.pack(f"<{len(one)}f", *one)).decode() for one in vectors],
        tokens=tokens or None,
        load_s=(body.get("load_duration") or 0) / 1e9,
    )


def no_embeddings(text: str, response: httpx.Response) -> Embeddings:
    if response.status_code in (404, 501) or NO_EMBEDDINGS.search(text):
        return Embeddings(error="no_model", content=text)
    named = error_reply(text, response.status_code, response.headers)
    return Embeddings(error=named.error, content=text, retry_after_s=named.retry_after_s)
