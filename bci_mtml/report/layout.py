"""Columns of text, for the terminal."""

WIDTH = 110

Column = list[str]


def lay_out(names: Column, columns: list[Column]) -> list[str]:
    """Columns that do not fit in `WIDTH` continue in a block below."""
    margin = [name.ljust(max(map(len, names))) for name in names]
    lines: list[str] = []
    block = margin
    for column in columns:
        width = max(map(len, column)) + 2
        if len(block[0]) + width > WIDTH and block is not margin:
            lines = [*lines, *block, ""]
            block = margin
        block = [line + cell.rjust(width) for line, cell in zip(block, column, strict=True)]
    return [*lines, *block]
