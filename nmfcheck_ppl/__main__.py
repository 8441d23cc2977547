"""`python -m nmfcheck_ppl` is the `nmfcheck` command."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
