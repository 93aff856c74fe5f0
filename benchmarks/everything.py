"""Time every command and every method on generated inputs, and set each target of speed beside its peer."""

import argparse
import logging
import multiprocessing
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from sections.bench import Bench

SECTIONS = ("light", "cold", "predict", "photos", "engine", "peak", "growth", "extremes", "commands", "methods")


def conduct(name: str, bench: Bench) -> None:
    logging.getLogger("perdure").setLevel(logging.ERROR)
    section, start = import_module(f"sections.{name}"), time.perf_counter()
    print(f"\n== {name}: {section.__doc__.splitlines()[0]}")
    section.measure(bench)
    print(f"({name} took {time.perf_counter() - start:.0f} s)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, metavar="SECTION", help=", ".join(SECTIONS))
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--quick", dest="size", action="store_const", const="quick", help="minutes, not hours")
    sizes.add_argument("--tiny", dest="size", action="store_const", const="tiny", help="only shows that it runs")
    options, failed = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.size or "full")
        for name in options.sections or SECTIONS:
            # In a process of its own, a section inherits no other's memory, imports or allocator.
            process = multiprocessing.get_context("spawn").Process(target=conduct, args=(name, bench))
            process.start()
            process.join()
            failed += [name] if process.exitcode else []
    if failed:
        sys.exit(f"These sections failed: {', '.join(failed)}.")


# A section's process imports this file too.
sys.stdout.reconfigure(line_buffering=True)
if __name__ == "__main__":
    main()
