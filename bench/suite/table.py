"""Markdown tables, padded so that they also read well in a terminal."""

from collections.abc import Iterable, Sequence

UNKNOWN = "-"


def number(value: float | None, decimals: int = 0) -> str:
    return UNKNOWN if value is None else f"{value:,.{decimals}f}"


def plain(text: str) -> str:
    """Users' file names and programs' messages stay text, in a terminal and in Markdown."""
    printable = "".join(letter if letter.isprintable() else "?" for letter in text)
    return printable.replace("|", "\\|").replace("<", "\\<")


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    """The columns after the text columns are aligned right. Empty if there are no rows."""
    body = [[UNKNOWN if cell is None else plain(str(cell)) for cell in row] for row in rows]
    if not body:
        return ""
    widths = [max(3, *map(len, column)) for column in zip(header, *body, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = (
            cell.ljust(width) if column < text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        return "| " + " | ".join(padded) + " |"

    rule = ["-" * (w - 1) + ("-" if i < text_columns else ":") for i, w in enumerate(widths)]
    return "\n".join(map(line, [header, rule, *body]))
