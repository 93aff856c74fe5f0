"""The probes of several models as one, and a version that is calibrated and measured on it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from perdure.auditing.evidence import Evidence
from perdure.auditing.gate import measured
from perdure.auditing.merged import Merged, Origin
from perdure.core.net import Net
from perdure.core.task import Examples
from perdure.data.probe import Probe
from perdure.data.spool import Spool
from perdure.engine.joining.members import Member, all_classes
from perdure.engine.learner import Learner, libraries
from perdure.engine.unknown import upkeep
from perdure.engine.unknown.sample import Sample
from perdure.nets.prefix import Prefixed
from perdure.ops.calibration import calibrate
from perdure.settings.spec import GateSpec, ProbeSpec
from perdure.store.answers import dump_answers, read_baseline
from perdure.store.marks import UNKNOWN, Marks, moved
from perdure.store.records import Decision, Files, Version
from perdure.store.writer import Writer


@dataclass(frozen=True)
class Past:
    """What a version is said to have learned."""

    parent: int | None
    ledger: Marks
    examples: np.ndarray
    """By class, with its ancestors'."""
    tasks: tuple[tuple[int, ...], ...]
    places: tuple[int, ...] | None = None
    merged: dict[str, str] = field(default_factory=dict)
    dropped: tuple[str, ...] = ()


class HeldOut:
    """The examples that every one of the models either held out or never met."""

    def __init__(self, members: Sequence[Member], learner: Learner, spool: Spool) -> None:
        self.members, self.learner, self.spool = members, learner, spool
        classes, settings = all_classes(members), learner.method.recipe[ProbeSpec]
        probes = [Probe.load(each.store, each.version.files) for each in members]
        pairs = list(zip(members, probes, strict=True))
        marks = Marks.joined(Marks(x.marks.fingerprints, m.stored_places(classes)[x.marks.classes]) for m, x in pairs)
        trained = [np.setdiff1d(each.learned(classes).fingerprints, x.marks.fingerprints) for each, x in pairs]
        chosen = np.sort(np.unique(marks.fingerprints, return_index=True)[1])
        chosen = chosen[~np.isin(marks.fingerprints[chosen], np.concatenate([marks.fingerprints[:0], *trained]))]
        chosen = chosen[marks.classes[chosen] != UNKNOWN]
        self.marks, labels = marks[chosen], torch.from_numpy(marks.classes[chosen])
        self.rows, net = np.empty(0, np.int64), learner.net
        inputs = learner.method.fed(net, spool, spool.folder) if learner.method.moves(net, 1) else spool
        self.tokens = inputs if isinstance(inputs, Prefixed) else None
        if pairs and settings.keep == "inputs":
            self.rows = np.concatenate([probe.spool(each.store, spool, self.tokens) for each, probe in pairs])[chosen]
        features = [probe.features for probe in probes if probe.features is not None]
        if features and len({each.version.files.top for each in members}) == 1:
            self.examples = Examples(torch.from_numpy(np.concatenate(features)[chosen]), labels, encoded=True)
        else:
            self.examples = Examples.at(inputs, torch.from_numpy(self.rows), labels)
            self.examples = net.encoded(self.examples) if features else self.examples
        # By fingerprint, so that a class that has two sources keeps some of each.
        order = np.lexsort((self.marks.fingerprints, self.marks.classes))
        rank = np.arange(len(order)) - np.searchsorted(self.marks.classes[order], self.marks.classes[order])
        self.kept, self.spent = (
            np.sort(order[room]) for room in (rank < settings.per_class, rank >= settings.per_class)
        )

    def commit(self, writer: Writer, past: Past, how: str, joined: Sequence[tuple[Net, Tensor, int]] = ()) -> Merged:
        """No gate stands in the way, since no batch is to blame. The figures say what each model's classes lost.

        `joined` are the nets that it was made of, as `upkeep.pool` takes them.
        """
        net, method, labels = self.learner.net, self.learner.method, self.marks.classes
        examples = net.encoded(self.examples)
        scores = net.scores(examples)
        if len(scores) and not method.keeps_temperature(net):
            net.temperature.fill_(calibrate(scores, self.examples.labels).temperature)
            net.tuned_on.fill_(len(scores) if len(net.classes) > 1 else 0)
        sample = Sample(examples.take(torch.arange(0)), frozen=False)
        if joined:
            upkeep.pool(net, joined)
        else:
            sample.watch(net)  # one model's backbone has not moved
        upkeep.renew(net, sample, examples, method.frozen)
        spent = self.examples.take(torch.from_numpy(self.spent))
        if self.tokens and len(spent):
            spent = Examples.at(self.tokens, torch.from_numpy(self.rows[self.spent]), spent.labels)
        method.absorb(net, self.examples.take(torch.from_numpy(self.kept)), spent)
        taught = np.arange(len(net.classes)).repeat(past.examples)
        evidence = Evidence.alone(net.classes, labels, scores.numpy(), taught, float(net.temperature))
        known = len(writer.version(past.parent).classes) if past.parent else 0
        decision = Decision(
            new_classes=tuple(net.classes[known:]),
            returning_classes=(),
            examples=0 if past.parent else len(taught),
            choices=tuple(method.choices) if past.places else (how, *method.choices),
            merged=past.merged,
            dropped=past.dropped,
            verdict=measured(evidence, method.recipe[GateSpec]),
        )
        version = Version(
            number=writer.index.next_number,
            parent=past.parent,
            classes=tuple(net.classes),
            examples=tuple(past.examples.tolist()),
            tasks=past.tasks,
            recipe=method.recipe.values(),
            backbone=self.learner.backbone,
            libraries=libraries(),
            forced=False,
            places=past.places,
            files=self._files(writer, past.ledger, dump_answers(self.marks.fingerprints, evidence.answers, ())),
        )
        origins = [self._origin(member, evidence.predictions == labels) for member in self.members]
        writer.accept(version, decision)
        return Merged(version=version.number, classes=net.classes, how=how, origins=origins)

    def _files(self, writer: Writer, ledger: Marks, answers: bytes) -> Files:
        marks, kept = self.marks[self.kept], torch.from_numpy(self.kept)
        probe = Probe(marks, self.examples.inputs[kept].numpy() if self.examples.encoded else None)
        rows = dict(zip(self.marks.fingerprints.tolist(), self.rows.tolist(), strict=False))
        return Files(
            **self.learner.save(writer, None),
            ledger=writer.put(ledger.dump()),
            answers=writer.put(answers),
            probe=probe.save(writer),
            probe_inputs=Probe().renewed_files(writer, marks, self.spool, rows, self.tokens) if rows else {},
        )

    def _origin(self, member: Member, right: np.ndarray) -> Origin:
        answers = read_baseline(member.store, member.version, self.marks.fingerprints).predictions
        met = answers >= 0
        was_right = moved(answers[met], member.stored_places(self.learner.net.classes)) == self.marks.classes[met]
        return Origin(
            model=str(member.store.path),
            version=member.version.number,
            classes=len(member.version.classes),
            n=int(met.sum()),
            before=was_right.mean() if met.any() else None,
            after=right[met].mean() if met.any() else None,
        )
