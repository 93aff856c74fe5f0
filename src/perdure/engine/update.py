"""An update: one step on a stored model, between the probe and the gate."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch
from safetensors.torch import load, save

from perdure import progress
from perdure.auditing.answers import measure
from perdure.auditing.evidence import Baseline, Evidence
from perdure.auditing.gate import judge
from perdure.core.streams import derive
from perdure.core.task import Examples, Task
from perdure.data.holdout import Division, divide
from perdure.data.probe import Probe
from perdure.data.source import Source
from perdure.data.spool import Listed, Spool
from perdure.engine.gauge import MOST_EARLIER, Gauge, witnesses
from perdure.engine.learner import Learner, libraries
from perdure.engine.step import step
from perdure.errors import listing
from perdure.nets.prefix import Prefixed
from perdure.settings.spec import GateSpec, General, ProbeSpec, TrainSpec
from perdure.store import ancestry
from perdure.store.answers import dump_answers, read_baseline
from perdure.store.marks import UNKNOWN, Marks
from perdure.store.records import Decision, Files, Version
from perdure.store.writer import Writer

FEWEST_WITNESSES = 8
"""With fewer old examples in the probe, features are compared on the batch's own."""


def update(
    writer: Writer,
    learner: Learner,
    data: Source,
    holdout: Source | None,
    *,
    force: bool,
    skip_bad: bool,
    dry_run: bool = False,
) -> Decision | None:
    """Learn a batch, judge the result, and commit it or the refusal. None if the batch holds nothing new."""
    with closing(Spool(writer.scratch, learner.net.backbone)) as spool:
        listed = spool.take_in(data, skip_bad)
        given = spool.take_in(holdout, skip_bad) if holdout else None
        return _Update(writer, learner, spool, listed).run(given, tabular=data.tabular, force=force, dry_run=dry_run)


@dataclass(frozen=True)
class _HeldOut:
    """The old probe, then what the batch adds to it, what it holds out just this once, and the user's own holdout."""

    examples: Examples
    marks: Marks
    rows: dict[int, int]
    """Where they are in the spool, by fingerprint. An old one is there only if the backbone moves."""
    old: np.ndarray
    kept: np.ndarray
    spent: np.ndarray
    given: np.ndarray

    @property
    def probe(self) -> np.ndarray:
        return np.concatenate([self.old, self.kept])

    def take(self, rows: np.ndarray) -> Examples:
        return self.examples.take(torch.from_numpy(rows))


class _Update:
    def __init__(self, writer: Writer, learner: Learner, spool: Spool, listed: Listed) -> None:
        self.writer, self.learner, self.spool, self.listed = writer, learner, spool, listed
        self.net, self.method, self.recipe = learner.net, learner.method, learner.method.recipe
        self.lineage = list(writer.lineage())
        self.parent = self.lineage[0] if self.lineage else None
        self.known = tuple(self.net.classes)
        self.names = tuple(sorted(set(listed.names)))
        self.classes = tuple(dict.fromkeys(self.known + self.names))
        self.batch = self._marks(listed)
        self.learned = ancestry.learned(writer, self.parent) if self.parent else Marks.joined([])
        self.probe = Probe.load(writer, self.parent.files) if self.parent else Probe()
        self.index = sum(len(each.tasks) for each in self.lineage)
        self.moves = self.method.moves(self.net, self.index)
        self.inputs = self.method.fed(self.net, spool, writer.scratch) if self.moves else spool
        self.tokens = self.inputs if isinstance(self.inputs, Prefixed) else None

    def run(self, holdout: Listed | None, *, tabular: bool, force: bool, dry_run: bool) -> Decision | None:
        division = self._divide()
        if not len(division.unlearned) or self._learned_under_former_names():
            return None
        self._note_oddities(division)
        if self.parent:
            self.learner.recall(self.writer, self.parent)
        held = self._hold_out(division, holdout)
        baselines = list(self._baselines(held))
        train = self._examples(self.listed.rows[division.train], self.batch[division.train])
        validation = held.take(np.concatenate([held.kept, held.spent]))
        task = Task(self.index, self.names, train, held.examples, known=len(self.known), validation=validation)
        task = replace(task, given=torch.from_numpy(held.given))
        watched = witnesses(held.take(held.old) if len(held.old) >= FEWEST_WITNESSES else train)
        gauge = self._gauge(watched) if self.parent else None
        scores = step(self.method, self.net, task).numpy()
        drift = gauge.finish(self.method, self.net, self.index, watched) if gauge else None
        spent = held.take(held.spent)
        if self.method.frozen:
            held = replace(held, examples=self.net.encoded(held.examples))
        self.method.absorb(self.net, held.take(held.probe), spent)
        if self.method.frozen:
            # The current version answered the user's holdout with its served head, so the candidate does too.
            scores[held.given] = self.net.scores(held.take(held.given)).numpy()

        evidence = Evidence(
            self.classes,
            held.marks.classes,
            scores,
            baselines,
            fresh=np.concatenate([held.kept, held.spent]),
            given=held.given,
            batch_labels=self.batch.classes,
            batch_former=division.former,
            tabular=tabular,
            frozen=self.method.frozen and TrainSpec not in self.recipe,
            temperature=float(self.net.temperature),
            drift=drift,
        )
        taught_now = np.unique(self.batch.classes[division.unlearned])
        decision = Decision(
            new_classes=self.classes[len(self.known) :],
            returning_classes=evidence.names(taught_now[taught_now < len(self.known)]),
            examples=len(division.unlearned),
            choices=tuple(self.method.choices),
            verdict=judge(evidence, self.recipe[GateSpec]),
        )
        if dry_run:
            return decision
        refused = bool(decision.verdict.findings)
        if force or not refused:
            named = [self.classes.index(slip.name) for slip in decision.verdict.slipping]
            answers = dump_answers(held.marks.fingerprints, evidence.answers, named)
            self.writer.accept(self._version(division, held, answers, gauge, forced=refused), decision)
        elif self.parent:
            self.writer.refuse(decision)
        return decision

    def _learned_under_former_names(self) -> bool:
        """A job may be retried after one of its classes was renamed or merged."""
        places = ancestry.former_places(self.writer, self.parent) if self.parent else {}
        labels = np.array([places.get(name, UNKNOWN) for name in self.listed.names], np.int64)
        return bool(np.isin(Marks(self.batch.fingerprints, labels).pairs(), self.learned.pairs()).all())

    def _gauge(self, watched: Examples) -> Gauge:
        gauge, names = Gauge(), [version.files.update for version in self.lineage[:MOST_EARLIER]]
        if earlier := [load(self.writer.read(name))["sketch"] for name in reversed(names) if name]:
            gauge.updates = torch.stack(earlier)
        gauge.start(self.method, self.net, self.index, watched)
        return gauge

    def _marks(self, listed: Listed) -> Marks:
        positions = {name: position for position, name in enumerate(self.classes)}
        return Marks(listed.fingerprints, np.array([positions.get(name, UNKNOWN) for name in listed.names], np.int64))

    def _examples(self, rows: np.ndarray, marks: Marks) -> Examples:
        return Examples.at(self.inputs, torch.from_numpy(rows), torch.from_numpy(marks.classes))

    def _divide(self) -> Division:
        settings = self.recipe[ProbeSpec]
        return divide(
            self.batch,
            self.learned,
            self.probe.marks,
            most=settings.per_class,
            room=0 if settings.keep == "nothing" else settings.per_class,
            frozen=self.method.frozen,
            salt=derive(self.recipe[General].seed, "held out"),
        )

    def _note_oddities(self, division: Division) -> None:
        if self.method.frozen and (repeated := len(self.batch) - len(division.unlearned)):
            progress.note(f"Skipped {repeated:,} examples that the model has already learned.")
        counts = np.bincount(self.batch.classes)
        if single := [self.classes[label] for label in np.flatnonzero(counts == 1) if label >= len(self.known)]:
            progress.note(f"New classes with only one example, which is little to learn from: {listing(single)}.")

    def _hold_out(self, division: Division, holdout: Listed | None) -> _HeldOut:
        parts = [(self.listed.rows[rows], self.batch[rows]) for rows in (division.kept, division.spent)]
        parts.append(self._usable(holdout or Listed(np.empty(0, np.int64), np.empty(0, np.uint64), [])))
        old = self.probe.marks[division.staying]
        rows, added = np.concatenate([rows for rows, _ in parts]), Marks.joined(marks for _, marks in parts)
        marks, spooled = Marks.joined([old, added]), added
        if not self.moves:
            features = self.net.all_features(self._examples(rows, added))
            if self.probe.features is not None:
                features = torch.cat([torch.from_numpy(self.probe.features[division.staying]), features])
            examples = Examples(features, torch.from_numpy(marks.classes), encoded=True)
        else:
            rows = np.concatenate([self.probe.spool(self.writer, self.spool, self.tokens)[division.staying], rows])
            examples, spooled = self._examples(rows, marks), marks
        places = dict(zip(spooled.fingerprints.tolist(), rows.tolist(), strict=True))
        ends = np.cumsum([len(old), len(division.kept), len(division.spent)])
        return _HeldOut(examples, marks, places, *np.split(np.arange(len(marks)), ends))

    def _usable(self, holdout: Listed) -> tuple[np.ndarray, Marks]:
        """The examples of the user's holdout that are a fair test, once each."""
        marks = self._marks(holdout)
        if unknown := sorted(set(holdout.names) - set(self.classes)):
            progress.note(f"Ignored classes of the holdout that the model does not have: {listing(unknown)}.")
        met = np.isin(marks.fingerprints, np.concatenate([self.learned.fingerprints, self.batch.fingerprints]))
        if met.any():
            progress.note(f"Ignored {met.sum():,} examples of the holdout that are also in this or an earlier batch.")
        rows = np.flatnonzero(~met & (marks.classes != UNKNOWN))
        rows = rows[np.unique(marks.fingerprints[rows], return_index=True)[1]]
        return holdout.rows[rows], marks[rows]

    def _baselines(self, held: _HeldOut) -> Iterator[Baseline]:
        """Earlier versions' answers, back to the last that was forced or regrouped, whose losses were accepted."""
        for version in self.lineage:
            baseline, labels = read_baseline(self.writer, version, held.marks.fingerprints), held.marks.classes
            if version is self.parent:
                # A frozen model's served head has also seen the probe, so only the user's holdout is a fair test of it.
                rows = held.given if self.method.frozen else np.arange(len(labels))
                rows = rows[(baseline.answers["label"][rows] != labels[rows]) & (labels[rows] < len(self.known))]
                scores = self.net.scores(held.take(rows)).numpy()
                baseline.answers[rows] = measure(scores, labels[rows], float(self.net.temperature))
            yield baseline
            if version.forced or version.places:
                return

    def _version(
        self, division: Division, held: _HeldOut, answers: bytes, gauge: Gauge | None, forced: bool
    ) -> Version:
        writer = self.writer
        probe = Probe(held.marks[held.probe])
        if self.method.frozen:
            probe = replace(probe, features=held.examples.inputs[torch.from_numpy(held.probe)].numpy())
        inputs = {}
        if self.recipe[ProbeSpec].keep == "inputs":
            inputs = self.probe.renewed_files(writer, probe.marks, self.spool, held.rows, self.tokens)
        added = self.batch[division.unlearned]
        # A model that an experiment made has counts but no ledger, so the ledgers cannot be counted instead.
        examples = np.bincount(added.classes, minlength=len(self.classes))
        if self.parent:
            examples[: len(self.known)] += self.parent.examples
        return Version(
            number=writer.index.next_number,
            parent=writer.index.current,
            classes=self.classes,
            examples=tuple(examples.tolist()),
            tasks=(np.unique(self.batch.classes).tolist(),),
            recipe=self.recipe.values(),
            backbone=self.learner.backbone,
            libraries=libraries(),
            forced=forced,
            files=Files(
                **self.learner.save(writer, self.parent),
                ledger=writer.put(added.dump()),
                answers=writer.put(answers),
                probe=probe.save(writer),
                probe_inputs=inputs,
                update=writer.put(save({"sketch": gauge.updates[-1]})) if gauge and len(gauge.updates) else None,
            ),
        )
