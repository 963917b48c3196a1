"""Tell arms apart across runs, and give each the shortest label that does so."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from patternbench.base.source import fingerprint
from patternbench.records.episode import EXTERNAL, Arm
from patternbench.records.manifest import Manifest


class PinnedArm(NamedTuple):
    """An arm with its settings. Episodes pool only when these are equal."""

    arm: Arm
    settings: tuple[tuple[str, str], ...]
    upper_bound: bool
    # The models that it called in place of the run's.
    own_models: str = ""


def reworked_suites(manifests: Iterable[Manifest]) -> set[str]:
    """Return the suites whose instructions, examples, tools or data differ between the runs."""
    versions = {(n, fingerprint(s.parts)) for m in manifests for n, s in m.suites.items()}
    return {name for name, count in Counter(name for name, _ in versions).items() if count > 1}


def edited_files(manifests: Iterable[Manifest]) -> set[tuple[str, str]]:
    """Return the owner and the name of each file that the runs read with different contents."""
    versions = {
        (o, *file) for m in manifests for o, files in m.files.items() for file in files.items()
    }
    return {file for file, count in Counter((o, n) for o, n, _ in versions).items() if count > 1}


def pin(
    arm: Arm,
    manifest: Manifest,
    reworked: set[str],
    edited: Iterable[tuple[str, str]] = (),
    judges: int = 1,
) -> PinnedArm:
    model = manifest.models.get(arm.model)
    settings = {
        **manifest.options.model_dump(),
        **{f"budget.{name}": value for name, value in manifest.budget.model_dump().items()},
        "revision": manifest.revision,
        "reuse_worker": manifest.reuse_worker,
        "answer_format": fingerprint(manifest.answer_format)[:8],
        "digest": model.digest.removeprefix("sha256:") if model else "unknown",
        "code": fingerprint(sorted(manifest.patterns.get(arm.pattern, {}).values())),
        "configurable": (manifest.configurable or "none")[:8],
    }
    for name in sorted(reworked & manifest.suites.keys()):
        settings[f"suite {name}"] = fingerprint(manifest.suites[name].parts)[:8]
    if manifest.judge and judges > 1:
        settings["judge"] = f"{manifest.judge.model} {fingerprint(manifest.judge.model_dump())[:4]}"
    for owner, name in sorted(edited):
        digest = manifest.files.get(owner, {}).get(name)
        if digest and (owner == f"pattern {arm.pattern}" or owner.startswith("suite ")):
            settings[f"file {name}"] = digest[:8]
    if model:
        server = "Ollama" if manifest.server.kind == "ollama" else "server"
        settings[server] = manifest.server.version
        # These change some answers. The other tuning changes only speed.
        tuning = manifest.server.tuning or {}
        settings["engine"] = "new" if tuning.get("OLLAMA_NEW_ENGINE") == "1" else "default"
        settings["flash attention"] = tuning.get("OLLAMA_FLASH_ATTENTION", "default")
        settings["KV cache"] = tuning.get("OLLAMA_KV_CACHE_TYPE", "default")
    if arm.protocol == "native" and arm.model in manifest.thoughts_shown:
        settings["thoughts"] = "shown" if manifest.thoughts_shown[arm.model] else "hidden"
    for role, name in manifest.roles.get(arm.pattern, {}).items():
        settings[f"{role}'s digest"] = manifest.models[name].digest.removeprefix("sha256:")[:8]
    pairs = tuple((name, str(value)) for name, value in settings.items())
    return PinnedArm(arm, pairs, arm.pattern in manifest.upper_bounds)


def describe(arms: Sequence[PinnedArm]) -> dict[PinnedArm, dict[str, str]]:
    """Return each arm's label (`arm`), names and `variant`.

    They are sorted by model, and then by where their pattern first comes in `arms`.
    """
    patterns = [pinned.arm.pattern for pinned in arms]
    ordered = sorted(set(arms), key=lambda p: (p.arm.model, patterns.index(p.arm.pattern), p))
    varied = [name for name in ("model", "protocol") if _varies(ordered, name)]
    variants = _variants(ordered)
    described = {}
    for pinned in ordered:
        names, variant = pinned.arm._asdict(), variants[pinned]
        shown = ["pattern"] if names["model"] == EXTERNAL else ["pattern", *varied]
        label = " · ".join(names[name] for name in shown)
        if variant:
            label += f" ({variant})"
        if pinned.own_models:
            label += f" (on its own model, {pinned.own_models})"
        if pinned.upper_bound:
            label += " (upper bound)"
        described[pinned] = {"arm": label, **names, "variant": variant}
    # Shortened hashes, or a user's own names, could still collide.
    taken: Counter[str] = Counter()
    for row in described.values():
        taken[row["arm"]] += 1
        if taken[row["arm"]] > 1:
            row["arm"] += f" #{taken[row['arm']]}"
    return described


def short_models(models: Iterable[str]) -> dict[str, str]:
    """Return each model's name without its owner and its usual ending, if that is still unique."""
    short = {
        model: re.sub(r"(?i)^.*/|(?<=.)(?:-instruct|-it|-chat|-gguf|:latest)+(?=$|:)", "", model)
        for model in models
    }
    counts = Counter(short.values())
    return {model: name if name and counts[name] == 1 else model for model, name in short.items()}


def shared_names(arms: pd.DataFrame) -> str:
    """Return the model and protocol that the labels leave out, because every arm has them."""
    arms = arms[arms["model"] != EXTERNAL]
    shared = [name for name in ("model", "protocol") if arms[name].nunique() == 1]
    return ", ".join(f"{name} {arms[name].iloc[0]}" for name in shared)


def _varies(arms: list[PinnedArm], name: str) -> bool:
    return len({getattr(pinned.arm, name) for pinned in arms if pinned.arm.model != EXTERNAL}) > 1


def _variants(arms: list[PinnedArm]) -> dict[PinnedArm, str]:
    """Return the settings that differ where a fair comparison would hold them equal."""

    def scope(arm: Arm, name: str) -> tuple[str, str]:
        own = name == "code" or name.endswith("'s digest")
        # A model's architecture decides which engine can run it.
        return name, arm.pattern if own else arm.model if name in ("digest", "engine") else ""

    seen = defaultdict(set)
    for arm, settings, *_ in arms:
        for name, value in settings:
            seen[scope(arm, name)].add(value)
    return {
        pinned: ", ".join(
            f"{name} {value[:8] if name in ('digest', 'code') else value}"
            for name, value in pinned.settings
            if len(seen[scope(pinned.arm, name)]) > 1
        )
        for pinned in arms
    }
