"""Get models onto an Ollama server: pull them, or import `hf:ORG/NAME` from Hugging Face."""

import hashlib
import json
import re
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from patternbench.base.hosts import bypasses_proxy
from patternbench.errors import IncompleteError, InputError, read_text
from patternbench.servers import hardware
from patternbench.servers.cache import cache, cache_lock
from patternbench.servers.ollama.api import Json, OllamaApi, RefusedError
from patternbench.servers.ollama.launch import model_store

STARTER = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct"
GPU_MODELS = ["qwen3.5:2b", "llama3.2:3b"]
PREFIX = "hf:"
QUANTIZATION = "q8_0"
# From this version, Ollama does not convert safetensors.
NO_CONVERSION = (0, 34, 1)
GGUF_ADVICE = "Name a GGUF copy of it, as hf.co/ORG/NAME"
# By repository, a template for a model whose own has no place for tools, or for earlier calls.
TEMPLATES = {
    r"HuggingFaceTB/SmolLM2-.*-Instruct": "smollm2.gotmpl",
    r"HuggingFaceTB/SmolLM3-3B": "smollm3.gotmpl",
}
# Imports live under a name of their own, so that they replace none of the user's models.
_HOME = "patternbench/"
_NEEDED = re.compile(
    r"model(-[^/]+)?\.safetensors|tokenizer\.model|chat_template\.jinja"
    r"|(config|generation_config|tokenizer|tokenizer_config|special_tokens_map|added_tokens)\.json"
)


def default_models(server: OllamaApi | None) -> list[str]:
    """Return the models for a run that names none. None means a private server yet to start."""
    local = server is None or bypasses_proxy(server.url)
    # Ollama does not report its hardware, but a loaded model shows whether there is a GPU.
    on_gpu = (local and hardware.gpus()) or (server is not None and server.uses_gpu())
    return list(GPU_MODELS) if on_gpu else [STARTER]


def models_on(server: OllamaApi | None) -> list[str]:
    """Return the models of a server, or of the private store, under the names that users write."""
    names = server.installed() if server else _stored()
    return sorted(set(map(given_name, names)))


def _stored() -> list[str]:
    names = []
    for manifest in model_store().glob("manifests/*/*/*/[!.]*"):
        *path, tag = manifest.parts[-4:]
        name = "/".join(path).removeprefix("registry.ollama.ai/").removeprefix("library/")
        names.append(f"{name}:{tag}")
    return names


def ensure_model(server: OllamaApi, name: str, console: Console) -> str:
    """Pull or import a model if the server lacks it, and return its name on the server."""
    if name.startswith(PREFIX):
        server_name = wire_name(name)
        if not server.has(server_name):
            with cache_lock("import"):
                if not server.has(server_name):
                    import_model(server, name, console)
        return server_name
    if not re.fullmatch(r"\w[\w.:/-]*", name, re.ASCII):
        raise InputError(f"model {name!r}: not a model name, such as llama3.2:3b or hf:ORG/NAME")
    if not server.has(name):
        _pull(server, name, console)
    return name


def _pull(server: OllamaApi, name: str, console: Console) -> None:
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


def repository(name: str) -> str:
    repo = name.removeprefix(PREFIX)
    if not re.fullmatch(r"\w[\w-]{0,79}/\w[\w.-]{0,79}", repo, re.ASCII):
        raise InputError(f"model {name!r}: write a Hugging Face model as hf:ORG/NAME")
    return repo


def recipe(repo: str) -> Json:
    """Return what the request to create the model adds to its weights."""
    for pattern, file in TEMPLATES.items():
        if re.fullmatch(pattern, repo, re.IGNORECASE):
            return {
                "template": files(__package__).joinpath(file).read_text(encoding="utf-8"),
                "parameters": {"stop": ["<|im_start|>", "<|im_end|>"]},
            }
    return {}


def wire_name(name: str) -> str:
    """Return the import's name on the server. A new template gives a new name and import."""
    repo = repository(name)
    template = recipe(repo).get("template")
    suffix = "-" + hashlib.sha256(template.encode()).hexdigest()[:8] if template else ""
    return f"{_HOME}{repo}:{QUANTIZATION}{suffix}"


def given_name(server_name: str) -> str:
    """Return the name that a user writes for a model on the server."""
    found = re.fullmatch(rf"{_HOME}(\w[\w-]*/\w[\w.-]*):{QUANTIZATION}.*", server_name, re.ASCII)
    return PREFIX + found[1] if found else server_name


def import_model(server: OllamaApi, name: str, console: Console) -> None:
    """Have the server convert the weights if it can, and otherwise send it a GGUF file."""
    from patternbench.servers.ollama.convert import check_convertible, write_gguf

    repo = repository(name)
    # The small file first, so that a model which cannot be imported is not downloaded.
    [config_file] = download(repo, console, only="config.json")
    try:
        config = json.loads(read_text(config_file))
        converts = server.version < NO_CONVERSION and config.get("model_type") != "smollm3"
        if not converts:
            check_convertible(config)
    except (InputError, ValueError) as error:
        raise InputError(f"cannot import {name}: {error}. {GGUF_ADVICE}") from error
    paths = download(repo, console)
    console.print(f"Importing {repo} into Ollama as {QUANTIZATION}; this happens once.")
    try:
        if not (converts and _converted_by(server, name, paths, console)):
            with cache_lock("convert"), TemporaryDirectory(dir=cache()) as scratch:
                with console.status("converting the weights"):
                    write_gguf(config_file.parent, out := Path(scratch, "model.gguf"))
                _create(server, name, [out], {}, console)
    except InputError as error:
        raise InputError(f"cannot import {name}: {error}. {GGUF_ADVICE}") from error
    except (RefusedError, OSError) as error:
        raise IncompleteError(f"cannot import {name}: {error}") from error
    if server.show(wire_name(name)).get("template") == "{{ .Prompt }}":
        console.print(f"Warning: Ollama shows no chat template for {repo}; it may answer badly.")


def _converted_by(server: OllamaApi, name: str, paths: list[Path], console: Console) -> bool:
    try:
        _create(server, name, paths, {"quantize": QUANTIZATION}, console)
    except RefusedError as error:
        if not re.search("unsupported|not supported|quantiz", error.reason):
            raise
        console.print(f"{error}. Converting the weights here.", markup=False)
        return False
    return True


def _create(
    server: OllamaApi, name: str, paths: list[Path], fields: Json, console: Console
) -> None:
    with console.status("copying the weights") as status:
        blobs = {path.name: server.upload(path) for path in paths}
        server.create(
            wire_name(name),
            recipe(repository(name)) | fields | {"files": blobs},
            lambda line: status.update(Text(str(line.get("status", "")))),
        )


def download(repo: str, console: Console, only: str | None = None) -> list[Path]:
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        info = hub.model_info(repo)
        names = [f.rfilename for f in info.siblings or [] if _NEEDED.fullmatch(f.rfilename)]
        if not any(name.endswith(".safetensors") for name in names):
            raise InputError(
                f"model hf:{repo}: it has no safetensors weights. "
                f"For GGUF files, name it hf.co/{repo}"
            )
        names = [only] if only else names
        plan = [hub.hf_hub_download(repo, name, revision=info.sha, dry_run=True) for name in names]
        size = sum(file.file_size or 0 for file in plan if file.will_download)
        if size and not only:
            console.print(f"Downloading {repo} ({decimal(size)}) from Hugging Face.")
        return [Path(hub.hf_hub_download(repo, name, revision=info.sha)) for name in names]
    except InputError:
        raise
    except errors.GatedRepoError as error:
        raise InputError(
            f"model hf:{repo} is gated: accept its terms on Hugging Face, and set HF_TOKEN"
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise InputError(
            f"model hf:{repo} is not on Hugging Face. Check the name; if private, set HF_TOKEN"
        ) from error
    except Exception as error:  # the hub's HTTP and Xet clients share no base class
        raise IncompleteError(
            f"cannot download hf:{repo}: {' '.join(str(error).split())}\n"
            "Check the network and free disk space; HF_ENDPOINT names a mirror."
        ) from error
