"""The functions that an expression may call: their names, their arguments and the transform behind each."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from betahat.errors import InvalidFormula, quote, suggest
from betahat.formula.slips import DECIMAL_POINT, FOREIGN_FUNCTIONS, misplaced_text
from betahat.formula.syntax import Call, Chain, Group, Name, Node, Number, Text, children, show, walk
from betahat.formula.transforms.elementwise import ELEMENTWISE
from betahat.formula.transforms.lags import Lag
from betahat.formula.transforms.options import Options
from betahat.formula.transforms.pieces import Choice, Cut, Extreme
from betahat.formula.transforms.polynomials import Centring, polynomials
from betahat.formula.transforms.protocol import Transform
from betahat.formula.transforms.seasons import IN_YEARS, SEASONS
from betahat.formula.transforms.splines import Spline


@dataclass(frozen=True)
class _Function:
    transform: Transform | Callable[[Options], Transform] | None = None
    """None for a function that the evaluator itself knows, since it takes more than numbers."""
    usage: str = ""
    operands: int | None = 1
    """How many expressions come first. None stands for two or more."""
    positional: tuple[str, ...] = ()
    """The options that may follow them without their names, in this order."""
    named: tuple[str, ...] = ()


_FUNCTIONS = {
    **{name: _Function(transform) for name, transform in ELEMENTWISE.items()},
    "center": _Function(Centring(scales=False)),
    "scale": _Function(Centring(scales=True)),
    "poly": _Function(polynomials, "poly(x, 3) or poly(x, 3, raw = TRUE)", 1, ("degree",), ("raw",)),
    "ns": _Function(
        partial(Spline, natural=True), "ns(x, 4) or ns(x, knots = c(10, 20))", 1, ("df",), ("knots", "Boundary.knots")
    ),
    "bs": _Function(
        partial(Spline, natural=False),
        "bs(x, 5) or bs(x, knots = c(10, 20), degree = 2)",
        1,
        ("df",),
        ("knots", "Boundary.knots", "degree"),
    ),
    "cut": _Function(Cut, "cut(x, c(-Inf, 10, 20, Inf))", 1, ("breaks", "labels"), ("right", "include.lowest")),
    "pmax": _Function(Extreme(largest=True), "pmax(x - 10, 0)", None),
    "pmin": _Function(Extreme(largest=False), "pmin(x, 10)", None),
    "ifelse": _Function(Choice(), "ifelse(x > 10, z, 0)", 3),
    "C": _Function(None, 'C(g) or C(g, ref = "b")', 1, ("ref",)),
    "lag": _Function(None, "lag(x, 2) or lag(x, 2, by = unit)", 1, ("k",), ("by",)),
    "diff": _Function(None, "diff(x), diff(x, 12) or diff(x, by = unit)", 1, ("k",), ("by",)),
    "row": _Function(None, "row()", 0),
    **dict.fromkeys((*SEASONS, *IN_YEARS, "I", "offset", "is.na"), _Function()),
}
_LONGEST_LAG = 1_000_000
_MOST_NESTED_LAGS = 6
_NUMPY = {name: name for name in ELEMENTWISE} | {
    "absolute": "abs",
    "arctan": "atan",
    "arcsinh": "asinh",
    "maximum": "pmax",
    "minimum": "pmin",
    "where": "ifelse",
    "isnan": "is.na",
}
_SPELLINGS = {
    **dict.fromkeys(("factor", "as.factor", "relevel"), "C"),
    **{f"{module}.{name}": ours for module in ("np", "numpy", "math") for name, ours in _NUMPY.items()},
}


def function_of(node: Node) -> str | None:
    """Gives the usual name of the function that a node calls, however it is spelt, or None if it is no call."""
    return _SPELLINGS.get(node.function, node.function) if isinstance(node, Call) else None


def operands_of(call: Call) -> tuple[Node, ...]:
    """Gives the arguments that are expressions, and refuses a call that is not well-formed."""
    if (lag := lag_of(call)) and lag.by is not None:
        return call.arguments[0], Call("C", (Name(lag.by),))
    return call.arguments if call.function == "c" else _bind(call)[1]


def transform_of(node: Node) -> Transform | None:
    """Gives the transform that a node calls, with its options, or None if it calls none."""
    if not isinstance(node, Call) or node.function == "c":
        return None
    function, _, options = _bind(node)
    return function.transform(options) if callable(function.transform) else function.transform


def basis_operand(node: Node) -> Node | None:
    """Gives the x of a variable that expands it into several columns, as poly(x, 3) and ns(x, 4) do."""
    transform = transform_of(node)
    return node.arguments[0] if isinstance(node, Call) and transform and transform.is_basis else None


def reference_of(node: Node) -> str | None:
    """Gives the level that a call of C() puts first, if it names one."""
    if not isinstance(node, Call) or function_of(node) != "C":
        return None
    options = _bind(node)[2]
    match options.given.get("ref"):
        case Name("Treatment") | Call("Treatment", ()):
            return None
        case Call("Treatment", (Chain((Name("reference"), level), ("=",)) | level,)):
            options = Options(node, options.usage, {"ref": level})
        case Name("Sum" | "Helmert" | "Poly" | "Diff" | "sum" | "contr.sum"):
            raise options.misuse("Only treatment coding is offered. ")
    if len(labels := options.labels("ref")) > 1:
        raise options.misuse()
    return labels[0] if labels else None


def lag_of(node: Node) -> Lag | None:
    """Gives what a call of lag() or diff() asks for, or None for any other node."""
    if not isinstance(node, Call) or node.function not in ("lag", "diff"):
        return None
    options = _bind(node)[2]
    if isinstance(by := options.given.get("by"), Text):
        raise misplaced_text(by.value)
    if by is not None and not isinstance(by, Name):
        raise options.misuse()
    return Lag(options.whole("k", 1, 1, _LONGEST_LAG), by.value if by else None)


def lags_in(expressions: Iterable[Node]) -> dict[Node, Lag]:
    """Finds every call of lag() or diff(), the outer ones first."""
    calls = (node for each in expressions if not isinstance(each, Name) for node in walk(each))
    lags = {node: lag for node in calls if (lag := lag_of(node))}
    # Each diff() computes its operand twice.
    if any(sum(lag_of(inner) is not None for inner in walk(node)) > _MOST_NESTED_LAGS for node in lags):
        raise InvalidFormula(f"A lag() or diff() can hold {_MOST_NESTED_LAGS - 1} others at most.")
    return lags


def reach_of(node: Node) -> int:
    """Counts the periods that an expression looks back, at the farthest."""
    return (lag.steps if (lag := lag_of(node)) else 0) + max(map(reach_of, children(node)), default=0)


def unwrapped(node: Node) -> Node:
    """Takes off the parentheses or I() around an expression."""
    match node:
        case Group(inner) | Call("I", (inner,)):
            return unwrapped(inner)
    return node


def column_of(node: Node) -> str | None:
    """Gives the column that a variable is, bare or within C()."""
    if isinstance(node, Call) and function_of(node) == "C":
        return column_of(operands_of(node)[0])
    return node.value if isinstance(node, Name) else None


def _bind(call: Call) -> tuple[_Function, tuple[Node, ...], Options]:
    if (function := _FUNCTIONS.get(function_of(call) or "")) is None:
        hint = FOREIGN_FUNCTIONS.get(call.function.lower())
        if hint is None and not (hint := suggest(call.function, _FUNCTIONS)).endswith("?"):
            hint = f"The functions are {', '.join(_FUNCTIONS)}."
        raise InvalidFormula(f"There is no function {quote(call.function)}. {hint}")
    count = max(len(call.arguments), 2) if function.operands is None else function.operands
    operands, given = call.arguments[:count], dict[str, Node]()
    for position, argument in enumerate(call.arguments[count:]):
        match argument:
            case Chain((Name(name), value), ("=",)):
                pass
            case value:
                name = function.positional[position] if position < len(function.positional) else ""
        if name in given or name not in (*function.positional, *function.named):
            raise _misuse(call, function)
        given[name] = value
    if len(operands) < count or (function.operands is None and not _are_rivals(operands)):
        raise _misuse(call, function)
    return function, operands, Options(call, function.usage, given)


def _are_rivals(operands: tuple[Node, ...]) -> bool:
    """Neither na.rm = TRUE nor the second number that pmax(x - 7,5, 0) has is meant to be compared."""
    is_named = any(isinstance(each, Chain) and each.operators == ("=",) for each in operands)
    return not is_named and (len(operands) == 2 or sum(isinstance(each, Number) for each in operands) < 2)


def _misuse(call: Call, function: _Function) -> InvalidFormula:
    comma = f"{DECIMAL_POINT} " if re.search(r"(?<![\w.])\d+, \d", show(call)) else ""
    if function.usage:
        return Options(call, function.usage, {}).misuse(comma if function.operands != 1 else "")
    count = f"{call.function}() takes one argument, but {quote(show(call))} has {len(call.arguments)}."
    return InvalidFormula(f"{count} {comma}".strip())
