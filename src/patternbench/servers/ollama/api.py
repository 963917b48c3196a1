"""Ollama's HTTP API, apart from chat."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from patternbench.base.hosts import bypasses_proxy, display_host, tls_context
from patternbench.errors import IncompleteError, InputError
from patternbench.records.manifest import ModelInfo, ServerInfo

Json = dict[str, Any]

QUICK = httpx.Timeout(30, connect=5)
# Converting or verifying a large model sends nothing for minutes.
SLOW = httpx.Timeout(1800, connect=5)


class RefusedError(IncompleteError):
    """Ollama understood a request and reported an error."""

    def __init__(self, url: str, reason: str) -> None:
        super().__init__(f"Ollama at {display_host(url)} reported: {reason!r}")
        self.reason = reason


def full_name(name: str) -> str:
    """Return one spelling for all the names that Ollama takes to be the same model."""
    name = name.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


class Footprint(NamedTuple):
    """What decides how a model can be run, and how much memory it takes."""

    architecture: str
    has_experts: bool
    weight_bytes: int
    # For each token of one slot's context. None if the model does not say.
    cache_bytes: int | None


class OllamaApi:
    """`tuning` is set only for a private server, which patternbench started."""

    def __init__(self, url: str, tuning: dict[str, str] | None = None) -> None:
        self.url = url
        self.tuning = tuning

    def info(self) -> ServerInfo:
        version = self._call("GET", "version").get("version")
        if not isinstance(version, str):
            raise self._not_ollama("no version")
        return ServerInfo(version=version, tuning=self.tuning)

    @cached_property
    def version(self) -> tuple[int, ...]:
        return self.info().version_numbers

    def responds(self) -> bool:
        try:
            self.info()
        except IncompleteError:
            return False
        return True

    def installed(self) -> list[str]:
        return sorted(entry["name"] for entry in self._models("tags"))

    def has(self, name: str) -> bool:
        return self._entry("tags", name) is not None

    def digest(self, name: str) -> str | None:
        return (self._entry("tags", name) or {}).get("digest")

    def describe(self, name: str) -> ModelInfo:
        entry = self._entry("tags", name)
        if entry is None:
            raise InputError(f"Ollama at {display_host(self.url)} has no model {name!r}")
        shown = self.show(entry["name"])
        details = shown.get("details") or entry.get("details") or {}
        return ModelInfo(
            digest=entry["digest"],
            family=details.get("family") or None,
            quantization=details.get("quantization_level") or None,
            parameters=details.get("parameter_size") or None,
            capabilities=shown.get("capabilities") or [],
        )

    def footprint(self, name: str) -> Footprint:
        facts = self.show(name).get("model_info") or {}
        architecture = facts.get("general.architecture", "")

        def size(key: str) -> int:
            value = facts.get(f"{architecture}.{key}") or 0
            return int(max(value) if isinstance(value, list) else value)

        heads = size("attention.head_count")
        width = size("attention.key_length") or (heads and size("embedding_length") // heads)
        # Keys and values, of two bytes each.
        cache = 4 * size("block_count") * (size("attention.head_count_kv") or heads) * width
        weights = (self._entry("tags", name) or {}).get("size", 0)
        return Footprint(architecture, size("expert_count") > 0, weights, cache or None)

    def show(self, name: str) -> Json:
        return self._call("POST", "show", {"model": name})

    def loaded(self, name: str) -> ModelInfo:
        """Describe the model, with what is only known while the model is in memory."""
        info = self.describe(name)
        # Two names for the same weights share one runner, listed under the first.
        entry = self._entry("ps", name) or next(
            (entry for entry in self._models("ps") if entry.get("digest") == info.digest), {}
        )
        info.context_size = entry.get("context_length") or None
        if entry.get("size") and entry.get("size_vram") is not None:
            info.gpu_share = min(1.0, entry["size_vram"] / entry["size"])
        return info

    def uses_gpu(self) -> bool:
        return any(entry.get("size_vram") for entry in self._models("ps"))

    def unload(self, name: str) -> None:
        self._call("POST", "generate", {"model": name, "keep_alive": 0, "stream": False})

    def pull(self, name: str, on_progress: Callable[[Json], None]) -> None:
        self._follow("pull", {"model": name}, on_progress)

    def create(self, name: str, recipe: Json, on_progress: Callable[[Json], None]) -> None:
        self._follow("create", {"model": name, **recipe}, on_progress)

    def upload(self, path: Path) -> str:
        """Put a file on the server, unless it is there, and return its digest."""
        with path.open("rb") as file, self._transport_errors():
            digest = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
            if self._client.head(f"blobs/{digest}").status_code != 200:
                file.seek(0)
                response = self._client.post(
                    f"blobs/{digest}",
                    content=iter(lambda: file.read(1 << 20), b""),
                    headers={"Content-Length": str(path.stat().st_size)},
                    timeout=SLOW,
                )
                self._check(response)
        return digest

    @cached_property
    def _client(self) -> httpx.Client:
        return httpx.Client(
            base_url=f"{self.url}/api/",
            timeout=QUICK,
            verify=tls_context(),
            trust_env=not bypasses_proxy(self.url),
            # These calls are rare, so nothing stays open or goes stale between them.
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    def _models(self, path: str) -> list[Json]:
        return self._call("GET", path).get("models") or []

    def _entry(self, path: str, name: str) -> Json | None:
        return next(
            (entry for entry in self._models(path) if full_name(entry["name"]) == full_name(name)),
            None,
        )

    def _call(self, method: str, path: str, body: Json | None = None) -> Json:
        with self._transport_errors():
            response = self._client.request(method, path, json=body)
            self._check(response)
            return self._parse(response.text)

    def _follow(self, path: str, body: Json, on_progress: Callable[[Json], None]) -> None:
        """Stream a request until its `success` line, since errors arrive after HTTP 200."""
        with (
            self._transport_errors(),
            self._client.stream("POST", path, json=body, timeout=SLOW) as response,
        ):
            self._check(response)
            for line in map(self._parse, filter(None, response.iter_lines())):
                if line.get("status") == "success":
                    return
                on_progress(line)
        raise RefusedError(self.url, f"the {path} ended before it was complete")

    def _check(self, response: httpx.Response) -> None:
        if not response.is_success:
            if response.read().startswith(b'{"error"'):
                self._parse(response.text)
            raise self._not_ollama(f"HTTP {response.status_code}")

    def _parse(self, text: str) -> Json:
        try:
            body = json.loads(text)
        except ValueError:
            body = None
        if not isinstance(body, dict):
            raise self._not_ollama("something other than a JSON object")
        if "error" in body:
            raise RefusedError(self.url, str(body["error"]))
        return body

    def _not_ollama(self, reply: str) -> IncompleteError:
        return IncompleteError(
            f"{display_host(self.url)} answered with {reply}, which Ollama would not. "
            "Check the address, any login and any proxy. Ollama's takes no /api, and an "
            "OpenAI-compatible one ends in /v1."
        )

    @contextmanager
    def _transport_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise IncompleteError(
                f"cannot reach Ollama at {display_host(self.url)}: "
                f"{str(error) or type(error).__name__}. Start it with `ollama serve`, or check "
                "--host and OLLAMA_HOST (Ollama's usual port is 11434)."
            ) from error
