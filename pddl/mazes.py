"""Problems for the bundled Doors, Keys & Gems domain, from a text picture or from sets of cells.

Cells are named `c<x>-<y>`, with y growing upward.

    ```python
    from pathlib import Path

    from sips_up import load_task, pddl
    from sips_up.pddl.mazes import Maze

    maze = Maze.from_text('''
        r . # b
        # . # D
        k . @ .
    ''')
    Path("maze.pddl").write_text(maze.problem())
    task = load_task(pddl.domain_file("doors-keys-gems"), "maze.pddl", maze.goals())

    field = {(x, y) for x in range(100) for y in range(100)}
    large = Maze(field, start=(0, 0), gems={"near": (9, 9), "far": (99, 99)})
    ```
"""

import textwrap
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from sips_up.errors import InputError

Cell = tuple[int, int]  # x grows to the right and y upward

_GEM_NAMES = {"r": "red-gem", "y": "yellow-gem", "b": "blue-gem", "g": "green-gem"} | {
    digit: f"gem{digit}" for digit in "123456789"
}


def format_cell_name(cell: Cell) -> str:
    """Return the PDDL object name of `cell`, such as "c3-4"."""
    return f"c{cell[0]}-{cell[1]}"


@dataclass(frozen=True)
class Maze:
    """The layout of a Doors, Keys & Gems problem. `gems` and `keys` map object names to cells."""

    floor: Collection[Cell]  # every cell that is not a wall, including doors
    start: Cell
    gems: Mapping[str, Cell]
    keys: Mapping[str, Cell] = field(default_factory=dict)
    doors: Collection[Cell] = ()

    def __post_init__(self) -> None:
        """Raise `InputError` for no gems, a negative coordinate, or a start, item or door that is not on floor."""
        if not self.gems:
            raise InputError("a maze needs a gem")
        floor = set(self.floor)
        if negative_cells := [cell for cell in floor if min(cell) < 0]:
            raise InputError(f"floor coordinates cannot be negative, got {min(negative_cells)}")
        doors = [("a door", cell) for cell in self.doors]
        for name, cell in [("the start", self.start), *self._list_items(), *doors]:
            if cell not in floor:
                raise InputError(f"{name} is at {cell}, which is not floor")

    @classmethod
    def from_text(cls, picture: str) -> Self:
        """Return the maze drawn in `picture`: rows of `#` wall, `.` floor, `@` start, `D` door, `k` key, and gems.

        A gem is `r`, `y`, `b`, `g` or a digit. Spaces and blank lines are ignored. The bottom left cell is (1, 1), and
        keys are numbered in reading order.
        """
        lines = enumerate(picture.splitlines(), 1)
        rows = [(line_number, "".join(line.split())) for line_number, line in lines if line.strip()]
        cells_by_symbol: dict[str, list[Cell]] = {symbol: [] for symbol in [*".@Dk", *_GEM_NAMES]}
        for row_index, (line_number, row) in enumerate(rows):
            if len(row) != len(rows[0][1]):
                message = f"this row has {len(row)} cells and the first has {len(rows[0][1])}"
                raise InputError(message, "maze", line_number)
            for x, symbol in enumerate(row, 1):
                if symbol == "#":
                    continue
                if symbol not in cells_by_symbol:
                    message = f"unknown symbol '{symbol}'; choose from #{''.join(cells_by_symbol)}"
                    raise InputError(message, "maze", line_number)
                if cells_by_symbol[symbol] and symbol not in ".Dk":
                    raise InputError(f"duplicate symbol '{symbol}'", "maze", line_number)
                cells_by_symbol[symbol].append((x, len(rows) - row_index))
        if not cells_by_symbol["@"]:
            raise InputError("a maze needs a start, '@'")
        return cls(
            floor=frozenset(cell for cells in cells_by_symbol.values() for cell in cells),
            start=cells_by_symbol["@"][0],
            gems={name: cells_by_symbol[symbol][0] for symbol, name in _GEM_NAMES.items() if cells_by_symbol[symbol]},
            keys={f"key{key_number}": cell for key_number, cell in enumerate(cells_by_symbol["k"], 1)},
            doors=frozenset(cells_by_symbol["D"]),
        )

    def goals(self) -> list[str]:
        """Return the PDDL goal `(has GEM)` for each gem."""
        return [f"(has {gem})" for gem in self.gems]

    def problem(self, name: str = "maze", goal: int = 0) -> str:
        """Return the text of a PDDL problem called `name`, whose goal is `goals()[goal]`."""
        floor = set(self.floor)
        cells = sorted(floor)
        objects_by_type = {"cell": [*map(format_cell_name, cells)], "gem": [*self.gems], "key": [*self.keys]}
        objects = (_wrap_items([*names, f"- {type_name}"]) for type_name, names in objects_by_type.items() if names)
        fact_groups = [
            [f"(agent-in {format_cell_name(self.start)})"],
            [f"(door-shut {format_cell_name(cell)})" for cell in sorted(self.doors)],
            [f"(on-floor {item} {format_cell_name(cell)})" for item, cell in self._list_items()],
            [
                f"(adjacent {format_cell_name((x, y))} {format_cell_name(neighbour)})"
                for x, y in cells
                for neighbour in ((x - 1, y), (x, y - 1), (x, y + 1), (x + 1, y))
                if neighbour in floor
            ],
        ]
        return "\n".join(
            [
                f"(define (problem {name})",
                "  (:domain doors-keys-gems)",
                "  (:objects",
                "\n".join(objects) + ")",
                "  (:init",
                "\n".join(_wrap_items(group) for group in fact_groups if group) + ")",
                f"  (:goal {self.goals()[goal]}))\n",
            ]
        )

    def _list_items(self) -> list[tuple[str, Cell]]:
        """Return (name, cell) for each gem and key."""
        return [*self.gems.items(), *self.keys.items()]


def _wrap_items(items: Iterable[str]) -> str:
    """Return `items` as indented lines, with line breaks only between items."""
    text = " ".join(item.replace(" ", "\0") for item in items)
    lines = textwrap.wrap(text, 94, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f"    {line}" for line in lines).replace("\0", " ")
