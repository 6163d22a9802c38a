"""The renderer for Blocksworld domains."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import override

from matplotlib.axes import Axes

from sips_up.planning.tasks.task import Task
from sips_up.plots.labels import truncate_text
from sips_up.plots.renderer import Atom, Renderer, UnsuitedError
from sips_up.plots.renderers.grid import collect_changed_facts
from sips_up.plots.shapes import (
    AGENT_COLOUR,
    FLOOR_COLOUR,
    FOREGROUND_COLOUR,
    WALL_COLOUR,
    configure_axes,
    create_boxes,
    create_centred_text,
    create_rounded_box,
    fill_path,
)

_COLUMN_SPACING = 1.15  # between the centres of adjacent towers, in block widths


class BlocksRenderer(Renderer):
    """Draws towers of blocks, and the hand that holds a block if the domain has one."""

    def __init__(self, task: Task, states: Sequence[frozenset[int]]) -> None:
        """Lay out the towers in each of `states`, or raise `UnsuitedError` if `task` is not a Blocksworld task."""
        super().__init__(task, states)
        facts = self.facts
        relations = [fact for fact in facts if len(fact) > 2]
        self._blocks = sorted({argument for fact in facts for argument in fact[1:]})
        if len({(fact[0], len(fact)) for fact in relations}) != 1 or len(relations[0]) != 3:
            raise UnsuitedError("exactly one predicate must relate objects, and it must be binary, such as on")
        if not {fact[1] for fact in relations} == {fact[2] for fact in relations} == set(self._blocks):
            raise UnsuitedError("not every object can be both on and under another")

        # Stacking always deletes a unary fact about the lower block, its "clear" predicate. If it also always deletes
        # one about the upper block, that is the "holding" predicate.
        deleted_predicates: dict[int, list[set[str]]] = defaultdict(list)
        for added, deleted in map(collect_changed_facts, task.actions):
            deleted_unary_facts = [facts[fact] for fact in deleted if len(facts[fact]) == 2]
            for relation in (facts[fact] for fact in added if len(facts[fact]) == 3):
                for argument_index in (1, 2) if relation[1] != relation[2] else ():
                    deleted_predicates[argument_index].append(
                        {fact[0] for fact in deleted_unary_facts if fact[1] == relation[argument_index]}
                    )
        if not deleted_predicates or not set.intersection(*deleted_predicates[2]):
            raise UnsuitedError("stacking does not always delete a fact about the lower block, such as clear")
        self._holding_predicates = set.intersection(*deleted_predicates[1])

        # For each step, (tower by column, column by held block). A tower keeps its column while its base stays.
        self._layouts: list[tuple[dict[int, list[str]], dict[str, int]]] = []
        block_columns: dict[str, int] = {}
        for state in states:
            atoms = [facts[fact] for fact in state]
            held_blocks = sorted(fact[1] for fact in atoms if fact[0] in self._holding_predicates)
            towers = [tower for tower in _find_towers(atoms, self._blocks) if tower[0] not in held_blocks]
            previous_towers = self._layouts[-1][0] if self._layouts else {}
            previous_columns = {tower[0]: column for column, tower in previous_towers.items()}
            occupied_columns = {previous_columns[tower[0]] for tower in towers if tower[0] in previous_columns}
            free_columns = (column for column in range(len(self._blocks)) if column not in occupied_columns)
            towers_by_column = {
                previous_columns[tower[0]] if tower[0] in previous_columns else next(free_columns): tower
                for tower in towers
            }
            self._layouts.append((towers_by_column, {block: block_columns.get(block, 0) for block in held_blocks}))
            block_columns.update({block: column for column, tower in towers_by_column.items() for block in tower})
        self._column_count = 1 + max(max(towers_by_column, default=0) for towers_by_column, _ in self._layouts)
        self._height = 1.9 + max(
            (len(tower) for towers_by_column, _ in self._layouts for tower in towers_by_column.values()), default=0
        )
        self._width = max(self._column_count * _COLUMN_SPACING + 0.5, 0.75 * self._height)
        self.aspect = self._width / (self._height + 0.35)

    @override
    def draw(self, ax: Axes, step: int) -> None:
        width, top = self._width, self._height
        centre_x = (self._column_count - 1) * _COLUMN_SPACING / 2
        configure_axes(ax, centre_x - width / 2, -0.35, centre_x + width / 2, top)
        fill_path(ax, create_rounded_box(centre_x, (top - 0.35) / 2, width, top + 0.35, 0.17), FLOOR_COLOUR)
        fill_path(ax, create_rounded_box(centre_x, -0.175, width, 0.35, 0.17), WALL_COLOUR)
        towers_by_column, held_blocks = self._layouts[step]
        for column, tower in towers_by_column.items():
            for row, block in enumerate(tower):
                _draw_block(ax, block, column * _COLUMN_SPACING, row + 0.5, "#E9C893")
        for block, column in held_blocks.items():
            x, y = column * _COLUMN_SPACING, top - 1.05
            _draw_block(ax, block, x, y, "#D9CFF0")
            fill_path(ax, create_boxes((x, top - 0.25), 0.14, 0.5), AGENT_COLOUR)
            fill_path(ax, create_rounded_box(x, y + 0.55, 1.2, 0.14, 0.05), AGENT_COLOUR)
            for x_offset in (-0.54, 0.54):
                fill_path(ax, create_rounded_box(x + x_offset, y + 0.3, 0.12, 0.6, 0.05), AGENT_COLOUR)


def _find_towers(atoms: Iterable[Atom], blocks: Sequence[str]) -> list[list[str]]:
    """Return the towers of block names, each from the bottom up, reading every binary atom in `atoms` as `on`.

    Each of `blocks` occurs once, even in an inconsistent state.
    """
    block_above = {fact[2]: fact[1] for fact in sorted(atoms) if len(fact) == 3}
    stacked_blocks, remaining_blocks = set(block_above.values()), set(blocks)
    towers = []
    for base in sorted(blocks, key=stacked_blocks.__contains__):
        tower = []
        block: str | None = base
        while block in remaining_blocks:
            remaining_blocks.remove(block)
            tower.append(block)
            block = block_above.get(block)
        if tower:
            towers.append(tower)
    return towers


def _draw_block(ax: Axes, name: str, x: float, y: float, colour: str) -> None:
    """Draw a unit block labelled `name`, centred at (`x`, `y`)."""
    fill_path(ax, create_rounded_box(x, y, 0.96, 0.96), colour)
    fill_path(ax, create_centred_text(truncate_text(name.upper(), 8), x, y, 0.45, 0.8), FOREGROUND_COLOUR)
