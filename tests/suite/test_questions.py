import csv
import io
import json
import random
from datetime import date, time

import openpyxl
import pytest

from patternbench.errors import InputError
from patternbench.graders import check_grader
from patternbench.suite import questions


def checked(task):
    check_grader(task.grader, task.answer)
    return task


@pytest.fixture
def read(tmp_path):
    def read(content, name="q.csv", encoding="utf-8"):
        if isinstance(content, openpyxl.Workbook):
            content.save(tmp_path / (name := "q.xlsx"))
        else:
            (tmp_path / name).write_bytes(content.encode(encoding))
        return questions.read_tasks(tmp_path / name, checked)

    return read


def pairs(tasks):
    return [(task.question, task.answer) for task in tasks]


@pytest.mark.parametrize(
    ("encoding", "question"),
    [
        *((name, "誰是 José？") for name in ("utf-8", "utf-8-sig", "utf-16")),
        *(("cp950", text) for text in ("台灣的首都是哪裡？", "高雄", "許功蓋", "一～三月")),
        *(("gbk", text) for text in ("中国的首都是哪里？", "深圳", "张伟")),
        *(("cp1252", text) for text in ("Größe?", "What’s €5?", "Brébeuf (données)")),
    ],
)
@pytest.mark.parametrize("filler", [0, 300])
def test_short_text_in_every_encoding(read, encoding, question, filler):
    rest = "".join(f"{n}/01/2012,{n * 37}\r\n" for n in range(filler))
    tasks = read(f"question,answer\r\n{question},007\r\n{rest}", encoding=encoding)
    assert pairs(tasks)[0] == (question, "007")


@pytest.mark.parametrize(
    ("encoding", "question"),
    [
        ("gbk", "哪个分店卖得最多？"),
        ("cp950", "哪個分店賣得最多？"),
        ("cp1252", "Café?"),
        ("utf-8", "Café?"),
    ],
)
def test_one_late_line_decides_the_encoding(read, encoding, question):
    # chardet alone reads only the start of a long file, and is swayed by its English.
    english = "".join(f"What is the price of item {n} in the shop?,{n}\n" for n in range(6000))
    tasks = read(f"question,answer\n{english}{question},7\n", encoding=encoding)
    assert pairs(tasks)[-1] == (question, "7")


def test_choices_are_reported_as_unused_only_if_there_are_any(tmp_path, caplog):
    for choices in [], ["red", "blue"]:
        path = tmp_path / "tasks.jsonl"
        path.write_text(json.dumps({"question": "How many?", "answer": "40", "choices": choices}))
        assert not questions.read_tasks(path, checked)[0].choices
        assert ("not used: its choices" in caplog.text) == bool(choices)


def test_a_sheet_holds_bans_and_states_as_a_json_file_does(read, caplog):
    row = {"question": "Take 5.", "answer": "35"}
    rules = {"forbidden": [{"tool": "drop"}], "setup": {"nuts": 40}, "state": {"nuts": 35.5}}
    sheet = io.StringIO()
    csv.writer(sheet).writerows(
        [
            [*row, "Forbidden", "setup", "state"],
            [*row.values(), *map(json.dumps, rules.values())],
            ["How many?", "40", "", "", ""],
        ]
    )
    ruled, free = read(sheet.getvalue())
    assert [ruled] == read(json.dumps(row | rules), "q.jsonl")
    assert (ruled.state, free.state, free.forbidden) == ({"nuts": 35.5}, None, [])
    assert "not used" not in caplog.text


@pytest.mark.parametrize(("column", "cell"), [("forbidden", "refund"), ("state", "{nuts: 35")])
def test_a_rule_that_cannot_be_read_is_not_dropped(read, column, cell):
    with pytest.raises(InputError, match=f"row 2: {column}: write JSON"):
        read(f"question,answer,{column}\nHow many?,40,{cell}\n")


@pytest.mark.parametrize("cells", [["{'nuts': 35}", "nuts=3"], ["nuts=3", "{'nuts': 35}"]])
def test_a_column_of_rules_is_read_whole(read, cells):
    with pytest.raises(InputError, match=f"row {cells.index('nuts=3') + 2}: state: write JSON"):
        read("question,answer,state\nTake 5.,35,{}\nTake 37.,3,{}\n".format(*cells))


@pytest.mark.parametrize("names", ["forbidden,forbidden", "State (after),State (before)"])
def test_two_columns_for_one_rule_are_refused(read, names):
    with pytest.raises(InputError, match=r"row 1: .* could both be"):
        read(f"question,answer,{names}\nTake 5.,35,{{'tool': 'a'}},{{'tool': 'b'}}\n")


def test_an_empty_twin_of_a_column_drops_no_ban(read):
    [task] = read("question,answer,forbidden,forbidden\nTake 5.,35,{'tool': 'a'},\n")
    assert [ban.tool for ban in task.forbidden] == ["a"]


def test_a_json_key_that_remarks_on_a_rule_is_only_unused(read, caplog):
    row = {"question": "q", "answer": "1", "forbidden": [{"tool": "a"}], "forbidden (why)": "law"}
    assert len(read(json.dumps(row), "q.jsonl")[0].forbidden) == 1
    assert "keys not used: 'forbidden (why)'" in caplog.text


def test_a_column_state_of_plain_words_is_only_a_note(read, caplog):
    assert read("question,answer,state\nThe capital?,Austin,Texas\n")[0].state is None
    assert "columns not used: 'state'" in caplog.text


def test_a_guessed_encoding_and_unused_columns_are_reported(read, caplog):
    read("問題,答案,備註\n誰最高？,陳怡君,好\n", encoding="cp950")
    assert "read as Big5" in caplog.text
    assert "columns not used: '備註'" in caplog.text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.csv", "Quiz, week 1;;\n\n Prompt ;EXPECTED;notes\n;;\nWho, me?;007;x\n;;later\n"),
        ("q.CSV", 'sep=,\r答案, 问题\r007, "Who, me?"\r'),
        ("q.tsv", "題目\t標準答案\t\nWho, me?\t007\t\n題目\t標準答案\t\n"),
        ("q.csv", 'Question (text),Expected answer,output\n"Who, me?",007,old,\n'),
        ("q.json", '[\n{"Question": "Who, me?",\n"answer": "007", "tags": null, "notes": 1}]'),
        ("q.json", '{"title": "Quiz", "items": [{"input": "Who, me?", "target": ["007"]}]}'),
        ("q.jsonl", '\n{"問題": "Who, me?", "答案": "007", "id": "", "reference": "p. 4"}\r\n'),
    ],
)
def test_every_form_gives_the_same_task(read, name, text):
    assert read(text, name) == read('{"question": "Who, me?", "answer": "007"}', "clean.jsonl")


@pytest.mark.parametrize(
    ("answer", "cell", "distractors"),
    [
        ("Rome", "Lyon, Nice", ["Lyon", "Nice"]),
        ("1,100", "1,200, 1,300,7", ["1,200", "1,300", "7"]),
        ("Paris, Texas", "Paris, France", ["Paris, France"]),
        ("台北", "台中、高雄", ["台中", "高雄"]),
        ("1", "[1.50, 2]", ["1.50", "2"]),
    ],
)
def test_lists_in_cells(read, answer, cell, distractors):
    head = "id,question,answer,distractors,tags,group,grader\n"
    [task] = read(f'{head}01,q,"{answer}","{cell}",easy; zh,g,exact')
    assert (task.id, task.tags, task.group, task.grader) == ("01", ["easy", "zh"], "g", "exact")
    assert task.distractors == distractors


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (["80,5", "1.200", "1.234,50 €", "12,5%"], ["80.5", "1200", "1234.50 €", "12.5%"]),
        (["80.5", "1,200", "1.200"], ["80.5", "1,200", "1.200"]),
        (["31/01/2024", "01/02/2024"], ["2024-01-31", "2024-02-01"]),
        (["1/31/2024", "1/2/2024"], ["2024-01-31", "2024-01-02"]),
        (["3.4.2024"], ["2024-04-03"]),
    ],
)
def test_one_answer_settles_the_locale_of_the_rest(read, typed, meant):
    rows = "".join(f"q{n};{answer}\n" for n, answer in enumerate(typed))
    assert [task.answer for task in read("question;answer\n" + rows)] == meant


def test_a_decimal_comma_that_may_be_a_list_is_reported(read, caplog):
    tasks = read('q,a\nx,"3, 5"\ny,"3,5"\nz,"4,5"\n')
    assert [task.answer for task in tasks] == ["3, 5", "3.5", "4.5"]
    [message] = caplog.messages
    assert "row 3: the answer 3,5 is read as 3.5" in message


def test_workbook_cells_read_as_they_look(read):
    cells = [
        (12.0, "General", "12"),
        (0.1 + 0.2, "General", "0.3"),
        (1.234, "General", "1.234"),
        (7, "000", "007"),
        (912345678, "0000\\-000\\-000", "0912-345-678"),
        (0.25, "0%", "25%"),
        (241 / 3, "0.00", "80.33"),
        (2.5, "0", "2.5"),
        (date(2024, 2, 1), "dd/mm/yyyy", "2024-02-01"),
        (date(2024, 3, 1), 'yyyy"年"m"月"', "2024-03"),
        (date(2024, 3, 5), "d-mmm", "March 5"),
        (time(14, 30), "h:mm", "14:30"),
        ("007", "@", "007"),
    ]
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Quiz")
    sheet["B3"], sheet["C3"] = "問題", "答案"
    for row, (value, style, _) in enumerate(cells, 4):
        sheet.cell(row, 2, f"q{row}")
        sheet.cell(row, 3, value).number_format = style
    assert [task.answer for task in read(book)] == [shown for *_, shown in cells]
    for value, cause in [(None, "row 5: answer: missing"), ("=1+1", "cell C5: the formula")]:
        sheet["C5"] = value
        with pytest.raises(InputError, match=f"sheet 'Quiz', {cause}"):
            read(book)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("q.csv", 'Quiz\n\nid,q,a\n1,"x\ny",1\n1,z,2\n', "row 5: the id '1' .* on row 4"),
        ("q.csv", "q,a\nx,1\nx,2\n", "row 3: the same question"),
        ("q.csv", "q,a\nx,\n", "row 2: answer: missing"),
        ("q.csv", "q,a,grader\nx,1,vibes\n", "row 2: unknown grader"),
        ("q.csv", "q,a\nx,#DIV/0!\n", "row 2: answer: holds the error"),
        ("q.csv", "q,a,tags\nx,1,\nWho, me?,2,\n", "row 3: 4 values"),
        ("q.csv", 'q,a\nx,1\n"y,2\nz,3\n', 'row 3: a value that starts with "'),
        ("q.csv", "q;a\nx;1,200\n", "row 2: the answer 1,200 could be 1.200 or 1200"),
        ("q.csv", "q,a\nx,01/02/2024\n", "row 2: .*could be 2024-01-02 or 2024-02-01"),
        ("q.csv", "q,answer,expected answer\nx,1,2\n", "row 1: .*could both be the answer"),
        ("q.csv", "Frage,Antwort\nx,1\n", "no row names the columns.*'Frage'"),
        ("q.csv", "", "no tasks"),
        ("q.xlsx", "q,a\nx,1\n", "not a readable workbook"),
        ("q.xls", "", "save questions as"),
        ("q.json", '[{"q": "x", "a": 1},\n{"q": "y"}]', "task 2: answer: missing"),
        ("q.json", '[{"q": "x", "a": 1},\n]', "line 2: not JSON"),
        ("q.json", '{"q": "x", "prompt": "y", "a": 1}', "line 1: .*could both be the question"),
        ("q.jsonl", '{"q": "x", "a": 1, "distracters": []}', "line 1: distracters: unknown key"),
    ],
)
def test_a_fault_is_named_with_its_place(read, name, text, message):
    with pytest.raises(InputError, match=f"{name}[,:] {message}"):
        read(text, name)


@pytest.mark.parametrize(
    ("limit", "message"), [("suite.questions.MAX_TASKS", "2 tasks"), ("errors.MAX_BYTES", "larger")]
)
def test_limits(read, monkeypatch, limit, message):
    monkeypatch.setattr(f"patternbench.{limit}", 2)
    with pytest.raises(InputError, match=message):
        read("q,a\nx,1\ny,2\nz,3\n")


@pytest.mark.parametrize("seed", range(40))
def test_any_text_survives_any_separator(read, seed):
    rng = random.Random(seed)
    rows = [
        tuple(f"x{n}" + "".join(rng.choices('a台é,;\t|"\n\\ \u2028', k=8)) + "y" for _ in "qa")
        for n in range(rng.randint(1, 6))
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=rng.choice(",;\t")).writerows([("question", "answer"), *rows])
    assert pairs(read(text.getvalue(), encoding=rng.choice(["utf-8", "utf-16"]))) == rows
    assert pairs(read(json.dumps([{"q": q, "a": a} for q, a in rows]), "q.json")) == rows


@pytest.mark.parametrize(("style", "shown"), [("0%", "3333%"), ("#,##0", "33"), ("0.0", "33.3")])
def test_a_quotient_is_meant_as_it_is_shown(read, style, shown):
    book = openpyxl.Workbook()
    book.active.append(["question", "answer"])
    book.active.append(["q", 100 / 3])
    book.active["B2"].number_format = style
    assert pairs(read(book)) == [("q", shown)]
