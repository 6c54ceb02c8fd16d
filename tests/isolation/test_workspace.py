"""What a killed process leaves in its workspace goes with the next one."""

import subprocess
import sys
from pathlib import Path

from packhouse_workers.sandbox.workspace import workspace

HOLDER = """
import pathlib, sys
from packhouse_workers.sandbox.workspace import workspace
with workspace(pathlib.Path(sys.argv[1])) as folder:
    (folder / "weights").touch()
    print(folder / "weights", flush=True)
    input()
"""


def test_a_folder_is_kept_while_its_process_lives_and_removed_after(tmp_path):
    (other := tmp_path / "notes").mkdir()
    command = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        weights = Path(holder.stdout.readline().strip())
        with workspace(tmp_path):
            assert weights.exists()
        holder.kill()
    assert weights.exists()
    with workspace(tmp_path):
        assert not weights.exists()
    assert list(tmp_path.iterdir()) == [other]
