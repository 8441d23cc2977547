"""Seeds, threads, progress bars and files: what long computations share."""
