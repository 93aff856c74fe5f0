"""The options that an owner's commands and a researcher's share."""

from typing import Annotated

from typer import Option

from perdure.errors import PerdureError

Json = Annotated[bool, Option("--json", help="Print JSON.")]
InputColumn = Annotated[str | None, Option(metavar="NAME", help="The table's column of texts or images.")]
LabelColumn = Annotated[str | None, Option(metavar="NAME", help="The table's column of labels.")]
Device = Annotated[str | None, Option("--device", metavar="NAME", help="cpu, cuda or cuda:N. By default, the best.")]
TensorBoard = Annotated[str | None, Option(metavar="DIR", help="Write the figures there, for TensorBoard.")]
Mlflow = Annotated[str | None, Option(metavar="STORE", help="Log the figures to MLflow: a SQLite file or a URI.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting.")]


def pairs(settings: list[str] | None) -> dict[str, str]:
    if bare := [setting for setting in settings or () if "=" not in setting]:
        raise PerdureError(f"--set takes KEY=VALUE, such as gate.tolerance=0.05, not {bare[0]!r}.")
    return {key.strip(): value.strip() for key, value in (setting.split("=", 1) for setting in settings or ())}
