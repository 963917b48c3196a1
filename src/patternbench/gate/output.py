"""A verdict as JUnit XML and as Markdown."""

from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from patternbench.errors import InputError
from patternbench.gate.verdict import Verdict
from patternbench.report import text
from patternbench.report.markdown import escape

ELEMENTS = {"failed": "failure", "open": "error", "skipped": "skipped"}


def junit(verdict: Verdict) -> str:
    found = Counter(check.status for check in verdict.checks)
    counts = {
        "name": "patternbench",
        "tests": str(len(verdict.checks)),
        "failures": str(found["failed"]),
        "errors": str(found["open"]),
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, skipped=str(found["skipped"]))
    broke = {arm.label: arm.broke for arm in verdict.arms}
    for check in verdict.checks:
        names = {"classname": text.plain(check.subject), "name": text.plain(check.name)}
        case = ElementTree.SubElement(suite, "testcase", names)
        if check.status != "passed":
            detail = ElementTree.SubElement(case, ELEMENTS[check.status])
            detail.set("message", text.plain(check.message))
            tasks = broke.get(check.subject, []) if check.name == "accuracy" else []
            detail.text = text.block("\n".join([check.message, *tasks]))
    ElementTree.SubElement(suite, "system-out").text = str(verdict)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def markdown(verdict: Verdict) -> str:
    lines = [f"## patternbench gate. {verdict.headline}"]
    for heading, found in verdict.sections().items():
        lines += ["", f"**{heading}**", ""]
        lines += [f"- {'<br>'.join(map(escape, line.splitlines()))}" for line in found]
    return "\n".join(lines) + "\n"


def write_file(path: Path, content: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8", newline="\n")
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror}") from error
