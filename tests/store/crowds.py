"""Commands that are killed or that run at once, each in a fork of one process that has already imported everything."""

import json
import os
import random
import shutil
import sys
import time
import traceback
from itertools import count

from api.journeys import run
from api.processes import KILLED, die

import perdure

WRITING = {"perdure.store.writer", "perdure.store.pruning", "perdure.files.atomic", "perdure.engine.update", "shutil"}


def forked(function, *args):
    """The id of a process that exits with what the function returns."""
    if child := os.fork():
        return child
    status = 1
    try:
        status = function(*args) or 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def status_of(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _watched(change, model, moment):
    """Count the steps that the interpreter takes in the code that writes, and die at that one.

    A clock would give each machine other moments, and spend most of them in training, which touches no file.
    """
    moments = count()

    def step(frame, event, _):
        if next(moments) == moment:
            die()
        return step

    sys.settrace(lambda frame, *_: step if frame.f_globals.get("__name__") in WRITING else None)
    try:
        change(model)
    finally:
        sys.settrace(None)
    return next(moments)


def kill_at_random(home, original, change, kills):
    """Leave home/whole after an unbroken change, and home/0, home/1 and so on after changes that were killed."""
    change(shutil.copytree(original, home / "warm-up"))
    moments = _watched(change, shutil.copytree(original, home / "whole"), None)
    for number, moment in enumerate(random.Random(0).sample(range(moments), kills)):
        model = shutil.copytree(original, home / str(number))
        assert status_of(forked(_watched, change, model, moment)) == KILLED


def _insist(*words):
    """A job that tries again for as long as it is told that another process has the model."""
    while "Another process is changing" in (ran := run(*words)).err:
        time.sleep(0.05)
    assert ran.status == 0, ran.err


def _update(model, tables):
    for table in tables:
        _insist("learn", model, table)
        _insist("prune", model, "--keep", 1)


def _serve(model, texts, answers, stop):
    with answers.open("w") as file:
        for last in iter(stop.exists, None):
            opened = perdure.load(model)
            print(json.dumps([opened.version, [each.label for each in opened.predict(texts)]]), file=file)
            if last:
                return
            time.sleep(0.02)


def learn_at_once(model, jobs, texts, answers):
    """Each job learns its tables in turn and prunes, while another process predicts and notes what it was told."""
    _update(shutil.copytree(model, model.with_name("warm-up")), jobs[0][:1])
    stop = answers.with_name("stop")
    server = forked(_serve, model, texts, answers, stop)
    statuses = [status_of(job) for job in [forked(_update, model, tables) for tables in jobs]]
    stop.touch()
    assert not any([*statuses, status_of(server)])
