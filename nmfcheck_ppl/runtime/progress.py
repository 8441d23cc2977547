"""Progress bars."""

from tqdm import tqdm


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
