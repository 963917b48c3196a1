import csv
import json
import os
from contextlib import closing
from pathlib import Path

import duckdb
import pytest
from bench import call, script
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from loaded import tools_of

from patternbench.cli.setup import importing
from patternbench.errors import InputError
from patternbench.suite import find_suite
from patternbench.suite.importers import import_benchmark, wtq
from patternbench.tools.calculator import calculator
from patternbench.tools.sql.tables import Tables

PROBLEM = {
    "question": "Three crates hold 400 plums each, and 50 rot. How many are left?",
    "answer": "<<3=3>>3 crates hold <<3*400=1200>>1200, so <<1200-50=1150>>1150.\n#### 1,150",
}
HOP = {
    "_id": "a1",
    "question": "When was the home town of Pike & Reed founded?",
    "answer": "1204",
    "type": "bridge",
    "supporting_facts": [["Pike &amp; Reed", 0], ["Kelderby", 1], ["Kelderby", 902]],
    "context": [
        ["Pike &amp; Reed", ["Pike & Reed is a firm", " in Kelderby."]],
        ["Kelderby", ["It is a town" + ", and wet" * 70 + ".", " It was founded in 1204."]],
    ],
}
TABLE = '"Name","","name","Best\ntime"\n"Al \\"Ace\\" Ng","a\\\\b","x","3"\n"Bo","","y","4"\n'
HEADER = "id\tutterance\tcontext\ttargetValue\n"
QUESTIONS = (
    f'{HEADER}nu-1\t"ace" is who?\tcsv/200-csv/1.csv\tAl "Ace" Ng\n'
    "nu-2\twho ran?\tcsv/200-csv/1.csv\tAl\\nNg|Bo\n"
)


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.fixture
def got(tmp_path):
    """One folder with all three downloads."""
    save(tmp_path / "got/data/test.jsonl", json.dumps(PROBLEM) + "\n")
    save(tmp_path / "got/hotpot_dev_distractor_v1.json", json.dumps([HOP]))
    save(tmp_path / "got/data/pristine-unseen-tables.tsv", QUESTIONS)
    save(tmp_path / "got/csv/200-csv/1.csv", TABLE)
    return tmp_path / "got"


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def check_loads(path):
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    with duckdb.connect() as database:
        Tables(database, [path])
        loaded = database.table("data")
        assert loaded.columns == header
        assert [row[0] for row in loaded.fetchall()] == list(range(1, len(rows) + 1))


def replay(suite, task):
    tools = tools_of(suite)
    return [tools[step.tool].invoke(step.arguments) for step in task.reference]


@pytest.mark.parametrize(
    ("name", "step", "seen", "answer"),
    [
        ("gsm8k", call("calculator", expression="3 × 400 - 50"), "1150", "1,150 plums"),
        ("hotpotqa", call("lookup", title="Kelderby", keyword="founded"), "in 1204", "In 1204."),
        ("wtq", call("sql", query='SELECT "Name" FROM data'), "Bo", "Bo | Al Ng"),
    ],
)
def test_an_import_runs(bench, got, name, step, seen, answer):
    save(got / "data/pristine-unseen-tables.tsv", HEADER + QUESTIONS.splitlines()[2])
    result = CliRunner().invoke(importing, [name, str(got)], catch_exceptions=False)
    assert f"patternbench run -s suites/{name} " in result.stdout
    [record] = bench.run(script(step, answer), suites=f"suites/{name}", protocols="native")
    assert record.correct
    assert seen in record.steps[1].content


def test_gsm8k_has_a_reference_only_where_the_notes_reach_the_answer(tmp_path):
    partial = PROBLEM | {"answer": "<<3*400=1200>>1200, less 50.\n#### 1150"}
    source = save(tmp_path / "train.jsonl", f"{json.dumps(PROBLEM)}\n\n{json.dumps(partial)}")
    (whole, part), _ = import_benchmark("gsm8k", source, tmp_path / "out")
    assert (whole.answer, whole.grader, whole.tags) == ("1150", "number", ["chain"])
    assert [step.arguments["expression"] for step in whole.reference] == ["3*400", "1200-50"]
    assert part.reference is None


def test_hotpotqa_references_reach_every_fact_and_the_pool_is_pinned(got, tmp_path):
    other = HOP | {"_id": "a2", "supporting_facts": [["B", 0]]}
    other["context"] = [["B", ["Bees."]], ["Kelderby", ["Another text."]]]
    source = save(tmp_path / "two.json", json.dumps([HOP, other]))
    import_benchmark("hotpotqa", source, tmp_path / "out")
    with closing(find_suite(str(tmp_path / "out"))) as suite:
        first, _, last = replay(suite, suite.tasks[0])
        assert first.startswith("Pike & Reed: Pike & Reed is a firm in Kelderby.")
        assert last == "Kelderby: It was founded in 1204."
        assert "paragraphs.jsonl" in suite.info().parts


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_hugging_faces_export_gives_the_same_suite(got, tmp_path, suffix):
    row = {key.lstrip("_"): value for key, value in HOP.items()}
    for field, second in (("supporting_facts", "sent_id"), ("context", "sentences")):
        row[field] = dict(zip(("title", second), zip(*row[field], strict=True), strict=True))
    lines = save(tmp_path / "hf.jsonl", json.dumps(row))
    duckdb.read_json(str(lines)).write_parquet(str(tmp_path / "hf.parquet"))
    import_benchmark("hotpotqa", got, tmp_path / "a")
    import_benchmark("hotpotqa", lines.with_suffix(f".{suffix}"), tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_wtq_is_unescaped_and_grouped_by_table(got, tmp_path):
    (one, many), _ = import_benchmark("wtq", got, tmp_path / "out")
    assert (one.question, one.answer, one.grader) == ('"ace" is who?', 'Al "Ace" Ng', "auto")
    assert (many.answer, many.grader) == ("Al Ng|Bo", "list")
    assert one.group == many.group == "200-1"
    assert (tmp_path / "out" / one.data[0]).read_text() == (
        'row_no,Name,column_2,name_2,Best time\n1,"Al ""Ace"" Ng",a\\b,x,3\n2,Bo,,y,4\n'
    )


@pytest.mark.parametrize(
    "table",
    [
        '"","1990","1991"\n"Total","a","b"\n"Oats","1","2"\n',
        '"Only"\n"a; b; c"\n""\n"d; e; f"\n',
        '"Day","Size"\n"01/02/2024","1.234"\n"03/04/2024","1,234"\n"Day","Size"\n',
        '"A","B"\n"short"\n"too","long","row"\n',
    ],
)
def test_awkward_wtq_tables_reach_sql_with_their_header_and_every_row(got, tmp_path, table):
    save(got / "csv/200-csv/1.csv", table)
    (task, _), _ = import_benchmark("wtq", got, tmp_path / "out")
    check_loads(tmp_path / "out" / task.data[0])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.lists(st.text('aA_2,"\\\n 台', max_size=4), min_size=3, max_size=3), min_size=1))
def test_wtq_cells_survive(tmp_path_factory, rows):
    root = tmp_path_factory.getbasetemp() / "cells"
    escaped = [[cell.replace("\\", "\\\\").replace('"', '\\"') for cell in row] for row in rows]
    save(root / "csv/200-csv/1.csv", "".join('"' + '","'.join(row) + '"\n' for row in escaped))
    [text] = wtq.convert(save(root / "data/q.tsv", QUESTIONS)).files.values()
    header, *body = csv.reader(text.splitlines(keepends=True))
    assert [row[1:] for row in body] == rows[1:]
    assert len({name.lower() for name in header if name.strip()}) == 4


@pytest.mark.parametrize("name", ["gsm8k", "hotpotqa", "wtq"])
def test_files_saved_on_windows_give_the_same_suite(got, tmp_path, name):
    import_benchmark(name, got, tmp_path / "a")
    for path, data in contents(got).items():
        save(got / path, b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))
    (tmp_path / "b").mkdir()
    import_benchmark(name, got, tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_question_that_no_reply_could_pass_is_left_out_and_named(tmp_path):
    source = save(tmp_path / "q.json", json.dumps([HOP, HOP | {"_id": "a2", "answer": "**"}]))
    result = CliRunner().invoke(importing, ["hotpotqa", str(source), "--out", str(tmp_path / "o")])
    assert "Wrote 1 task" in result.stdout
    assert result.stderr == "Left out 'a2': its answer '**' cannot be graded.\n"


@pytest.mark.parametrize("out", ["got", "got/data/test.jsonl", "got/data/test.jsonl/below"])
def test_nothing_is_overwritten(got, tmp_path, out):
    before = contents(got)
    with pytest.raises(InputError, match=r"already exists|Not a directory"):
        import_benchmark("gsm8k", got, tmp_path / out)
    assert contents(got) == before


@pytest.mark.parametrize(
    ("name", "file", "text", "cause"),
    [
        ("gsm8k", "q.jsonl", "", "no questions"),
        ("gsm8k", "q.jsonl", b"\xff\xfe", "not UTF-8"),
        ("gsm8k", "q.jsonl", json.dumps(PROBLEM) + '\n{"que', "line 2: not JSON at column 2"),
        ("gsm8k", "q.jsonl", json.dumps(PROBLEM | {"answer": "#### 1,5"}), "line 1: .*#### and"),
        ("gsm8k", "q.jsonl", json.dumps(PROBLEM | {"question": "\ud83d"}), "line 1: not a GSM8K"),
        ("gsm8k", "q.json", "[" * 100_000, "not readable|not JSON"),
        ("gsm8k", "q.parquet", "version https", "q.parquet: "),
        ("hotpotqa", "q.json", json.dumps([PROBLEM]), "task 1: not a HotpotQA question: _id"),
        ("hotpotqa", "q.json", json.dumps([HOP | {"context": []}]), "not fullwiki"),
        ("hotpotqa", "q.json", json.dumps([HOP, HOP]), "two questions have the id 'a1'"),
        ("wtq", "q.zip", "PK", "Unpack it"),
        ("wtq", "q.tsv", "a,b", "line 1: expected the tab-separated header"),
        ("wtq", "q.tsv", HEADER + "nu-1\twho?", "line 2: expected 4 values, but found 2"),
        ("wtq", "q.tsv", HEADER + "nu-1\twho?\tcsv/../1.csv\t1", "line 2: .*context"),
        ("wtq", "q.tsv", QUESTIONS, "nu-1 needs the table .*1.csv"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_bad_input_is_named_and_writes_nothing(tmp_path, name, file, text, cause):
    with pytest.raises(InputError, match=cause):
        import_benchmark(name, save(tmp_path / "data" / file, text), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_path_must_lead_to_one_file_within_the_limit(got, tmp_path, monkeypatch):
    save(got / "copy/test.jsonl", "")
    monkeypatch.setattr("patternbench.errors.MAX_BYTES", 10)
    causes = {"": "holds both", "csv": "holds no test.jsonl", "gone": "No such file"}
    for path, cause in (causes | {"data": "larger than the limit"}).items():
        with pytest.raises(InputError, match=cause):
            import_benchmark("gsm8k", got / path, tmp_path / "out")


@pytest.fixture
def public(tmp_path):
    if not (folder := os.environ.get("PATTERNBENCH_DATASETS")):
        pytest.skip("PATTERNBENCH_DATASETS does not name the public data")

    def load(name):
        assert not import_benchmark(name, Path(folder) / name, tmp_path / name)[1]
        return closing(find_suite(str(tmp_path / name)))

    load.folder = Path(folder)
    return load


def test_public_gsm8k_references_and_examples_are_right(public):
    with public("gsm8k") as suite:
        known = [task for task in suite.tasks if task.reference]
        print(f"\nGSM8K: {len(known)} of {len(suite.tasks)} have a reference")
        assert len(known) > 0.8 * len(suite.tasks)
        assert all(float(replay(suite, task)[-1]) == float(task.answer) for task in known)
        for step in (step for example in suite.examples for step in example.calls):
            assert calculator(**step.arguments) == step.result


def test_public_hotpotqa_references_show_every_supporting_fact(public):
    [source] = public.folder.glob("hotpotqa/*.json")
    with public("hotpotqa") as suite:
        found = 0
        for task, row in zip(suite.tasks, json.loads(source.read_bytes()), strict=True):
            seen, pages = "".join(replay(suite, task)), dict(row["context"])
            assert all(pages[title][n].strip() in seen for title, n in row["supporting_facts"])
            first = tools_of(suite)["search"].invoke({"query": task.question})
            titles = [step.arguments.get("query") for step in task.reference]
            found += any(first.startswith(f"{title}: ") for title in titles)
        print(f"\nHotpotQA: the question finds a supporting page in {found} of {len(suite.tasks)}")
        assert found > 0.7 * len(suite.tasks)


def test_public_wtq_tables_load_with_every_row(public, tmp_path):
    with public("wtq") as suite:
        for name in {task.data[0] for task in suite.tasks}:
            check_loads(tmp_path / "wtq" / name)


def test_a_bridge_question_is_a_chain(got, tmp_path):
    [task], _ = import_benchmark("hotpotqa", got, tmp_path / "suite")
    assert task.tags == ["chain"]
