"""Text in each encoding that we read, including the files that statistical detection gets wrong."""

import codecs

import pytest

from gpu_repro.util.text_files import HEAD_BYTES, open_text


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "file").write_bytes(content)
        with open_text(tmp_path / "file") as file:
            return file.read()

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "text",
    [
        "name: acc ✅\ncommand: a\n",
        "准确率,loss\n0.5,1\n",
        "\x1b[32m0%|████▌  |\x1b[0m acc: 0.5 loss: 1.25\n",
    ],
)
def test_unicode_text_is_read_as_it_was_written(read, text, encoding):
    assert read(text.encode(encoding)) == text


def test_text_that_is_not_unicode_is_windows_1252(read):
    assert read("précision;µ €\n".encode("cp1252")) == "précision;µ €\n"


def test_a_character_that_straddles_the_end_of_the_head_is_still_utf_8(read):
    text = "x" * (HEAD_BYTES - 1) + "é"
    assert read(text.encode()) == text


@pytest.mark.parametrize(
    ("content", "ending"),
    [
        pytest.param("é\n".encode() * HEAD_BYTES + b"\xe9", "é\n\ufffd", id="late in UTF-8"),
        pytest.param(codecs.BOM_UTF8 + "é\n".encode() + b"\xe9", "é\n\ufffd", id="after a BOM"),
        pytest.param("é\n1".encode("utf-16")[:-1], "é\n\ufffd", id="UTF-16 cut short"),
        pytest.param(b"\xe9\n\x81", "é\n\ufffd", id="undefined in Windows-1252"),
    ],
)
def test_one_bad_byte_spoils_only_itself(read, content, ending):
    assert read(content).endswith(ending)


def test_leading_zeros_do_not_make_a_file_utf_16(read):
    assert read(b"\0\0\0\0loss: 0.5\n").endswith("loss: 0.5\n")
