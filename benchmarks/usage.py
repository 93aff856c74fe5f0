"""The time and the peak memory of a process. Linux only.

A process inherits the peak of the one that starts it, so this file, run as a script, stands between the two.
"""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Usage(NamedTuple):
    seconds: float
    mebibytes: float
    output: str = ""

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mebibytes:,.0f} MiB"


def usage(*command: object) -> Usage:
    done = subprocess.run([sys.executable, __file__, *map(str, command)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return Usage(*map(float, done.stderr.split()[-2:]), done.stdout)


if __name__ == "__main__":
    start = time.perf_counter()
    _, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
    print(f"\n{time.perf_counter() - start} {used.ru_maxrss / 1024}", file=sys.stderr)
    sys.exit(os.waitstatus_to_exitcode(status))
