"""A trace as TensorBoard's event files. Each is written whole, and unlike those of its own writer names no host."""

import io
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from perdure.files import atomic
from perdure.tracking.traces import Trace


def write(folder: Path, trace: Trace) -> None:
    atomic.make_folder(folder / trace.name)
    for number, part in enumerate(trace.parts):
        if (path := folder / trace.name / f"events.out.tfevents.{number:010}.perdure").exists():
            continue
        time, content = part.time.timestamp(), io.BytesIO()
        events = [Event(wall_time=time, file_version="brain.Event:2")]
        if not number:
            events.append(Event(wall_time=time, summary=hparams_pb(trace.settings, start_time_secs=time)))
        for metric, step, value in part.points:
            summary = Summary(value=[Summary.Value(tag=metric, simple_value=value)])
            events.append(Event(wall_time=time, step=step, summary=summary))
        for event in events:
            RecordWriter(content).write(event.SerializeToString())
        atomic.write(path, content.getvalue())
