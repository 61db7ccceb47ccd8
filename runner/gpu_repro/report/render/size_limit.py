"""Fit blocks into a number of bytes, by leaving out those of the lowest priority."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from gpu_repro.report.blocks import Block, Case, Cell, Details, Footer, Headline, Name, Paragraph, Priority, Table
from gpu_repro.util.text import plural, shorten

MAX_TABLE_SHARE = 0.75  # of the room that is left, so that a huge table of verdicts leaves room for their causes
SHORTER_NAME_LENGTHS = (100, 40)

Fold = Details | Case


def fit(blocks: Sequence[Block], room: int, size: Callable[[Block], int]) -> list[Block]:
    """Keep as many blocks as fit in `room`, in their order. The headline and the footer always stay.

    Only a table is ever cut. Any other block stays or goes whole, because a cut could turn what it quotes into markup.
    """
    kept: dict[int, Sequence[Block]] = {}  # by the id of a block: what is shown for it
    kept_folds: set[int] = set()
    for block, folds in sorted(_items(blocks), key=lambda item: _rank(*item)):
        new_folds = [fold for fold in folds if id(fold) not in kept_folds]
        limit = room * MAX_TABLE_SHARE if isinstance(block, Table) else room
        for version in _versions(block):
            needed = sum(map(size, _inside(new_folds, version)))
            if 0 < needed <= limit or isinstance(block, Headline | Footer):
                kept[id(block)] = version
                kept_folds.update(map(id, folds))
                room -= needed
                break

    def pruned(siblings: Iterable[Block]) -> Iterator[Block]:
        for block in siblings:
            if isinstance(block, Fold) and id(block) in kept_folds:
                yield replace(block, blocks=list(pruned(block.blocks)))
            else:
                yield from kept.get(id(block), ())

    return list(pruned(blocks))


def _items(blocks: Iterable[Block], folds: tuple[Fold, ...] = ()) -> Iterator[tuple[Block, tuple[Fold, ...]]]:
    """Yield each block that can be dropped by itself, with the folds around it. A low-priority fold is one item."""
    for block in blocks:
        if isinstance(block, Fold) and block.priority != Priority.LOW:
            yield from _items(block.blocks, (*folds, block))
        else:
            yield block, folds


def _rank(block: Block, folds: Sequence[Fold]) -> int:
    """Return a sort key that puts first what always stays. A block matters no more than the folds around it."""
    if isinstance(block, Headline | Footer):
        return -1
    return max(one.priority for one in (block, *folds))


def _inside(folds: Sequence[Fold], blocks: Sequence[Block]) -> Sequence[Block]:
    """Put blocks alone inside nested folds, so that the folds' own markup is measured with them."""
    for fold in reversed(folds):
        blocks = [replace(fold, blocks=blocks)]
    return blocks


def _versions(block: Block) -> Iterator[list[Block]]:
    """Yield ever smaller versions of a block. A table's names are shortened first, and then it loses its last rows."""
    yield [block]
    if not isinstance(block, Table):
        return
    for length in SHORTER_NAME_LENGTHS:
        rows = [[_shortened(cell, length) for cell in row] for row in block.rows]
        yield [replace(block, rows=rows)]
    count = len(rows) * 9 // 10
    while count:
        yield [replace(block, rows=rows[:count]), Paragraph([f"{plural(len(rows) - count, 'more row')} not listed."])]
        count = count * 9 // 10


def _shortened(cell: Cell, length: int) -> Cell:
    return replace(cell, text=shorten(cell.text, length)) if isinstance(cell, Name) else cell
