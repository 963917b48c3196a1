import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from patternbench.tools.documents import PAGE_CHARS, Documents


def folder(path, **texts):
    path.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (path / f"{name}.md").write_text(text, encoding="utf-8")
    return path


def test_folders_of_one_name_are_kept_apart(tmp_path):
    names = ["eu/shop/docs", "us/shop/docs", "hotel/docs", "faq"]
    documents = Documents([folder(tmp_path / name, rules=f"From {name}") for name in names])
    for name in names:
        assert documents.read_doc(f"{name}/rules.md").endswith(f"From {name}")


@pytest.mark.parametrize(
    ("query", "text", "other"),
    [
        ("where is AB-7-19?", "Filler words. " * 60 + "AB-7-19", "where AB-19-7"),
        ("max_retry_count", "Filler words. " * 60 + "max_retry_count", "max count retry"),
        ("1.2.3", "Filler words. " * 60 + "Since 1.2.3.", "3.2.1"),
        ("パスポート", "受付でパスポートをお見せください", "レポート"),
        ("환불", "구매 후 환불은 어렵습니다", "배송"),
        ("คืนเงิน", "สามารถขอคืนเงินได้", "จัดส่ง"),
        ("किताब", "यह किताब नई है", "कुतुब"),
        ("كتاب", "هذا كِتَاب", "قلم"),
        ("保固", "本產品的保\n  固期", "保險"),
        ("insurance", "Your insur-\nance", "your"),
        ("insurance", "⚠️insur\xadance", "your"),
    ],
)
def test_what_is_plainly_there_comes_first(tmp_path, query, text, other):
    documents = Documents([folder(tmp_path, a=other, b=other, c=other, wanted=text)])
    assert documents.search_docs(query).startswith("[wanted.md")


@pytest.mark.parametrize(
    ("filler", "word"), [("x/", "walnut"), ("山", "保證金"), ("山", "保\n證金"), ("x,", "walnut")]
)
def test_the_end_of_a_page_hides_no_word(tmp_path, filler, word):
    for before in range(PAGE_CHARS - 6, PAGE_CHARS + 1):
        text = (filler * PAGE_CHARS)[-before:] + word + "/" + filler * 50
        found = Documents([folder(tmp_path, long=text)]).search_docs(word)
        assert word in found


def test_a_word_file_reads_as_it_is_shown(tmp_path, caplog):
    document = docx.Document()
    paragraph = document.add_paragraph("Leave is ")
    for change in (
        "<w:del {}><w:r><w:delText>5</w:delText></w:r></w:del>",
        ("<w:ins {}><w:r><w:t>20</w:t></w:r></w:ins>"),
    ):
        paragraph._p.append(parse_xml(change.format(nsdecls("w"))))
    paragraph.add_run(" days.")
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ["Hotel", "90"], strict=True):
        cell.text = text
    document.sections[0].footer.paragraphs[0].text = "Form HR-7"
    document.save(tmp_path / "rules.docx")
    (tmp_path / "broken.docx").write_text("no archive")
    lines = Documents([tmp_path]).read_doc("rules.docx").splitlines()
    assert lines[1:] == ["Leave is 20 days.", "Hotel | 90 |", "Form HR-7"]
    assert "'broken.docx': a Word file that is damaged" in caplog.text
