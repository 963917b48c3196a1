"""Choose models, and get them onto the server."""

import re

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from patternbench.errors import IncompleteError, InputError
from patternbench.hosts import bypasses_proxy
from patternbench.ollama import hardware, huggingface
from patternbench.ollama.api import Json, RefusedError, Server
from patternbench.ollama.install import cache_lock, model_store
from patternbench.ollama.server import find_server

STARTER = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct"
GPU_MODELS = ["qwen3.5:2b", "llama3.2:3b"]


def default_models(server: Server | None) -> list[str]:
    """The models for a run that names none. None stands for a private server yet to start."""
    local = server is None or bypasses_proxy(server.url)
    # Ollama does not report its hardware, but a loaded model gives a GPU away.
    on_gpu = (local and hardware.gpus()) or (server is not None and server.uses_gpu())
    return list(GPU_MODELS) if on_gpu else [STARTER]


def available_models(host: str | None) -> list[str]:
    """The models that a run would find in place. Starts and installs nothing."""
    return models_on(find_server(host))


def models_on(server: Server | None) -> list[str]:
    """The models of a server, or of the private store, under the names that users write."""
    names = server.installed() if server else _stored()
    return sorted(set(map(huggingface.given_name, names)))


def _stored() -> list[str]:
    names = []
    for manifest in model_store().glob("manifests/*/*/*/[!.]*"):
        *path, tag = manifest.parts[-4:]
        name = "/".join(path).removeprefix("registry.ollama.ai/").removeprefix("library/")
        names.append(f"{name}:{tag}")
    return names


def ensure_model(server: Server, name: str, console: Console) -> str:
    """Pull or import a model if the server lacks it, and return its name on the wire."""
    if name.startswith(huggingface.PREFIX):
        wire = huggingface.wire_name(name)
        if not server.has(wire):
            with cache_lock("import"):
                if not server.has(wire):
                    huggingface.import_model(server, name, console)
        return wire
    if not re.fullmatch(r"\w[\w.:/-]*", name, re.ASCII):
        raise InputError(f"model {name!r}: not a model name, such as llama3.2:3b or hf:ORG/NAME")
    if not server.has(name):
        _pull(server, name, console)
    return name


def _pull(server: Server, name: str, console: Console) -> None:
    console.print(f"Pulling {name}, which the server does not have.", markup=False)
    columns = TextColumn(name, markup=False), BarColumn(), DownloadColumn(), TimeRemainingColumn()
    sizes: dict[str, int] = {}
    done: dict[str, int] = {}
    with Progress(*columns, console=console) as progress:
        bar = progress.add_task(name, total=None)

        def show(line: Json) -> None:
            if line.get("total"):
                if not sizes:
                    console.print(f"Downloading {decimal(line['total'])} of weights.")
                layer = line.get("digest", "")
                sizes[layer], done[layer] = line["total"], line.get("completed", 0)
                progress.update(bar, total=sum(sizes.values()), completed=sum(done.values()))

        try:
            server.pull(name, show)
        except RefusedError as error:
            if re.search("file does not exist|invalid model name", error.reason):
                raise InputError(
                    f"model {name!r} is neither on the server nor in its registry. Check the name "
                    "at https://ollama.com/library; a Hugging Face model is hf:ORG/NAME"
                ) from error
            raise IncompleteError(
                f"cannot pull {name}: {error}. Check the server's network and free disk space; "
                "the same command continues the download."
            ) from error
