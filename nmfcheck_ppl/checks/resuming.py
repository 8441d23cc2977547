"""A checkpoint holds its fit, so that a run can go on even if the search now ends elsewhere."""

import io

import numpy as np
import xarray as xr

from ..fitting.fit import Fit
from ..fitting.subject import Subject
from ..runtime.checkpoint import Checkpoint
from ..runtime.fingerprint import fingerprint


def claim_topics(subject: Subject, checkpoint: Checkpoint) -> None:
    """Say what the caller asked of the topics, which no search can change."""
    fixed = subject.fit.factors.values[:, : subject.fit.n_fixed]
    checkpoint.claim(k=subject.fit.k, fixed_factors=fingerprint(fixed.astype(np.float32)))


def held_fit(subject: Subject, checkpoint: Checkpoint) -> Subject:
    """The fit that the checkpoint's replicates come from. A new checkpoint takes the subject's."""
    if checkpoint.path is None:
        return subject
    fresh, part = subject.fit.to_dataset(), checkpoint.part("fit")
    claim_topics(subject, checkpoint)
    if part.arrays:
        if subject.supplied:  # a call with k may take over the held fit; one with another fit not
            checkpoint.claim(supplied_fit=subject.supplied)
        held = xr.load_dataset(io.BytesIO(part.arrays["netcdf"].tobytes()), engine="h5netcdf")
        subject = Subject(subject.data, Fit.from_dataset(held.assign_coords(fresh.coords)))
    else:
        checkpoint.claim(supplied_fit=subject.supplied)
        part.arrays = {"netcdf": np.frombuffer(fresh.to_netcdf(engine="h5netcdf"), np.uint8)}
    checkpoint.claim(fit=fingerprint(*subject.estimates))
    return subject
