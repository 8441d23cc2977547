"""The next call: the tested model with one thing changed, written so that it runs as printed."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from ..families.family import Family, as_family
from ..fits.fitting import family_of
from ..parameters.priors import Prior
from ..results.inference_data import Groups
from ..results.netcdf import metadata_of
from ..runtime.spelling import Call, Code

_USUAL_REPLICATES, _PATIENCE = 199, 10  # seconds, past which a call asks for fewer
_REFITS_A_SEARCH = 30


@dataclass(frozen=True)
class Tested:
    """The model of a result."""

    groups: Groups
    alpha: float

    @property
    def is_ours(self) -> bool:
        """No option can change a user's own model."""
        return "fit" in self.groups and "mode" not in self.groups

    @property
    def family(self) -> Family:
        return as_family(self.groups["fit"].attrs["family"])

    @property
    def k(self) -> int:
        return self.groups["fit"].sizes["topic"]

    @property
    def _is_assigned(self) -> bool:
        return bool(json.loads(self.groups["fit"].attrs["record"]).get("assigned"))

    def changed(
        self, *, k: int | None = None, family: Family | None = None, adjust: bool = False
    ) -> tuple[Call, str]:
        """The call, and a comment on its time."""
        fit, test, family = self.groups["fit"], self.groups.get("group_test"), family or self.family
        k, options = k or self.k, {"family": family.name} if family != family_of(None, None) else {}
        if "prior" in fit.attrs:
            given = {
                n: v for n, v in json.loads(fit.attrs["prior"]).items() if v != getattr(Prior, n)
            }
            options["prior"] = Code(f"nc.Prior({', '.join(f'{n}={v}' for n, v in given.items())})")
        if n_fixed := fit.attrs["n_fixed"]:
            kept = f":{n_fixed}"
            if self._is_assigned and (k > self.k or adjust):
                # Such a model makes no choice, so unused topics would mislead its test.
                kept = '(idata["fit"]["loadings"] > 0).any("doc").values'
                k -= int((fit["loadings"] == 0).all("doc").sum())
            options["fixed_factors"] = Code(f'idata["fit"]["factors"][:, {kept}]')
        if adjust or "groups" in fit:
            options["adjust_for"] = self._labels("group_test" if adjust else "fit", "groups")
        # Groups that still await their remedy are tested again.
        asks_again = test is not None and not adjust and bool(test.get("helps", False))
        more: dict[str, Any] = {}
        if test is not None and asks_again:
            more = {"group_by": self._labels("group_test", "groups"), "posterior": False}
            more |= {"block": self._labels("group_test", "blocks")} if "blocks" in test else {}
        elif block := self._block():  # later intervals would be too narrow without it
            more = {"block": block, "posterior": False}
        function = "check" if more else "bootstrap"
        if self.alpha != 0.05:
            more["alpha"] = self.alpha
        seconds = self._seconds_a_refit(k, family) * (2.5 if "adjust_for" in options else 1)
        fewest = math.ceil(2 / self.alpha) - 1
        n_outer = fewest if 2 * _USUAL_REPLICATES * seconds > _PATIENCE else _USUAL_REPLICATES
        if (n_outer := max(n_outer, fewest)) != _USUAL_REPLICATES:
            more["n_outer"] = n_outer
        seconds *= 2 * n_outer + _REFITS_A_SEARCH * (1 + (function == "check"))
        call = Call(function, k, options | more)
        return call, f"  # about {_duration(seconds)}"

    def _block(self) -> str | None:
        """The blocks that were resampled, if they were more than documents."""
        name = self.groups.get("stability", xr.Dataset()).attrs.get("block")
        if name is None or name in metadata_of(self.groups["documents"]):
            return name
        return Code('idata["stability"]["block"]')

    def _labels(self, group: str, variable: str) -> str:
        """A column of the metadata that holds these labels, or else their place in the result."""
        labels = self.groups[group][variable].values
        documents = self.groups.get("documents", xr.Dataset(coords={"doc": []}))
        same = [name for name, c in metadata_of(documents).items() if np.array_equal(c, labels)]
        return str(same[0]) if same else Code(f'idata["{group}"]["{variable}"]')

    def _seconds_a_refit(self, k: int, family: Family) -> float:
        """On two cores. It is read from the counts' size, so that one result has one summary."""
        documents = self.groups["documents"]
        n_docs, n_terms = documents.sizes["doc"], self.groups["terms"].sizes["term"]
        nanoseconds = documents.attrs["nonzeros"] * (50 + 4 * k) + (n_docs + n_terms) * k * (
            60 + 6 * k
        )
        if k == self.k and self._is_assigned:
            nanoseconds += n_docs * k * 6000  # each document's topics are chosen again
        if not family.variance_is_rate:
            nanoseconds = 1.5 * nanoseconds + 1e6
        if not family.skips_zeros:
            nanoseconds = 1.3 * nanoseconds + n_docs * n_terms * (2 + k / 4)
        return 1e-9 * nanoseconds + 3e-4


def _duration(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds < 90 else (seconds / 60, "min")
    return f"{max(float(f'{value:.1g}'), 1):,.0f} {unit}"
