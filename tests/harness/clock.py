"""A wall clock of its own for a child process, through libfaketime."""

import subprocess
from functools import cache


@cache
def _library():
    command = ["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


class WallClock:
    """Start a process with `env`, then `set` how far its wall clock is from the real one."""

    def __init__(self, path, offset_s=0):
        self._path = path
        self.set(offset_s)
        self.env = {
            "LD_PRELOAD": _library(),
            "FAKETIME_TIMESTAMP_FILE": str(path),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
        }

    def set(self, offset_s):
        new = self._path.with_suffix(".new")
        new.write_text(f"{offset_s:+}\n")
        new.replace(self._path)
