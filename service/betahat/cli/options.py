"""Makes a command-line option of each field of a request."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from betahat.analyses.request import choices_of, kinds_of
from betahat.data.table import Table

FILE = click.Path(exists=True, allow_dash=True)
_SCALARS = (str, int, float)


def option_for(name: str, field: FieldInfo) -> click.Option:
    """Make the option `--name`, whose value is None or empty unless it is given."""
    flag, kinds = "--" + name.replace("_", "-"), kinds_of(field)
    about = field.description or ""
    if isinstance(field.default, _SCALARS) and not isinstance(field.default, bool):
        about += f"  [default: {field.default}]"
    option = partial(click.Option, [flag], help=about)
    items = [get_args(kind)[0] for kind in kinds if get_origin(kind) is list]
    if kinds == {bool}:
        return click.Option([f"{flag}/--no-{flag[2:]}"], default=None, help=about)
    if kinds == {Table}:
        return option(type=FILE, metavar="FILE")
    if choices := choices_of(field):
        return option(type=click.Choice(choices, case_sensitive=False), metavar="|".join(map(str, choices)))
    if items and items[0] in _SCALARS:
        return option(type=items[0], multiple=True, help=f"{about} Repeat the option for each.", callback=_one_or_list)
    if mapping := next((kind for kind in kinds if get_origin(kind) is dict), None):
        callback = partial(_mapping, is_single=get_args(mapping)[1] in _SCALARS)
        return option(multiple=True, metavar="NAME=VALUE[,…]", help=f"{about} Or as JSON.", callback=callback)
    if scalar := next((kind for kind in _SCALARS if kind in kinds), None):
        return option(type=scalar)
    return option(metavar="JSON|FILE", callback=_document)


def as_words(name: str, value: object) -> Iterator[str]:
    """Write the option that gives a field this value, for an example."""
    flag = "--" + name.replace("_", "-")
    if isinstance(value, dict):
        for key, each in value.items():
            yield from (flag, f"{key}={','.join(map(str, each)) if isinstance(each, list) else each}")
    elif isinstance(value, bool):
        yield flag if value else f"--no-{flag[2:]}"
    else:
        for each in value if isinstance(value, list) else [value]:
            yield from (flag, str(each))


def _one_or_list(_: click.Context, __: click.Parameter, values: Sequence[object]) -> object:
    return list(values) if len(values) > 1 else values[0] if values else None


def _mapping(context: click.Context, option: click.Parameter, entries: Sequence[str], is_single: bool) -> object:
    mapping: dict[str, object] = {}
    for entry in entries:
        if entry.startswith("{"):
            mapping |= _document(context, option, entry)
            continue
        name, equals, values = entry.partition("=")
        if not equals:
            raise click.BadParameter("write it as NAME=VALUE, or as a JSON object.")
        if name in mapping:
            raise click.BadParameter(f"it names {name!r} twice. Put commas between its values.")
        mapping[name] = _number_or_text(values) if is_single else list(map(_number_or_text, values.split(",")))
    return mapping or None


def _number_or_text(text: str) -> object:
    with suppress(ValueError):
        if isinstance(number := json.loads(text), int | float):
            return number
    return text


def _document(_: click.Context, option: click.Parameter, given: str | None) -> Any:
    if given is None:
        return None
    try:
        document = json.loads(given if given.lstrip().startswith(("{", "[")) else Path(given).read_bytes())
    except (OSError, ValueError) as error:
        raise click.BadParameter(f"it takes JSON, or a file of JSON ({error}).") from None
    # The saved result of `fit --export` or `summarize` serves as it is.
    return document.get(option.name, document) if isinstance(document, dict) else document
