"""The front end's errors speak of the command line's -D. In Python, sizes and consts are keywords."""

import contextlib
import re
from collections.abc import Iterator

from rnnc import _core

_REWORDINGS = {
    r"-D sets '": "the call sets '",
    r"pass -D (\S+=32),": r"pass \1,",
    r"leave out -D (\S+),": r"leave out \1=,",
    r"; set it with -D$": "; pass it as a keyword",
    r"--fix '(.*)=N' makes": r"fix={'\1': N} makes",
    r"--feed '(\S*)=(\S*)'(?= --feed)": r"'\1': '\2',",
    r"--feed '(\S*)=(\S*)'$": r"'\1': '\2'}",
    r"look like its states: ": "look like its states: feed={",
    r"(its sizes? as )-D": r"\1sizes={-D",
    r"-D '(.*?)=N' (?=-D)": r"'\1': N, ",
    r"-D '(.*?)=N'$": r"'\1': N}",
    r"(= \d+ from) -D\b": r"\1 the call",
}


@contextlib.contextmanager
def in_python_terms() -> Iterator[None]:
    try:
        yield
    except _core.Error as error:
        message = str(error)
        for old, new in _REWORDINGS.items():
            message = re.sub(old, new, message, flags=re.MULTILINE)
        error.args = (message,)
        raise
