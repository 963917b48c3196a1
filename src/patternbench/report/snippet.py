"""The lines of Python that use the recommended arm, with the settings that it was measured on."""

import json
from collections.abc import Iterator

from patternbench.analysis import Findings
from patternbench.analysis.summary import ArmSummary
from patternbench.base.source import builtin, fingerprint, read_code
from patternbench.records.answers import DEFAULT_FORMAT
from patternbench.records.episode import EXTERNAL
from patternbench.records.manifest import THINK_LEVEL, Manifest
from patternbench.report.text import plain


def snippet(findings: Findings) -> list[str]:
    """Return a call to `patternbench.agent`, or no lines if no arm is worth using that way."""
    ship, runs = findings.recommendation.ship, findings.runs
    if ship is None or (best := ship.arm).model == EXTERNAL:
        return []
    if any(setup.own_prompt for setup in findings.breakdown.own_setups.get(best.label, [])):
        return []  # It is the user's own agent already.
    run = runs.episodes.loc[runs.episodes["arm"] == best.label, "run"].iloc[0]
    manifest = runs.manifests[[str(path) for path in runs.paths].index(run)]
    lines = [
        "import patternbench",
        "",
        "# Settings that are not given here come from ./bench.toml, if there is one.",
        "agent = patternbench.agent(",
        *(f"    {argument}" for argument in _arguments(best, manifest)),
        ")",
        'print(agent.invoke("Your question"))',
    ]
    return [plain(line) for line in lines]


def _arguments(arm: ArmSummary, manifest: Manifest) -> Iterator[str]:
    name, files = arm.pattern, manifest.patterns.get(arm.pattern, {})
    options = manifest.options.model_dump(exclude_defaults=True)
    if THINK_LEVEL in files:
        name, options["think"] = name.rpartition("-think-")[0], json.loads(files[THINK_LEVEL])
    yield _pattern(name, files)
    yield f"model={_quoted(arm.model)},"
    yield f"protocol={_quoted(arm.protocol)},"
    # A run stores no paths.
    yield 'tools=my_tools,  # your functions, or ["SUITE"] for its tools and instructions'
    changed = {
        "seed": manifest.seed,
        "options": options,
        "budget": manifest.budget.model_dump(exclude_defaults=True),
    }
    entries = [f"{name!r}: {value!r}".replace("'", '"') for name, value in changed.items() if value]
    if manifest.answer_format != DEFAULT_FORMAT:
        entries.append(f'"answer_format": {json.dumps(manifest.answer_format, ensure_ascii=False)}')
    if entries:
        yield f"config={{{', '.join(entries)}}},"


def _pattern(name: str, files: dict[str, str]) -> str:
    if "its settings" in files:
        return f"{_quoted(name)},  # a variant, from bench.toml"
    file = f"{name.replace('-', '_')}.py"
    if file not in (path.name for path in builtin("patterns").iterdir()):
        return f"{_quoted(f'{name}.py')},"
    if files.get(file) == fingerprint(read_code(builtin("patterns") / file)):
        return f"{_quoted(name)},"
    return f"{_quoted(name)},  # the run had another {file}: if it is yours, give its path"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
