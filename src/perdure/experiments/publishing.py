"""The model that a run leaves."""

from pathlib import Path

import numpy as np

from perdure.auditing.answers import blank
from perdure.auditing.evidence import Evidence
from perdure.auditing.gate import measured
from perdure.core.task import Inputs
from perdure.data.intake import fingerprint
from perdure.data.spool import Spool
from perdure.engine.learner import Learner, libraries
from perdure.experiments.experiment import Experiment
from perdure.settings.spec import GateSpec
from perdure.store.answers import dump_answers
from perdure.store.marks import Marks
from perdure.store.records import Decision, Files, Version
from perdure.store.writer import creating


def publish(path: Path, learner: Learner, experiment: Experiment, logits: np.ndarray, inputs: Inputs) -> None:
    """One version, with no probe. Its log shows its accuracy on the scored examples, and no gate ran."""
    setup, curriculum, train = experiment.setup, experiment.curriculum, experiment.curriculum.train
    portions = [train, curriculum.held_out] if learner.method.frozen else [train]
    taught, ledger = np.concatenate([portion.labels for portion in portions]), Marks.joined([])
    if isinstance(inputs, Spool):
        # The user's own examples may come again in a later batch.
        rows, intake = (row for portion in portions for row in portion.rows.tolist()), learner.net.backbone.intake
        ledger = Marks(np.array([fingerprint(inputs.item(row), intake) for row in rows], np.uint64), taught)
    evidence = Evidence.alone(setup.classes, curriculum.scored.labels, logits, taught)
    decision = Decision(
        new_classes=setup.classes,
        returning_classes=(),
        examples=len(taught),
        choices=tuple(learner.method.choices),
        verdict=measured(evidence, experiment.recipe[GateSpec]),
    )
    with creating(path) as writer:
        version = Version(
            number=1,
            parent=None,
            classes=setup.classes,
            examples=tuple(np.bincount(taught).tolist()),
            tasks=tuple(np.unique(train.labels[train.tasks == k]).tolist() for k in range(setup.tasks)),
            recipe={key: value for key, value in setup.settings.items() if not key.startswith("benchmark.")},
            backbone=learner.backbone,
            libraries=libraries(),
            forced=False,
            files=Files(
                **learner.save(writer, None),
                ledger=writer.put(ledger.dump()),
                answers=writer.put(dump_answers(ledger.fingerprints[:0], blank(0), ())),
                probe=None,
                probe_inputs={},
            ),
        )
        writer.accept(version, decision)
