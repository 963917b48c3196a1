import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patternbench.base.hosts import bypasses_proxy, display_host, normalise_host
from patternbench.errors import InputError


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("box", "http://box:11434"),
        ("box:8080", "http://box:8080"),
        ("http://box", "http://box:80"),
        ("HTTPS://Box/ollama/", "https://box:443/ollama"),
        ("box/ollama", "http://box:11434/ollama"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("http://0.0.0.0:9", "http://127.0.0.1:9"),
        (":9", "http://127.0.0.1:9"),
        ("::", "http://[::1]:11434"),
        ("::1", "http://[::1]:11434"),
        ("[fd00::2]:9", "http://[fd00::2]:9"),
        (' "box:9" ', "http://box:9"),
        ("https://ann:secret@box", "https://ann:secret@box:443"),
    ],
)
def test_addresses(text, url):
    assert normalise_host(text) == url


@pytest.mark.parametrize(
    "text",
    ["", "http://", "ftp://box", "box:x", "box:0", "box:70000", "a b", "[::1", "box：9", "11434"],
)
def test_bad_addresses_are_refused(text):
    with pytest.raises(InputError, match="Write it like"):
        normalise_host(text)


@pytest.mark.parametrize("text", ["ann:secret@box:x", "http://ann:secret/1@box"])
def test_a_refusal_hides_the_password(text):
    with pytest.raises(InputError) as caught:
        normalise_host(text)
    assert "secret" not in str(caught.value)


PIECES = ["http://", "box", "::1", "0.0.0.0", "80", "机", *":/@[].%-_ \n"]


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
def test_any_text_is_refused_or_becomes_a_stable_url(text):
    try:
        url = normalise_host(text)
    except InputError:
        return
    assert normalise_host(url) == url
    assert httpx.URL(url).host
    assert bypasses_proxy(url) in (True, False)


def test_only_this_machine_bypasses_the_proxy():
    assert all(bypasses_proxy(normalise_host(h)) for h in ["localhost", "127.0.0.2", "::1", "::"])
    assert not any(bypasses_proxy(normalise_host(h)) for h in ["box", "10.0.0.1", "localhost.cn"])


def test_display_hides_the_login():
    assert display_host("https://ann:p@ss@box:443/x") == "https://box:443/x"
