"""The commands of a researcher."""

from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

import perdure
from perdure.cli.completion import recipes
from perdure.cli.options import Device, InputColumn, Json, LabelColumn, Mlflow, Settings, TensorBoard, pairs
from perdure.cli.text import answer, dumped
from perdure.launcher import launched_rank

if TYPE_CHECKING:
    from perdure.auditing.runs import Preset, Scenario

Out = Annotated[str, Option("--out", metavar="DIR", help="The folder for the results.")]
DataSet = Annotated[str | None, Option("--data", metavar="DIR", help="Where the data set is. Unset, it is downloaded.")]


def run(
    recipe: Annotated[
        str, Argument(metavar="RECIPE", help="A name, such as er+weighted, or a TOML file.", autocompletion=recipes)
    ],
    benchmark: Annotated[str, Argument(metavar="BENCHMARK", help="A data set and its cut, such as cifar100-10.")],
    out: Out,
    data: DataSet = None,
    scenario: Annotated[str | None, Option(metavar="class|task|domain", help="By default, class.")] = None,
    preset: Annotated[str, Option(metavar="reduced|paper", help="Minutes on a CPU, or the full protocol.")] = "reduced",
    seed: Annotated[int | None, Option(metavar="N", help="By default, 0.")] = None,
    settings: Settings = None,
    input_column: InputColumn = None,
    label_column: LabelColumn = None,
    device: Device = None,
    tensorboard: TensorBoard = None,
    mlflow: Mlflow = None,
    as_json: Json = False,
) -> None:
    """Run a recipe on a benchmark and audit it. Repeat it to resume."""
    from perdure.cli import show_audits

    result = perdure.run(
        recipe,
        benchmark,
        out,
        data=data,
        scenario=cast("Scenario | None", scenario),
        preset=cast("Preset", preset),
        seed=seed,
        settings=pairs(settings),
        input_column=input_column,
        label_column=label_column,
        device=device,
        tensorboard=tensorboard,
        mlflow=mlflow,
    )
    if not launched_rank():
        answer(dumped(result) if as_json else show_audits.audit(result))


def grid(
    file: Annotated[str, Argument(metavar="FILE", help="A TOML file of recipes, settings, seeds and orders.")],
    out: Out,
    data: DataSet = None,
    input_column: InputColumn = None,
    label_column: LabelColumn = None,
    device: Device = None,
    jobs: Annotated[int, Option(metavar="N", help="Runs at once, each on a GPU or a share of the cores.")] = 1,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")] = None,
    tensorboard: TensorBoard = None,
    mlflow: Mlflow = None,
    as_json: Json = False,
) -> None:
    """Do many runs and compare them. Finished runs are skipped."""
    from perdure.cli import show_audits

    result = perdure.grid(
        file,
        out,
        data=data,
        input_column=input_column,
        label_column=label_column,
        device=device,
        jobs=jobs,
        scheduler=scheduler,
        tensorboard=tensorboard,
        mlflow=mlflow,
    )
    answer(dumped(result) if as_json else show_audits.study(result))


def audit(
    paths: Annotated[
        list[str], Argument(metavar="PATH...", help="A run, a grid, a matrix (.npy, .csv, .json) or logits (.npz).")
    ],
    as_json: Json = False,
) -> None:
    """Tell learning from retention in runs, and compare them."""
    from perdure.api.arguments import as_path
    from perdure.cli import show_audits

    result = perdure.compare(*paths)
    alone = len(paths) == 1 and result.runs[0].path == str(as_path(paths[0], "PATH"))
    whole = result.runs[0] if alone else result
    answer(dumped(whole) if as_json else show_audits.study(result))
