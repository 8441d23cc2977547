"""Studies and benchmarks too long for the tests. benchmarks/README.md lists the commands."""
