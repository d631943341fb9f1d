import os
import time

import pytest

from betahat import limits
from betahat.data.guards.isolation import isolated
from betahat.errors import TooLarge, TooSlow, UnreadableFile


def reader(content):
    print("chatter")
    if content == b"crash":
        os.abort()
    if content == b"grow":
        return len(bytearray(2**30))
    if content == b"hang":
        time.sleep(60)
    limits.require("max_table_columns", len(content), "Columns")
    return content.upper()


def test_the_result_comes_back():
    assert isolated(reader, b"fine", what="file") == b"FINE"


@pytest.mark.parametrize(
    ("content", "error", "mentions"),
    [(b"crash", UnreadableFile, "damaged"), (b"grow", TooLarge, "32 MB"), (b"too wide", TooLarge, "COLUMNS")],
)
def test_a_reader_that_fails_harms_only_itself(content, error, mentions):
    with limits.within(limits.Budget(limits.Limits(max_table_columns=5))), pytest.raises(error, match=mentions):
        isolated(reader, content, what="file")


def test_a_reader_that_hangs_ends_with_its_request():
    with limits.within(limits.Budget(deadline=time.monotonic() + 0.3)), pytest.raises(TooSlow):
        isolated(reader, b"hang", what="file")
