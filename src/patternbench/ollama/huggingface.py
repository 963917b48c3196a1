"""Import `hf:ORG/NAME` into any Ollama server, from its safetensors on Hugging Face."""

import hashlib
import re
from importlib.resources import files
from pathlib import Path

from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

from patternbench.errors import IncompleteError, InputError
from patternbench.ollama.api import Json, RefusedError, Server

PREFIX = "hf:"
QUANTIZATION = "q8_0"
# Imports live under a name of their own, so that they replace none of the user's models.
_HOME = "patternbench/"
_NEEDED = re.compile(
    r"model(-[^/]+)?\.safetensors|tokenizer\.model|chat_template\.jinja"
    r"|(config|generation_config|tokenizer|tokenizer_config|special_tokens_map|added_tokens)\.json"
)


def repository(name: str) -> str:
    repo = name.removeprefix(PREFIX)
    if not re.fullmatch(r"\w[\w-]{0,79}/\w[\w.-]{0,79}", repo, re.ASCII):
        raise InputError(f"model {name!r}: write a Hugging Face model as hf:ORG/NAME")
    return repo


def recipe(repo: str) -> Json:
    """How the weights become a model. SmolLM2's own template has no place for tools."""
    if not re.fullmatch(r"HuggingFaceTB/SmolLM2-.*-Instruct", repo, re.IGNORECASE):
        return {"quantize": QUANTIZATION}
    return {
        "quantize": QUANTIZATION,
        "template": files(__package__).joinpath("smollm2.gotmpl").read_text(encoding="utf-8"),
        "parameters": {"stop": ["<|im_start|>", "<|im_end|>"]},
    }


def wire_name(name: str) -> str:
    """The import's name on the server. A new template makes a new name, and so a new import."""
    repo = repository(name)
    template = recipe(repo).get("template")
    suffix = "-" + hashlib.sha256(template.encode()).hexdigest()[:8] if template else ""
    return f"{_HOME}{repo}:{QUANTIZATION}{suffix}"


def given_name(wire: str) -> str:
    """The name that a user writes for a model on the server."""
    found = re.fullmatch(rf"{_HOME}(\w[\w-]*/\w[\w.-]*):{QUANTIZATION}.*", wire, re.ASCII)
    return PREFIX + found[1] if found else wire


def import_model(server: Server, name: str, console: Console) -> None:
    repo = repository(name)
    paths = download(repo, console)
    console.print(f"Importing {repo} into Ollama as {QUANTIZATION}; this happens once.")
    with console.status("copying the weights") as status:
        try:
            blobs = {path.name: server.upload(path) for path in paths}
            server.create(
                wire_name(name),
                recipe(repo) | {"files": blobs},
                lambda line: status.update(Text(str(line.get("status", "")))),
            )
        except RefusedError as error:
            kind = InputError if "unsupported" in error.reason else IncompleteError
            raise kind(f"cannot import {name}: {error}") from error
    if server.show(wire_name(name)).get("template") == "{{ .Prompt }}":
        console.print(f"Warning: Ollama shows no chat template for {repo}; it may answer badly.")


def download(repo: str, console: Console) -> list[Path]:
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
        plan = [hub.hf_hub_download(repo, name, revision=info.sha, dry_run=True) for name in names]
        if size := sum(file.file_size or 0 for file in plan if file.will_download):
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
