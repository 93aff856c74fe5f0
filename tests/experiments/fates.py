"""Ways for a grid's worker to die. Workers import them by name, which a test's own module does not have."""

from api import processes

from perdure.experiments import job
from perdure.experiments.course import Course

EPOCHS = [f"{task} {epoch}" for task in range(3) for epoch in (1, 2, 3)]


def mortal(*arguments):
    """As a worker does a run, but it lists each epoch, and is killed in one of er's, if no worker has been yet."""
    folder, watch = arguments[0].folder, Course.watch
    log = folder.parents[2] / f"{folder.parent.name}.epochs"

    def listing(course, task, stage, epoch):
        with log.open("a") as file:
            print(task.index, epoch, file=file)
        if log.stem == "er" and log.read_text().splitlines() == EPOCHS[:5]:
            processes.die()
        return watch(course, task, stage, epoch)

    Course.watch = listing
    try:
        job.do_as_worker(*arguments)
    finally:
        Course.watch = watch


def doomed(*arguments):
    processes.die()
