"""Which of a catalogue's topics one document needs: a search over subsets, by exact small fits.

A document's loss is Poisson's, with a weight on each nonzero cell that allows for extra noise:
sum(masses x amounts) - sum(weighted counts x log rate). So it never visits a zero.
"""

from typing import NamedTuple

import numpy as np

from .compile import kernel

_SETTLED, _MOST_STEPS = 1e-4, 60  # a gain in log-likelihood, and Newton steps
_RIDGE = 1e-9  # two topics may be the same
_N_CONFIRMED, _HOPE = 3, 1.5  # moves that are fitted exactly, if predicted to lose less than this
_EM_STEPS, _FIRST_TOPICS = 8, 8
_FIRST_DISPERSION = 0.05


class Document(NamedTuple):
    topics: np.ndarray  # (topic, nonzero cell)
    counts: np.ndarray  # times their weights
    masses: np.ndarray  # each topic's weighted sum over all terms
    floor: float  # added to every rate


@kernel
def assign_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    catalogue: np.ndarray,
    penalties: np.ndarray,
    is_likely: np.ndarray,
    sparse: np.ndarray,
    wide: np.ndarray,
    dispersions: np.ndarray,
) -> None:
    """Fill each row's two fits, and its extra noise. `catalogue` is (term, topic), each of sum 1.

    The wide fit has the chosen topics and every likely one, with no penalty.
    """
    for row in range(len(sparse)):
        span = slice(indptr[row], indptr[row + 1])
        if span.start == span.stop:
            continue
        x, topics = values[span].astype(np.float64), catalogue[indices[span]].T.copy()
        plain = Document(topics, x, np.ones(len(topics)), 1e-7 * x.sum() / len(catalogue))
        amounts = _rough_fit(plain, is_likely[row])
        _widen(plain, amounts, is_likely[row])
        # A topic that is missing passes for noise, and much noise would hide it. So the first
        # search allows for only a little, and the noise is measured again after each.
        again = min(_dispersion(x, amounts @ topics + plain.floor, amounts), _FIRST_DISPERSION)
        for _ in range(3):
            dispersions[row] = again
            document = _weighted(plain, amounts, dispersions[row])
            chosen = amounts.copy()
            _search(document, chosen, penalties[row])
            amounts[:] = chosen
            _widen(document, amounts, is_likely[row] | (chosen > 0))
            again = _dispersion(x, amounts @ topics + plain.floor, amounts)
            if abs(dispersions[row] - again) * x.mean() < 0.2 * (1 + again * x.mean()):
                break
        sparse[row], wide[row] = chosen, amounts


@kernel
def examine_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    catalogue: np.ndarray,
    penalties: np.ndarray,
    is_likely: np.ndarray,
    sparse: np.ndarray,
    wide: np.ndarray,
    dispersions: np.ndarray,
    ratios: np.ndarray,
    rivals: np.ndarray,
    margins: np.ndarray,
) -> None:
    """Fill each topic's log-likelihood ratio beside the wide fit's other topics.

    For a chosen topic, also fill any that would take its place, and what that would lose.
    """
    for row in range(len(sparse)):
        span = slice(indptr[row], indptr[row + 1])
        if span.start == span.stop:
            continue
        x, topics = values[span].astype(np.float64), catalogue[indices[span]].T.copy()
        plain = Document(topics, x, np.ones(len(topics)), 1e-7 * x.sum() / len(catalogue))
        document, best = _weighted(plain, wide[row], dispersions[row]), wide[row].copy()
        allowed = is_likely[row] | (sparse[row] > 0)
        loss, slopes = _widen(document, best, allowed), _slopes(document, best)
        for topic in np.flatnonzero((best > 0) | (~allowed & (slopes < 0))):
            amounts, others = best.copy(), allowed.copy()
            others[topic], amounts[topic] = best[topic] == 0, 0
            if not amounts.any():
                amounts = _rough_fit(document, others)
            ratios[row, topic] = abs(_widen(document, amounts, others) - loss)
        chosen = sparse[row].copy()
        _refine(document, chosen)
        active, changes, _ = _predicted_moves(document, chosen, penalties[row], True)
        for i, topic in enumerate(active):
            rival = changes[i].argmin()
            if rival < len(chosen):  # or else it would be better to leave the place empty
                rivals[row, topic], margins[row, topic] = rival, changes[i, rival]


@kernel
def _weighted(plain: Document, amounts: np.ndarray, dispersion: float) -> Document:
    weights = 1 / (1 + dispersion * (amounts @ plain.topics))
    masses = np.maximum(1 - plain.topics @ (1 - weights), 1e-12)
    return Document(plain.topics, plain.counts * weights, masses, plain.floor)


@kernel
def _dispersion(x: np.ndarray, rates: np.ndarray, amounts: np.ndarray) -> float:
    """The squared relative size of the noise in the rates. Each count stands for some zeros too."""
    dispersion, stands_for = 0.0, 1 / np.expm1(np.minimum(rates, 50))
    for _ in range(4):
        weights = 1 / (1 + dispersion * rates)
        first = np.sum(weights * rates * (1 + stands_for))
        second = np.sum((weights * rates) ** 2 * (1 + stands_for))
        left = max(1 - np.count_nonzero(amounts) * second / first**2, 0.2)
        surplus = np.sum(weights**2 * ((x - rates) ** 2 - x * left + rates**2 * stands_for))
        dispersion = max(surplus / (second * left), 0.0)
    return dispersion


@kernel
def _slopes(document: Document, amounts: np.ndarray) -> np.ndarray:
    rates = amounts @ document.topics + document.floor
    return document.masses - document.topics @ (document.counts / rates)


@kernel
def _rough_fit(document: Document, allowed: np.ndarray) -> np.ndarray:
    """The largest topics after a few EM steps."""
    amounts = allowed * document.counts.sum() / max(allowed.sum(), 1)
    for _ in range(_EM_STEPS):
        amounts *= np.maximum(1 - _slopes(document, amounts) / document.masses, 0)
    amounts[np.argsort(-amounts)[_FIRST_TOPICS:]] = 0
    return amounts


@kernel
def _refine(document: Document, amounts: np.ndarray) -> float:
    """Newton's method on the topics in use, in place. One that reaches 0 is dropped."""
    active = np.flatnonzero(amounts)
    own, topics, masses = amounts[active], document.topics[active], document.masses[active]
    if not len(active):
        return -document.counts.sum() * np.log(document.floor)
    rates = own @ topics + document.floor
    loss = masses @ own - document.counts @ np.log(rates)
    for _ in range(_MOST_STEPS):
        ratios = document.counts / rates
        slopes, hessian = masses - topics @ ratios, (topics * (ratios / rates)) @ topics.T
        for i in range(len(own)):
            if own[i] == 0:
                slopes[i], hessian[i], hessian[:, i], hessian[i, i] = 0, 0, 0, 1
            hessian[i, i] += _RIDGE * (hessian[i, i] + 1 / document.counts.sum())
        step = np.linalg.solve(hessian, slopes)
        if slopes @ step < _SETTLED:
            break
        size = 1 / max((step / np.maximum(own, 1e-300)).max(), 1.0)
        for _ in range(30):
            trial = own - size * step
            trial *= trial > 1e-9 * own
            new_rates = trial @ topics + document.floor
            new_loss = masses @ trial - document.counts @ np.log(new_rates)
            if new_loss <= loss + 1e-9:
                break
            size /= 2
        own, rates, loss = trial, new_rates, new_loss
    amounts[active] = own
    return loss


@kernel
def _widen(document: Document, amounts: np.ndarray, allowed: np.ndarray) -> float:
    """The best fit with any of the allowed topics, in place, from the given one."""
    loss, penalties = _refine(document, amounts), np.where(allowed, 0.0, np.inf)
    for _ in range(3 * len(amounts)):
        active, changes, entries = _predicted_moves(document, amounts, penalties, False)
        topic = changes[-1, :-1].argmin()
        if not changes[-1, topic] < -10 * _SETTLED:
            break
        trial = _moved(amounts, active, entries, len(active), topic)
        new_loss = _refine(document, trial)
        if new_loss > loss - _SETTLED:
            break
        amounts[:], loss = trial, new_loss
    return loss


@kernel
def _search(document: Document, amounts: np.ndarray, penalties: np.ndarray) -> None:
    """Drop, add or swap one topic at a time, in place, while the penalised loss falls."""
    loss = _refine(document, amounts) + penalties[amounts > 0].sum()
    for _ in range(5 * len(amounts)):
        active, changes, entries = _predicted_moves(document, amounts, penalties, True)
        before = loss
        for _ in range(_N_CONFIRMED):
            out, topic = divmod(changes.argmin(), changes.shape[1])
            if not changes[out, topic] < _HOPE:
                break
            trial, changes[out, topic] = _moved(amounts, active, entries, out, topic), np.inf
            new_loss = _refine(document, trial) + penalties[trial > 0].sum()
            if new_loss < loss - 100 * _SETTLED:
                amounts[:], loss = trial, new_loss
                break
        if loss == before:
            return


@kernel
def _moved(
    amounts: np.ndarray, active: np.ndarray, entries: np.ndarray, out: int, topic: int
) -> np.ndarray:
    trial = amounts.copy()
    if topic < len(amounts):
        trial[topic] = min(entries[out, topic], amounts.sum() + 1)
    if out < len(active):
        trial[active[out]] = 0
    return trial * (amounts.sum() / trial.sum()) if amounts.any() else trial


@kernel
def _predicted_moves(
    document: Document, amounts: np.ndarray, penalties: np.ndarray, may_drop: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The topics in use; and by (topic out, topic in), a quadratic's change and the new amount.

    The last row takes no topic out, and the last column puts none in.
    """
    active, k = np.flatnonzero(amounts), len(amounts)
    changes, entries = np.full((len(active) + 1, k + 1), np.inf), np.ones((len(active) + 1, k))
    rates = amounts @ document.topics + document.floor
    weights, pulls = document.counts / rates**2, -_slopes(document, amounts)
    if not len(active):
        changes[0, :k] = penalties - pulls
        return active, changes, entries
    own = (document.topics * document.topics) @ weights + _RIDGE / document.counts.sum()
    cross = (document.topics[active] * weights) @ document.topics.T
    inverse = np.linalg.inv(cross[:, active] + np.diag(_RIDGE * own[active]))
    stands_in = inverse @ cross  # how much of each topic in use a unit of another replaces
    unique = np.maximum(own - (stands_in * cross).sum(axis=0), _RIDGE * own)
    for i in range(0 if may_drop else len(active), len(active) + 1):
        lost, pull, curvature = 0.0, pulls, unique
        if i < len(active):
            amount, variance = amounts[active[i]], inverse[i, i]
            lost = amount**2 / (2 * variance) - penalties[active[i]]
            pull = pulls + stands_in[i] * amount / variance
            curvature = unique + stands_in[i] ** 2 / variance
            changes[i, k] = lost if len(active) > 1 else np.inf
        for topic in range(k):
            if amounts[topic] == 0 and pull[topic] > 0:
                entries[i, topic] = pull[topic] / curvature[topic]
                changes[i, topic] = lost + penalties[topic] - pull[topic] * entries[i, topic] / 2
    return active, changes, entries
