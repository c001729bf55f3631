"""The sweep folder on a shared file system."""

import errno
from unittest.mock import patch

import pytest

from scaling.sweep.store.folder import read_record, write_record
from scaling.sweep.store.records import Score
from scaling_base.files import remove_half_written, replacing


def test_a_file_replaced_during_a_read_is_read_again(tmp_path):
    write_record(path := tmp_path / "score.json", Score(loss=2))
    stale = OSError(errno.ESTALE, "Stale file handle")
    with patch("builtins.open", side_effect=[stale, stale, path.open("rb")]):
        assert read_record(path, Score) == Score(loss=2)
    with patch("builtins.open", side_effect=stale), pytest.raises(OSError, match="Stale"):
        read_record(path, Score)


def test_only_our_own_scratch_files_are_removed(tmp_path):
    others = {".nfs000000000189806400000085", ".notes.txt"}
    for name in others:
        (tmp_path / name).touch()
    killed_writer = replacing(tmp_path / "curve.csv")
    killed_writer.__enter__().touch()
    remove_half_written(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == others
