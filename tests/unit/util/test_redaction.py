import json
import os
import re
import shlex
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from gpu_repro.execute import secrets
from gpu_repro.recording.metrics.log_patterns import BLOCK_BYTES, labels_in
from gpu_repro.util import redaction
from gpu_repro.util.redaction import Secrets
from gpu_repro.util.text import shorten

FORMS = {
    "plain": str,
    "repr": repr,
    "repr among quotes": lambda text: repr(f"'\"{text}"),
    "ascii": ascii,
    "bytes": lambda text: repr(text.encode()),
    "url": quote,
    "query": quote_plus,
    "url in lowercase": lambda text: re.sub("%..", lambda match: match[0].lower(), quote(text, safe="")),
    "url in a url": lambda text: quote(quote(text)),
    "json": json.dumps,
    "json as utf-8": lambda text: json.dumps(text, ensure_ascii=False).replace("/", "\\/"),
    "repr in json": lambda text: json.dumps(repr(text)),
    "json in a repr in json": lambda text: json.dumps(repr(json.dumps(text))),
    "shell": shlex.quote,
}


@pytest.mark.parametrize("form", FORMS)
@given(st.text("aZ9 \t\\'\"/+%&=.*\x01\xe9\u20ac\U0001f511", max_size=12))
def test_a_secret_is_hidden_in_every_form(form, middle):
    secret = f"head{middle}tail"
    hidden = Secrets([secret]).hide_in_text(FORMS[form](f"before {secret} after"))
    assert "head" not in hidden and "tail" not in hidden
    assert "before" in hidden and "after" in hidden


@given(st.text(st.characters(codec="utf-8")))
def test_other_text_stays_as_it_is(text):
    assume("pa" not in text)
    assert Secrets(["pa\\ss 'word'", "", "1"]).hide_in_text(text) == text


def test_a_quoted_secret_is_hidden_wherever_a_chunk_of_the_log_ends(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSWORD", "h\xe9 \\'\U0001f511")
    monkeypatch.setattr(secrets, "CHUNK", 7)
    lines = [f"{'.' * count}{quote(quote(os.environ['PASSWORD']))}\n" for count in range(30)]
    (tmp_path / "log").write_text("".join(lines))
    secrets.Redactor(["PASSWORD"]).copy(tmp_path / "log", tmp_path / "copy")
    assert (tmp_path / "copy").read_text().replace(".", "") == "***\n" * 30


def test_text_is_redacted_before_it_is_cut(monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", Secrets(["correct-horse-battery"]))
    assert shorten("key correct-horse-battery and more words", 20) == "key *** and more ..."


def test_no_piece_of_a_secret_is_listed_as_a_label(tmp_path, monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", Secrets(["robot_account:123abc"]))
    end = "account:123abc\nrobot_account:123abc acc=1\n"
    (tmp_path / "log").write_text("robot_" + end.ljust(BLOCK_BYTES))
    assert labels_in(tmp_path / "log") == ["acc"]
