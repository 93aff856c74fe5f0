"""The model that a run leaves."""

from pathlib import Path

import numpy as np

from perdure.auditing.answers import blank
from perdure.auditing.evidence import Evidence
from perdure.auditing.gate import judge
from perdure.engine.learner import Learner, libraries
from perdure.experiments.experiment import Experiment
from perdure.settings.spec import GateSpec
from perdure.store.answers import dump_answers
from perdure.store.marks import Marks
from perdure.store.records import Decision, Files, Version
from perdure.store.writer import creating


def publish(path: Path, learner: Learner, experiment: Experiment, logits: np.ndarray) -> None:
    """One version, with no probe and no ledger. Its log shows its accuracy on the scored examples, and no gate ran."""
    setup, curriculum, train = experiment.setup, experiment.curriculum, experiment.curriculum.train
    taught = np.concatenate([train.labels, *([curriculum.held_out.labels] if learner.method.frozen else [])])
    none = np.empty(0, np.int64)
    evidence = Evidence(
        setup.classes, curriculum.scored.labels, logits, (), none, none, taught, np.full(len(taught), -1)
    )
    decision = Decision(
        new_classes=setup.classes,
        returning_classes=(),
        examples=len(taught),
        choices=tuple(learner.method.choices),
        verdict=judge(evidence, experiment.recipe[GateSpec]).model_copy(update={"findings": ()}),
    )
    with creating(path) as writer:
        nothing = Marks.joined([])
        version = Version(
            number=1,
            parent=None,
            classes=setup.classes,
            examples=np.bincount(taught).tolist(),
            tasks=tuple(np.unique(train.labels[train.tasks == k]).tolist() for k in range(setup.tasks)),
            recipe={key: value for key, value in setup.settings.items() if not key.startswith("benchmark.")},
            backbone=learner.backbone,
            libraries=libraries(),
            forced=False,
            files=Files(
                **learner.save(writer, None),
                ledger=writer.put(nothing.dump()),
                answers=writer.put(dump_answers(nothing.fingerprints, blank(0), ())),
                probe=None,
                probe_inputs={},
            ),
        )
        writer.accept(version, decision)
