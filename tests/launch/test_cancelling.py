"""Cancelling where the folder cannot simply be written."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from scaling.launch.cancelling import cancel
from scaling.launch.progress import status
from scaling.launch.submission import submit
from scaling_base.errors import UserError
from tests.launch import watch

NOBODY = 65534


@pytest.fixture
def endless(sweep_file):
    command = ["sh", "-c", "echo started; sleep 500", "{result}"]
    return sweep_file(command=command, grid={"params": "10K", "tokens": "20K"}, data=None)


def test_a_full_disk(small_disk, endless, out):
    (run,) = submit(endless, out).runs
    watch.until(lambda: "started" in watch.log(out))
    with suppress(OSError):
        (out / "filler").write_bytes(bytes(2**26))
    with pytest.raises(UserError, match="cancel the whole sweep"):
        cancel(out, [run])
    assert cancel(out) == [run]
    assert not watch.processes(out)


@contextmanager
def as_a_colleague():
    umask = os.umask(0o077)
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)
        os.umask(umask)


def test_another_users_sweep(endless):
    if os.geteuid():
        pytest.skip("being another user needs root")
    out = Path(tempfile.mkdtemp())
    out.chmod(0o755)
    try:
        submit(endless, out)
        watch.until(lambda: "started" in watch.log(out))
        with as_a_colleague(), pytest.raises(UserError, match="chmod -R g"):
            cancel(out)
        subprocess.run(["chmod", "-R", "g+rwX", out], check=True)
        with as_a_colleague():
            assert len(cancel(out)) == 1
        queue = (out / "queue.json").stat()
        assert (queue.st_uid, queue.st_mode & 0o777) == (NOBODY, 0o664)
        watch.until(lambda: not watch.processes(out))
        assert status(out).counts == {"cancelled": 1}
    finally:
        cancel(out)
        shutil.rmtree(out)
