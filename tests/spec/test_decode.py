"""Text files as editors and shells save them."""

import codecs

import pytest

from batchyard.errors import InputError
from batchyard.spec.document import decode


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (b"", "utf-16-le"),
        (b"", "utf-16-be"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_every_usual_encoding_gives_the_same_text(mark, encoding, ending):
    for text in ("", "a", "name: café\nmood: 🙂\n"):
        assert decode(mark + text.replace("\n", ending).encode(encoding), "job.yaml") == text


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_another_encoding_is_refused_with_its_line(mark):
    with pytest.raises(InputError, match=r"job\.yaml:2.*Save the file as UTF-8"):
        decode(mark + "a: 1\né: 2\n".encode("cp1252"), "job.yaml")
