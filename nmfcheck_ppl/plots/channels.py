"""The orders and colours in which mutational spectra are read: SBS96, DBS78 and ID83."""

import re
from typing import NamedTuple

import pandas as pd

_SBS = {
    "C>A": "#03bcee", "C>G": "#444444", "C>T": "#e32926",
    "T>A": "#cac9c9", "T>C": "#a1ce63", "T>G": "#ebc6c4",
}  # fmt: skip
_DBS = {
    "AC": "#03bced", "AT": "#0366cb", "CC": "#a1ce63", "CG": "#016601", "CT": "#fe9898",
    "GC": "#e32926", "TA": "#feb066", "TC": "#fe8001", "TG": "#cb98fe", "TT": "#4c0198",
}  # fmt: skip
_ID = {
    "Del:C": "#fcbd6f", "Del:T": "#fe8002", "Ins:C": "#afdc8a", "Ins:T": "#36a02e",
    "Del:R": "#f04432", "Ins:R": "#4a97c8", "Del:M": "#8582bc",
}  # fmt: skip
_ID_NAMES = "del C", "del T", "ins C", "ins T", "del at repeats", "ins at repeats", "homology"


class Channel(NamedTuple):
    place: tuple[int, str]
    band: str  # the class of mutation
    color: str
    tick: str


def channels_of(terms: pd.Index) -> pd.DataFrame | None:
    """By term and in the field's order, if all the terms are channels of one kind."""
    for read in (_single_base, _doublet, _indel):
        channels = [read(str(term)) for term in terms]
        if all(channels):
            return pd.DataFrame(channels, terms).sort_values("place", kind="stable")
    return None


def _single_base(label: str) -> Channel | None:
    if not (found := re.fullmatch(r"([ACGT])\[(...)\]([ACGT])", label)) or found[2] not in _SBS:
        return None
    before, change, after = found.groups()
    place = list(_SBS).index(change), before + after
    return Channel(place, change, _SBS[change], before + change[0] + after)


def _doublet(label: str) -> Channel | None:
    if not (found := re.fullmatch(r"(..)>([ACGT]{2})", label)) or found[1] not in _DBS:
        return None
    return Channel((list(_DBS).index(found[1]), found[2]), found[1], _DBS[found[1]], found[2])


def _indel(label: str) -> Channel | None:
    if not (found := re.fullmatch(r"(\d):(...:.):(\d)", label)) or found[2] not in _ID:
        return None
    kind, tick = list(_ID).index(found[2]), f"{found[1]}:{found[3]}"
    return Channel((kind, tick), _ID_NAMES[kind], _ID[found[2]], tick)
