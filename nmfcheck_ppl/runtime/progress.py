"""Progress bars."""

from collections.abc import Iterable, Iterator
from typing import Any

from tqdm import tqdm

from .threads import stop_if_abandoned


def progress_bar(show: bool, label: str, total: int | None, unit: str, done: int = 0) -> tqdm:
    """A bar on stderr with the time left. It appears only once the work has taken a while."""
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=f" {unit}",
        disable=not show,
        delay=1.5,
        mininterval=0.5,
        smoothing=0.05,
        leave=False,
    )


def counted(steps: Iterable[Any], bar: tqdm) -> Iterator[Any]:
    """Show each step on the bar, and end if nobody waits for them."""
    for step in steps:
        stop_if_abandoned()
        bar.update()
        yield step
