"""How large a matrix may be."""

# A damaged header could otherwise ask for more labels and row pointers than memory holds.
MAX_DOCS, MAX_TERMS = 100_000_000, 10_000_000
MAX_NONZEROS = 2**31 - 1  # the kernels index with int32
MAX_COUNT = 2**53 - 1  # past it, float64 cannot tell one whole number from the next


def check_size(shape: tuple[int, ...], n_nonzeros: int = 0) -> None:
    """Refuse a shape that is not a matrix's, is empty or is past the limits."""
    if len(shape) != 2:
        raise ValueError(f"Expected a documents x terms matrix, got an array of shape {shape}.")
    if min(shape) <= 0:
        raise ValueError(f"The matrix is empty: it has {shape[0]} documents and {shape[1]} terms.")
    for size, limit, what in [
        (shape[0], MAX_DOCS, "documents"),
        (shape[1], MAX_TERMS, "terms"),
        (n_nonzeros, MAX_NONZEROS, "nonzero cells"),
    ]:
        if size > limit:
            raise ValueError(f"The matrix has {size:,} {what}; the limit is {limit:,}.")
