"""A table's bytes as text.

In `benchmarks/table_encodings.py`, every Unicode, Western and Cyrillic table is read rightly, 97% or more of those in
most other code pages, and 75% of the Turkish ones. A table with only one word outside ASCII is misread more often.
"""

import re
import unicodedata
import warnings

import chardet
import numpy as np

from tfp_cpe.checks import InputError

# Unicode, and the code pages in which Windows saves tables. benchmarks/table_encodings.py measures the choices here.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("gb18030", "big5hkscs", "cp932", "cp949"),
)
# A table has so few words that chardet scores Logroño and Logrońo about alike, and Western tables are far commoner.
WESTERN_WEIGHT = 2.5

_SAMPLE_BYTES = 100_000
_PLAIN_WORDS = 3  # A few help Western text, and more would drown the words of other scripts.
_WORD = re.compile(rb"[@-~\x80-\xff]+")  # The second byte of a Chinese or Japanese letter may be any of these.
_PADDING = re.compile(r'\0+(?=[,;|"\s]|$)')
_INVISIBLE = "\ufeff\u200b\u200e\u200f\x1a"
# A NUL would cut its cell short in pandas.
_REPLACEMENTS = {"\r\n": "\n", "\r": "\n", "\0": "\ufffd"} | dict.fromkeys(_INVISIBLE, "")


def decoded(source: str, content: bytes, encoding: str | None) -> str:
    """Return the tidied text of a file, in the given `encoding` or else in the likeliest one."""
    name = encoding or likeliest_encoding(content)
    try:
        text = content.decode(name)
    except LookupError:
        raise InputError(f"Unknown `encoding` {encoding!r}. Give a name such as utf-8 or cp1250.") from None
    except UnicodeError as error:
        raise InputError(
            f"{source} is cut short, or is not in {name} ({error}). Save it as CSV in UTF-8, or name its `encoding`."
        ) from None
    if encoding is None and not name.startswith("utf") and not text.isascii():
        warnings.warn(
            f"{source} is read as {name}, which gives {_first_foreign_word(text)!r}. If that is garbled, name its "
            "`encoding`.",
            stacklevel=2,
        )
    return tidied(text)


def likeliest_encoding(content: bytes, western_weight: float = WESTERN_WEIGHT) -> str:
    """Return the one of `ENCODINGS` that chardet scores highest, with the score of cp1252 times `western_weight`."""
    guesses = chardet.detect_all(
        _sample(content), ignore_threshold=True, include_encodings=ENCODINGS, compat_names=False
    )
    scores = {guess["encoding"]: guess["confidence"] for guess in guesses}
    if "cp1252" in scores:
        scores["cp1252"] *= western_weight
    likeliest = max(scores, key=lambda encoding: scores[encoding])
    return likeliest or "utf-8"  # chardet names none for text with many control characters.


def tidied(text: str) -> str:
    """Return the `text` with one kind of line end, one form of each accented letter, and no invisible marks."""
    if "\0" in text:
        text = _PADDING.sub("", text)
    for old, new in _REPLACEMENTS.items():
        if old[0] in text:  # Looking for one character is far faster than replacing.
            text = text.replace(old, new)
    return unicodedata.normalize("NFC", text)


def _sample(content: bytes) -> bytes:
    """The words that tell encodings apart, each once. chardet knows prose, so numbers, IDs and repeats mislead it."""
    if b"\0" in content[:_SAMPLE_BYTES]:  # UTF-16 and UTF-32 can't be split into words byte by byte.
        return content
    is_foreign = np.frombuffer(content or b" ", np.uint8) > 127
    first_foreign = int(is_foreign.argmax())
    start = max(first_foreign - _SAMPLE_BYTES // 100, 0)
    end = first_foreign + _SAMPLE_BYTES
    words = _WORD.findall(content, start, end)
    if end < len(content):
        words = words[:-1]  # It may end within a letter.
    distinct = list(dict.fromkeys(words))
    plain = [word for word in distinct if word.isascii()]
    surplus = set(plain[_PLAIN_WORDS:])
    return b" ".join(word for word in distinct if word not in surplus)


def _first_foreign_word(text: str) -> str:
    found = re.search(r"[^\x00-\x7f]\w{0,20}", text)
    if found is None:
        return ""
    before = text[max(found.start() - 20, 0) : found.start()]
    return re.split(r"\W", before)[-1] + found[0]
