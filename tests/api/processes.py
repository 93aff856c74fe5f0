"""Real processes that can exit or be killed. Each is forked from a server that has imported torch and run nothing."""

import errno
import itertools
import multiprocessing
import os
import resource
import shutil
import signal
from contextlib import ExitStack, contextmanager
from unittest import mock

from api.journeys import run, teach

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["perdure.api.learning", "perdure.cli", "torch._dynamo", "pytest", "scipy.stats", "sklearn.cluster", "rich.console"]
)
KILLED = -signal.SIGKILL


def apart(function, *args, **options):
    """Call a function in a process of its own, and return its exit status."""
    process = CONTEXT.Process(target=function, args=args, kwargs=options)
    process.start()
    process.join(900)
    process.kill()
    return process.exitcode


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def interrupt():
    raise KeyboardInterrupt


@contextmanager
def failing(first, fault):
    """Call `fault` before each call that writes to the disk, from number `first` on. Yields the calls that it hit."""
    count, hit = itertools.count(), []

    def guard(name):
        real = getattr(os, name)

        def call(*args, **options):
            if (name != "open" or args[1] & (os.O_WRONLY | os.O_RDWR)) and next(count) >= first:
                hit.append(name)
                fault()
            return real(*args, **options)

        return call

    with ExitStack() as stack:
        for name in ("open", "fsync", "replace", "rename", "mkdir", "chmod"):
            stack.enter_context(mock.patch.object(os, name, guard(name)))
        yield hit


def killed_at_every_write(home, original, names):
    """Learn in home/0/model, home/1/model and so on, killed at the write of that number, until one is not killed."""
    # A first update here does the imports that every fork would otherwise repeat.
    teach(home.with_name("warm-up"), "xy")
    for number in itertools.count():
        model = home / str(number) / "model"
        if original:
            shutil.copytree(original, model)
        if not (child := os.fork()):
            try:
                with failing(number, die):
                    teach(model, names)
            finally:
                os._exit(0)
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != KILLED:
            return


def killed_during(work, function, *args, **options):
    """Die at the second step of the work that the progress bar names."""
    steps = itertools.count(1)

    @contextmanager
    def bar(what, total):
        yield lambda units: what == work and next(steps) == 2 and die()

    with mock.patch("perdure.progress.bar", bar):
        function(*args, **options)


def learn_all(model, batches, creation):
    for names in batches:
        teach(model, names, force=True, **({} if model.exists() else creation))


def with_file_limit(size, *words):
    """Run a command that the system itself stops from writing more than `size` bytes to a file."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    raise SystemExit(run(*words).status)
