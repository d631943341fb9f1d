"""What an xlsx sheet says of its cells that calamine does not pass on: formulas without results, and rows of totals."""

import io
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import NamedTuple
from xml.etree import ElementTree

from betahat import limits
from betahat.data.options import column_number

_CELL_WITH_FORMULA = re.compile(
    rb"<(?:\w++:)?c(\s[^<>]*+)>\s*+<(?:\w++:)?f(?:\s[^<>]*+)?/?>([^<]*+)(?:</(?:\w++:)?f>)?\s*+(?:<(?:\w++:)?v>([^<]*+))?"
)
_REFERENCE = re.compile(rb"""\sr\s*=\s*["']([A-Z]{1,3})([1-9][0-9]{0,6})["']""")
_IS_TEXT = re.compile(rb"""\st\s*=\s*["']str["']""")
_STATISTIC_OF_A_COLUMN = re.compile(
    rb"=?(?:_xlfn\.)?(?:SUM|SUBTOTAL|AVERAGE|MEDIAN|MIN|MAX|COUNTA?|(?:STDEV|VAR)(?:\.?[SP])?)"
    rb"\((?:\d+, ?)?\$?([A-Z]+)\$?(\d{1,7}):\$?\1\$?(\d{1,7})\)",
    re.IGNORECASE,
)
_CORNERS = re.compile(r"([A-Z]{1,3})\d+:([A-Z]{1,3})(\d{1,7})")
# Without the workbook's word that it awaits calculation, so many formulas must all be zero, and no other anything else.
_FEWEST_ZEROS = 5
_MOST_ELEMENTS = 200_000


class Formulas(NamedTuple):
    """Lines, counted from 1, for each column, counted from 0."""

    totals: Mapping[int, Sequence[int]] = MappingProxyType({})
    uncalculated: Mapping[int, Sequence[int]] = MappingProxyType({})


def find_formulas(content: bytes, sheet_name: str) -> Formulas:
    """Examine a sheet of a workbook whose size has been checked, and which calamine has read."""
    totals: dict[int, list[int]] = defaultdict(list)
    uncalculated: dict[int, list[int]] = defaultdict(list)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        package = _Package(archive)
        workbook = list(package.elements("xl/workbook.xml"))
        parts = package.related("xl/workbook.xml")
        ids = [facts.get("id", "") for tag, facts in workbook if tag == "sheet" and facts.get("name") == sheet_name]
        part = parts.get(ids[0], "") if ids else ""
        for related in package.related(part).values():
            for column, line in _declared_totals(package, related) if "table" in related.lower() else ():
                totals[column].append(line)
        sheet = package.read(part)
    awaits = any(tag == "calcPr" and facts.get("fullCalcOnLoad") in ("1", "true") for tag, facts in workbook)
    for column, line, formula in _without_results(sheet, awaits):
        uncalculated[column].append(line)
        # With no result to check by arithmetic, the formula itself shows a summary of the rows above.
        match = _STATISTIC_OF_A_COLUMN.fullmatch(formula)
        if match and column_number(match[1]) == column + 1 and int(match[2]) < int(match[3]) < line:
            totals[column].append(line)
    return Formulas(dict(totals), dict(uncalculated))


def _without_results(sheet: bytes, awaits_calculation: bool) -> list[tuple[int, int, bytes]]:
    """Programs that write a formula cannot calculate it. Some leave its result out, and others write 0."""
    empty: list[tuple[int, int, bytes]] = []
    zeros: list[tuple[int, int, bytes]] = []
    calculated: set[bytes] = set()
    has_formulas = any(start in sheet for start in (b"<f>", b"<f ", b":f>", b":f "))
    for count, cell in enumerate(_CELL_WITH_FORMULA.finditer(sheet) if has_formulas else ()):
        if count % 4096 == 0:
            limits.checkpoint()
        attributes, formula, result = cell.groups()
        if not (reference := _REFERENCE.search(attributes)):
            continue
        if (result and result != b"0") or (not result and _IS_TEXT.search(attributes)):
            calculated.add(reference[1])
        else:
            (zeros if result else empty).append((column_number(reference[1]) - 1, int(reference[2]), formula))
    if not awaits_calculation and (calculated or len(zeros) < _FEWEST_ZEROS):
        return empty
    columns = {column_number(letters) - 1 for letters in calculated}
    return empty + [cell for cell in zeros if cell[0] not in columns]


def _declared_totals(package: "_Package", part: str) -> Iterator[tuple[int, int]]:
    for tag, facts in package.elements(part):
        corners = _CORNERS.fullmatch(facts.get("ref", ""))
        if tag == "table" and corners and facts.get("totalsRowCount", "0") != "0":
            for column in range(column_number(corners[1].encode()) - 1, column_number(corners[2].encode())):
                yield column, int(corners[3])


class _Package:
    """The parts of a workbook. One that is absent or damaged is empty, since calamine has read those that matter."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._names = {name.lower().replace("\\", "/"): name for name in archive.namelist()}

    def read(self, part: str) -> bytes:
        return self._archive.read(self._names[part.lower()]) if part.lower() in self._names else b""

    def elements(self, part: str) -> Iterator[tuple[str, dict[str, str]]]:
        """Each element's name and attributes, without their namespaces."""
        with suppress(ElementTree.ParseError, ValueError, LookupError):
            for count, (_, element) in enumerate(ElementTree.iterparse(io.BytesIO(self.read(part)), ("start",))):
                if count == _MOST_ELEMENTS:
                    return
                facts = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
                yield element.tag.rpartition("}")[2], facts

    def related(self, part: str) -> dict[str, str]:
        """The parts that one refers to, by their ids."""
        folder, name = posixpath.split(part)
        return {
            facts.get("Id", ""): posixpath.normpath(posixpath.join(folder, facts["Target"])).lstrip("/")
            for _, facts in self.elements(f"{folder}/_rels/{name}.rels")
            if "Target" in facts
        }
