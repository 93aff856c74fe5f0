"""A trace as a run of MLflow. Its plain client adds no user name, source file or commit."""

import os

from perdure.tracking.traces import Trace

TOLD = "perdure.parts"
"""The tag that counts the parts which a run has."""


def write(uri: str, trace: Trace) -> None:
    # MLflow reports its use to its makers unless this is set before it is imported.
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client, title = MlflowClient(uri), os.environ.get("MLFLOW_EXPERIMENT_NAME") or "perdure"
    known = client.get_experiment_by_name(title)
    experiment = known.experiment_id if known else client.create_experiment(title)
    earlier = client.search_runs([experiment], f"attributes.run_name = '{trace.name}'")
    run = earlier[0] if earlier else client.create_run(experiment, run_name=trace.name)
    if (told := int(run.data.tags.get(TOLD, 0))) >= len(trace.parts):
        return
    metrics = [
        Metric(metric, value, int(1000 * part.time.timestamp()), step)
        for part in trace.parts[told:]
        for metric, step, value in part.points
    ]
    client.log_batch(run.info.run_id, metrics, [Param(*pair) for pair in trace.settings.items()], synchronous=True)
    client.set_tag(run.info.run_id, TOLD, len(trace.parts), synchronous=True)
    client.set_terminated(run.info.run_id)
