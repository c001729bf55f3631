from datetime import timedelta

import pytest

from scaling.train.rendezvous import FolderStore


def test_one_ranks_key_reaches_another_and_a_missing_one_times_out(tmp_path):
    first, second = (FolderStore(tmp_path / "meeting", timedelta(seconds=0.2)) for _ in range(2))
    first.set("0//../a key", b"\0bytes")
    assert second.get("0//../a key") == b"\0bytes"
    assert not second.check(["0//../a key", "another"])
    with pytest.raises(TimeoutError, match=r"within 0\.2 s"):
        second.get("another")
