"""A table that renders as Markdown with aligned columns."""

from typing import NamedTuple


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]

    def render_markdown(self) -> str:
        header, *rows = ([cell.replace("|", r"\|") for cell in row] for row in (self.header, *self.rows))
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = header, ["-" * width for width in widths], *rows
        return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
