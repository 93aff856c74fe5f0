"""The commands of a model's owner."""

import json
import os
from typing import Annotated

import typer
from typer import Argument, Option

import perdure
from perdure.cli.completion import recipes
from perdure.cli.options import Device, InputColumn, Json, LabelColumn, Mlflow, Settings, TensorBoard, pairs
from perdure.cli.text import answer, dumped, plain, tell
from perdure.errors import PerdureError

REFUSED = 3

Model = Annotated[str, Argument(metavar="MODEL", help="The model's folder.")]
Data = Annotated[str, Argument(metavar="DATA", help="A folder with one subfolder of images per class, or a table.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="List unusable inputs and go on without them.")]


def demo(
    out: Annotated[str | None, Option(metavar="DIR", help="Where to write the model and report.")] = None,
) -> None:
    """See the whole job on handwritten digits, with no download."""
    perdure.demo(out, lambda line: answer([plain(line)]))


def learn(
    model: Model,
    data: Data,
    new: Annotated[bool, Option("--new", help="Create the model.")] = False,
    recipe: Annotated[
        str | None,
        Option("--recipe", metavar="RECIPE", help="With --new: a name or a TOML file.", autocompletion=recipes),
    ] = None,
    backbone: Annotated[str | None, Option(metavar="NAME", help="With --new: a timm name or Hugging Face id.")] = None,
    checkpoint: Annotated[
        str | None,
        Option("--from", metavar="CHECKPOINT", help="With --new: a timm or transformers classifier to adopt."),
    ] = None,
    holdout: Annotated[str | None, Option(metavar="DATA", help="More examples to judge the update on.")] = None,
    settings: Settings = None,
    force: Annotated[bool, Option("--force", help="Accept the update even if the gate refuses it.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Train and judge, and store nothing.")] = False,
    skip_bad: SkipBad = False,
    input_column: InputColumn = None,
    label_column: LabelColumn = None,
    device: Device = None,
    tensorboard: TensorBoard = None,
    mlflow: Mlflow = None,
    as_json: Json = False,
) -> None:
    """Learn a batch, unless it harms the old classes."""
    from perdure.cli import show

    result = perdure.learn(
        model,
        data,
        new=new,
        recipe=recipe,
        backbone=backbone,
        checkpoint=checkpoint,
        holdout=holdout,
        settings=pairs(settings),
        force=force,
        dry_run=dry_run,
        skip_bad=skip_bad,
        input_column=input_column,
        label_column=label_column,
        device=device,
        tensorboard=tensorboard,
        mlflow=mlflow,
    )
    answer(dumped(result) if as_json else show.learned(result))
    if not result.accepted:
        raise typer.Exit(REFUSED)


def predict(
    model: Model,
    inputs: Annotated[list[str] | None, Argument(metavar="[INPUT]...", help="Images, folders or tables.")] = None,
    text: Annotated[list[str] | None, Option(metavar="STRING", help="A text to classify. May be repeated.")] = None,
    top: Annotated[int | None, Option(metavar="K", min=1, help="Give the K likeliest classes.")] = None,
    task: Annotated[int | None, Option(metavar="N", min=1, help="Choose among the classes of the Nth batch.")] = None,
    false_alarms: Annotated[
        float | None, Option(metavar="RATE", help="The share of known inputs that may be marked unknown.")
    ] = None,
    csv: Annotated[str | None, Option(metavar="FILE", help="Write the answers there, for a spreadsheet.")] = None,
    skip_bad: SkipBad = False,
    input_column: InputColumn = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Classify inputs: one line each, in order."""
    from perdure.api import sheets
    from perdure.api.arguments import as_path
    from perdure.cli import show

    if not inputs and not text:
        raise PerdureError("There is nothing to predict. Name images, folders or a table, or give --text.")
    paths = [as_path(name, "INPUT") for name in inputs or ()]
    sheet = None if csv is None else sheets.place_for(csv, model, paths)
    opened = perdure.load(model, device=device)
    if opened.kind == "vector":
        raise PerdureError(f"{model} takes vectors, which only Python can give it: use perdure.predict.")
    if text and opened.kind != "text":
        raise PerdureError(f"--text needs a model of texts, and {model} takes {opened.kind}s.")
    if opened.kind == "text" and (missing := [path for path in paths if not os.path.lexists(path)]):
        raise PerdureError(f"There is no table at {missing[0]}. Check the path, or give a text with --text.")
    results = opened.predict(
        [*paths, *(text or ())],
        top=top,
        task=task,
        false_alarms=false_alarms,
        skip_bad=skip_bad,
        input_column=input_column,
    )
    if sheet:
        sheets.write_csv(sheet, results)
        tell(f"Wrote {sheet}.")
    if as_json or not sheet:
        answer(json.dumps(result.as_dict()) if as_json else show.prediction(result) for result in results)
    tell(show.unknown_share(results))


def evaluate(
    model: Model,
    data: Data,
    version: Annotated[int | None, Option(metavar="N", min=1, help="By default, the current one.")] = None,
    csv: Annotated[str | None, Option(metavar="FILE", help="Write the inputs that it got wrong there.")] = None,
    skip_bad: SkipBad = False,
    input_column: InputColumn = None,
    label_column: LabelColumn = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Measure accuracy on labelled data, class by class."""
    from perdure.api import sheets
    from perdure.api.arguments import as_path
    from perdure.cli import show

    sheet = None if csv is None else sheets.place_for_mistakes(csv, model, as_path(data, "DATA"))
    result = perdure.evaluate(
        model,
        data,
        version=version,
        skip_bad=skip_bad,
        input_column=input_column,
        label_column=label_column,
        device=device,
    )
    if sheet:
        sheets.write_mistakes(sheet, result.mistakes)
        tell(f"Wrote {sheet}.")
    answer(dumped(result) if as_json else show.evaluation(result))


def log(model: Model, as_json: Json = False) -> None:
    """Show every version, refusal and rollback."""
    from perdure.cli import show

    result = perdure.log(model)
    answer(dumped(result) if as_json else show.log(result))


def rollback(
    model: Model,
    version: Annotated[int | None, Argument(metavar="[VERSION]", help="By default, the current one's parent.")] = None,
) -> None:
    """Make another version current. Nothing is deleted."""
    answer([f"Version {perdure.rollback(model, version)} is current."])


def prune(
    model: Model,
    keep: Annotated[
        int | None,
        Option(metavar="N", min=1, help="How many versions stay. By default 2, but none with a dropped class."),
    ] = None,
    probe: Annotated[bool, Option("--probe", help="Delete their probe too.")] = False,
) -> None:
    """Delete the weights and stored inputs of old versions, for good."""
    from perdure.cli import show

    answer(show.pruned(perdure.prune(model, keep=keep, probe=probe)))


def export(
    model: Model,
    out: Annotated[str, Argument(metavar="OUT", help="The file to write.")],
    format: Annotated[str | None, Option(metavar="onnx|safetensors", help="By default, as OUT ends, or onnx.")] = None,
    int8: Annotated[bool, Option("--int8", help="Round the backbone's weights to 8 bits.")] = False,
) -> None:
    """Write the current version as a file to ship."""
    result = perdure.export(model, out, format=format, int8=int8)
    answer([plain(f"Wrote version {result.version} as {' and '.join(map(str, result.files))}.")])
    if result.checked:
        answer([f"It gives the model's own label for {result.agreed} of {result.checked} probe inputs."])


def classes(
    model: Model,
    rename: Annotated[tuple[str, str] | None, Option(metavar="OLD NEW", help="Rename one, in a new version.")] = None,
    merge: Annotated[tuple[str, str] | None, Option(metavar="FROM INTO", help="Make one class of two.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="NAME", help="Remove a class. May be repeated.")] = None,
    add: Annotated[
        list[str] | None, Option(metavar="NAME", help="Add a class by its name alone, on CLIP. May be repeated.")
    ] = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """List the class names in output order, or edit them."""
    from perdure.cli import show_merges

    if sum(map(bool, (rename, merge, drop, add))) > 1:
        raise PerdureError("--rename, --merge, --drop and --add each make a version. Give one at a time.")
    done = ""
    if merge:
        done = show_merges.edited(perdure.merge_classes(model, *merge, device=device))
    if drop:
        done = show_merges.edited(perdure.drop_classes(model, drop, device=device))
        done += "\nEarlier versions still hold what was dropped, so you can roll back. `perdure prune` deletes them."
    if rename:
        done = f"Version {perdure.rename_class(model, *rename)} is current."
    if add:
        result = perdure.add_classes(model, add, device=device)
        answer(dumped(result) if as_json else show_merges.merged(result))
        return
    names = perdure.classes(model)
    answer([json.dumps({"classes": names})] if as_json else map(plain, names))
    if done:
        tell(done)  # last, where a long list cannot push it off the screen


def merge(
    out: Annotated[str, Argument(metavar="OUT", help="The new model's folder.")],
    models: Annotated[list[str], Argument(metavar="MODEL MODEL...", help="Models with one recipe and backbone.")],
    rule: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="average, fisher, regmean, magmax, task-arithmetic, ties or dare. By default, the recipe's own.",
        ),
    ] = None,
    scale: Annotated[float | None, Option(metavar="X", help="The factor on the last four rules' result.")] = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Join models that were taught different classes."""
    from perdure.cli import show_merges

    result = perdure.merge(out, *models, rule=rule, scale=scale, device=device)
    answer(dumped(result) if as_json else show_merges.merged(result))
