"""Runs the installed command as a user would."""

import os
import subprocess
import sys


def python_path(folder):
    """Keeps what is on it, so that a subprocess runs the same packhouse as the tests."""
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def packhouse(*arguments, cwd=None, env=None, expect=0):
    command = [sys.executable, "-m", "packhouse", *map(str, arguments)]
    result = subprocess.run(
        command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, timeout=900
    )
    assert result.returncode == expect, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
    assert "Traceback" not in result.stderr or "--verbose" in command, result.stderr
    return result
