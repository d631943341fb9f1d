"""Writes the smallest xls, xlsb and OpenDocument workbooks that hold some rows of numbers and texts."""

import io
import struct
import zipfile

_FREE, _END, _TABLE = 0xFFFFFFFF, 0xFFFFFFFE, 0xFFFFFFFD


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return file.getvalue()


def as_ods(rows, repeats=1):
    def cell(value):
        start = f'<table:table-cell table:number-columns-repeated="{repeats}"'
        if not isinstance(value, str):
            return f'{start} office:value-type="float" office:value="{value}"/>'
        if value.startswith("="):
            return f'{start} table:formula="of:{value}"/>'
        return f'{start} office:value-type="string"><text:p>{value}</text:p></table:table-cell>'

    lines = "".join(
        f'<table:table-row table:number-rows-repeated="{repeats}">{"".join(map(cell, row))}</table:table-row>'
        for row in rows
    )
    spaces = (f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    content = (
        f'<office:document-content {" ".join(spaces)}><office:body><office:spreadsheet><table:table table:name="data">'
        f"{lines}</table:table></office:spreadsheet></office:body></office:document-content>"
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def as_xls(rows, corner=None):
    """`corner` is the row and column of one more number."""

    def record(kind, body=b""):
        return struct.pack("<HH", kind, len(body)) + body

    def cell(row, column, value):
        place = struct.pack("<HHH", row, column, 0)
        if isinstance(value, str):
            return record(0x204, place + struct.pack("<HB", len(value), 1) + value.encode("utf-16-le"))
        return record(0x203, place + struct.pack("<d", value))

    def part(kind, body):
        return record(0x809, struct.pack("<HH12x", 0x600, kind)) + body + record(0x0A)

    def book(sheet_start):
        return part(5, record(0x85, struct.pack("<IHBB", sheet_start, 0, 4, 0) + b"data"))

    cells = [cell(r, c, value) for r, row in enumerate(rows) for c, value in enumerate(row)]
    cells += [cell(*corner, 1.0)] if corner else []
    return _compound_file((book(len(book(0))) + part(0x10, b"".join(cells))).ljust(4096, b"\0"))


def _compound_file(stream):
    """Sector 0 is the allocation table, sector 1 the directory, and the rest the stream."""

    def entry(name, kind, child, start, size):
        name = (name + "\0").encode("utf-16-le")
        return struct.pack("<64sHBBIII36xIQ", name, len(name), kind, 1, _FREE, _FREE, child, start, size)

    magic = bytes.fromhex("d0cf11e0a1b11ae1")
    header = struct.pack("<8s16x5H6x10I", magic, 0x3E, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, _END, 0, _END, 0, 0)
    table = struct.pack("<10I", _TABLE, _END, *range(3, 10), _END)
    directory = entry("Root Entry", 5, 1, _END, 0) + entry("Workbook", 2, _FREE, 2, len(stream))
    return header.ljust(512, b"\xff") + table.ljust(512, b"\xff") + directory.ljust(512, b"\0") + stream


def as_xlsb(rows):
    def record(kind, body=b""):
        return (bytes([kind]) if kind < 128 else bytes([kind & 127 | 128, kind >> 7])) + bytes([len(body)]) + body

    def wide(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    def cell(column, value):
        place = struct.pack("<II", column, 0)
        return record(6, place + wide(value)) if isinstance(value, str) else record(5, place + struct.pack("<d", value))

    lines = [record(0, struct.pack("<I13x", r)) + b"".join(map(cell, range(9), row)) for r, row in enumerate(rows)]
    cells = record(0x91) + b"".join(lines) + record(0x92)
    extent = record(0x94, struct.pack("<4I", 0, len(rows) - 1, 0, len(rows[0]) - 1))
    sheets = record(0x9C, struct.pack("<II", 0, 1) + wide("rId1") + wide("data"))
    link = '<Relationships><Relationship Id="rId1" Target="worksheets/sheet1.bin"/></Relationships>'
    return zipped(
        {
            "xl/workbook.bin": record(0x83) + record(0x8F) + sheets + record(0x90) + record(0x84),
            "xl/_rels/workbook.bin.rels": link,
            "xl/worksheets/sheet1.bin": record(0x81) + extent + cells + record(0x82),
        }
    )
