"""A version that differs from its parent in one class's name."""

from perdure.auditing.verdict import Verdict
from perdure.store.marks import Marks
from perdure.store.records import Decision
from perdure.store.writer import Writer


def rename(writer: Writer, old: str, new: str) -> int:
    """Everything stored refers to a class by its position, so the weights and the probe are shared as they are."""
    parent = writer.version()
    made = next(x.decision for x in writer.index.events if x.version == parent.number and x.decision)
    decision = Decision(
        new_classes=(),
        returning_classes=(),
        examples=0,
        choices=(),
        verdict=_renamed(writer.decision(made).verdict, {old: new}),
        renamed={old: new},
    )
    version = parent.model_copy(
        update={
            "number": writer.index.next_number,
            "parent": parent.number,
            "classes": tuple(new if name == old else name for name in parent.classes),
            "tasks": (),
            "forced": False,
            "places": None,
            "files": parent.files.model_copy(update={"ledger": writer.put(Marks.joined([]).dump()), "update": None}),
        }
    )
    writer.accept(version, decision)
    return version.number


def _renamed(verdict: Verdict, names: dict[str, str]) -> Verdict:
    """The parent's figures still hold. What it found or warned of is not said again."""

    def now(name: str) -> str:
        return names.get(name, name)

    confusions = [
        x.model_copy(update={"label": now(x.label), "predicted": now(x.predicted)}) for x in verdict.confusions
    ]
    nothing_compared = dict.fromkeys(("old_before", "old_among_old", "old_among_all", "new"))
    return verdict.model_copy(
        update={
            "findings": (),
            "slipping": (),
            "drift": None,
            "summary": verdict.summary.model_copy(update=nothing_compared),
            "unjudged": tuple(map(now, verdict.unjudged)),
            "per_class": {now(name): x.model_copy(update={"before": None}) for name, x in verdict.per_class.items()},
            "confusions": tuple(confusions),
        }
    )
