"""What differs between the conditions of two runs."""

from patternbench.records.manifest import Conditions


def conditions(manifest: Conditions) -> dict[str, object]:
    """Each thing that results depend on, under the name that a message would give it."""
    found: dict[str, object] = {
        "seed": manifest.seed,
        **manifest.options.model_dump(),
        **{f"budget {name}": value for name, value in manifest.budget.model_dump().items()},
        "patternbench version": manifest.libraries.get("patternbench"),
        "hardware": ", ".join([manifest.hardware.cpu, *manifest.hardware.gpus]),
    }
    if manifest.server.version:  # A run of agents that are elsewhere has no server.
        found["Ollama version"] = manifest.server.version
        found["Ollama tuning"] = manifest.server.tuning
    for name, model in manifest.models.items():
        found[f"digest of model {name}"] = model.digest
        if model.context_size:
            found[f"context size of model {name}"] = model.context_size
    for name, files in manifest.patterns.items():
        found[f"pattern {name}"] = files
    for name, suite in manifest.suites.items():
        found[f"suite {name}"] = suite.parts
        found |= {
            f"task {task} of suite {name}": {"its text": h} for task, h in suite.tasks.items()
        }
    return found


def changes(old: Conditions, new: Conditions, libraries: bool = False) -> list[str]:
    """A phrase for each condition that both runs have, and that differs."""
    before, after = conditions(old), conditions(new)
    if libraries:
        before |= {f"{name} version": version for name, version in old.libraries.items()}
        after |= {f"{name} version": version for name, version in new.libraries.items()}
    phrases = []
    for name, value in after.items():
        was = before.get(name, value)
        if was == value:
            continue
        if isinstance(was, dict) and isinstance(value, dict):
            parts = [part for part in was | value if was.get(part) != value.get(part)]
            phrases.append(f"{name}: {', '.join(parts)} changed")
        else:
            phrases.append(f"{name} was {was} and is now {value}")
    return phrases
