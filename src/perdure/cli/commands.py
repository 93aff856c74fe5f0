"""The list of commands, and those that an owner and a researcher both use.

Each command imports what it prints with, so that none waits for another's libraries. Paths are taken as str, because
Path would turn an empty one into the current folder.
"""

from typing import Annotated

import typer
from typer import Argument, Option

import perdure
from perdure.cli import owner, researcher
from perdure.cli.completion import recipes
from perdure.cli.text import answer, plain, table

app = typer.Typer(
    help="Teach a deployed classifier new classes without forgetting the old ones, and prove it.",
    epilog="Exit status: 0 done; 2 bad input, with nothing changed; 3 the gate refused the update.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        answer([f"perdure {version('perdure')}"])
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, Option("--version", callback=_version, help="Show the version and exit.")] = False,
) -> None:
    pass


def report(
    path: Annotated[str, Argument(metavar="PATH", help="A model, a run, a grid, a matrix or logits.")],
    out: Annotated[str, Option("-o", "--out", metavar="FILE", help="The HTML file; for runs, also .csv or .tex.")],
) -> None:
    """Write a model's history or an experiment's results as one file."""
    answer([plain(f"Wrote {perdure.report(path, out)}.")])


def list_() -> None:
    """List the recipes and the built-in backbones."""
    answer(["Recipes", *table((f"  {name}", about) for name, about in perdure.recipes().items())])
    answer(["", "Backbones", *table((f"  {name}", about) for name, about in perdure.backbones().items())])
    answer(["  Other timm names and Hugging Face ids work too."])


def describe(
    name: Annotated[str, Argument(metavar="NAME", help="A recipe's name or TOML file.", autocompletion=recipes)],
) -> None:
    """Explain a recipe and its settings, as TOML to edit."""
    answer([perdure.describe(name)])


for command in (
    *(owner.demo, owner.learn, owner.predict, owner.evaluate, owner.log, owner.rollback, owner.prune, owner.export),
    *(owner.classes, owner.merge, researcher.run, researcher.grid, researcher.audit, report, list_, describe),
):
    app.command(command.__name__.removesuffix("_"))(command)
