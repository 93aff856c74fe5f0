"""Filling a template, so that users' text stays text and the page can load nothing."""

import hashlib
import re
from base64 import b64encode
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from perdure.errors import counted

# Controls are invisible, and those for direction could reorder the figures beside a name.
_UNSEEN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_QUOTED = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


def fill(template: str, *sheets: str, **values: object) -> str:
    """`sheets` are style sheets that the page needs beside the shared one."""
    environment = Environment(
        loader=PackageLoader("perdure.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(plain=_plain, isolated=_isolated, prose=_prose, percent=_percent, counted=counted)
    style, script = Markup().join(map(_asset, ("page.css", *sheets))), _asset("page.js")
    policy = (
        f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'; "
        "base-uri 'none'; form-action 'none'"
    )
    return environment.get_template(template).render(values, style=style, script=script, policy=Markup(policy))


def _asset(name: str) -> Markup:
    return Markup((files("perdure.reports") / "templates" / name).read_text(encoding="utf-8"))


def _digest(text: str) -> str:
    return f"sha256-{b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def _plain(text: str) -> str:
    return _UNSEEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _isolated(name: str) -> Markup:
    """A name whose writing direction cannot affect its neighbours."""
    return Markup("<bdi>{}</bdi>").format(_plain(name))


def _prose(text: str) -> Markup:
    """A message, with each name that it quotes isolated."""
    parts = enumerate(_QUOTED.split(text))
    return Markup().join(_isolated(part) if index % 2 else escape(_plain(part)) for index, part in parts)


def _percent(fraction: float, digits: int = 1) -> str:
    return f"{fraction:.{digits}%}"
