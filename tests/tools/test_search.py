import pytest

from patternbench.errors import InputError
from patternbench.tools.search import SHOWN_CHARS, Index, Page, read_pages

FILLER = [f" Ferry number {number} calls at the harbour twice a week." for number in range(40)]
PAGES = [
    Page(title="Zoë Brandt", sentences=["Zoë Brandt is a painter.", " She studied in Kelderby."]),
    Page(title="Kelderby", sentences=["It is a town.", *FILLER, " It was founded in 1204."]),
    Page(title="Kelderby (film)", sentences=["Kelderby is a film about Kelderby."]),
    Page(title="KELDERBY", sentences=["An album."]),
    Page(title="The The", sentences=["A band."]),
]


@pytest.fixture(scope="module")
def index():
    return Index(PAGES)


@pytest.mark.parametrize(
    ("query", "title"),
    [
        ("Kelderby", "Kelderby"),
        ("KELDERBY", "KELDERBY"),
        ('"zoe brandt"', "Zoë Brandt"),
        ("Who is the painter?", "Zoë Brandt"),
        ("film Kelderby", "Kelderby (film)"),
        ("the the", "The The"),
    ],
)
def test_search_prefers_a_title_and_then_the_best_match(index, query, title):
    assert index.search(query).startswith(f"{title}: ")


@pytest.mark.parametrize("query", ["", "of", "?!", "zebra"])
def test_no_match_gives_no_page(index, query):
    assert index.search(query) == "No page matches. Try other words."


def test_a_long_page_is_cut_at_a_sentence_and_lookup_reaches_the_rest(index):
    opening, others = index.search("Kelderby").split("\n")
    assert len(opening) < SHOWN_CHARS + 50
    assert opening.endswith("twice a week. [30 more: use lookup]")
    assert others == "Other pages: Kelderby (film); KELDERBY; Zoë Brandt"
    assert index.lookup("Kelderby", "when Found") == "Kelderby: It was founded in 1204."
    assert index.lookup("Kelderby", "ferry").endswith("more: use another keyword]")


def test_lookup_says_what_it_did_not_find(index):
    assert index.lookup("Kelderby", "zebra") == "No sentence of Kelderby has 'zebra'."
    assert index.lookup("Brandt", "born") == "No page has the title 'Brandt'. Similar: Zoë Brandt"


def test_ties_go_by_title_whatever_the_order_of_the_pages():
    pages = [Page(title=f"P{number:03}", sentences=["Same words."]) for number in range(200)]
    expected = "P000: Same words.\nOther pages: P001; P002; P003; P004"
    assert Index(pages).search("words") == Index(pages[::-1]).search("words") == expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "no pages"), (b'\n{"title": "A"}', "line 2: sentences"), (b"\xff", "not UTF-8")],
)
def test_a_bad_file_of_pages_is_named(tmp_path, data, cause):
    (tmp_path / "pages.jsonl").write_bytes(data)
    with pytest.raises(InputError, match=f"pages.jsonl.*{cause}"):
        read_pages(tmp_path / "pages.jsonl")
