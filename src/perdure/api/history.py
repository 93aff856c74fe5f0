"""log, rollback and classes: the verbs that read or move a model's history. None imports torch."""

import os

from perdure.api.arguments import as_class_names, as_count, as_model, check_classes
from perdure.api.results import Log, LoggedEvent, LoggedVersion
from perdure.errors import PerdureError
from perdure.store import renaming
from perdure.store.store import Store
from perdure.store.writer import changing


def log(model: str | os.PathLike[str]) -> Log:
    """Every version and everything that happened to the model, oldest first."""
    return Store(as_model(model)).steadily(_log)


def _log(store: Store) -> Log:
    versions, events = [], []
    for event in store.index.events:
        decision = store.decision(event.decision) if event.decision else None
        new_classes = list(decision.new_classes) if decision else []
        reasons = [finding.evidence for finding in decision.verdict.findings] if decision else []
        events.append(LoggedEvent(**event.model_dump(exclude={"decision"}), new_classes=new_classes, reasons=reasons))
        if decision and event.action != "refused":
            version, overall = store.version(event.version), decision.verdict.summary.overall
            versions.append(
                LoggedVersion(
                    version=version.number,
                    parent=version.parent,
                    classes=list(version.classes),
                    new_classes=new_classes,
                    examples=decision.examples,
                    time=event.time,
                    forced=version.forced,
                    held_out_accuracy=overall.value if overall else None,
                    drift=decision.verdict.drift,
                    renamed=decision.renamed,
                    merged=decision.merged,
                    dropped=list(decision.dropped),
                    pruned=version.number in store.index.pruned,
                    recipe=version.recipe,
                )
            )
    return Log(current=events[-1].version, versions=versions, events=events)


def rollback(model: str | os.PathLike[str], version: int | None = None) -> int:
    """Make the current version's parent current, or the version named. Nothing is deleted. Returns its number."""
    version = None if version is None else as_count(version, "VERSION")
    with changing(as_model(model)) as writer:
        if version is None and (version := writer.version().parent) is None:
            raise PerdureError(f"{model} is at its first version, so there is nothing to roll back to.")
        target = writer.whole(version)
        if target.number != writer.index.current:
            # A rollback must not swap a version that works for one that is damaged.
            writer.check(target)
            writer.move_to(target.number)
        return target.number


def rename_class(model: str | os.PathLike[str], old: str, new: str) -> int:
    """Make a version in which a class has another name. Returns its number."""
    old, new = as_class_names([old, new])
    with changing(as_model(model)) as writer:
        check_classes(model, [old], names := writer.version().classes)
        if taken := [name for name in names if name != old and name.lower() == new.lower()]:
            raise PerdureError(
                f"{model} already has a class {taken[0]!r}. Choose a name that differs in more than case, or make "
                "one class of the two with --merge."
            )
        return writer.version().number if old == new else renaming.rename(writer, old, new)


def classes(model: str | os.PathLike[str]) -> list[str]:
    """The current version's class names, in output order."""
    return list(Store(as_model(model)).steadily(Store.version).classes)
