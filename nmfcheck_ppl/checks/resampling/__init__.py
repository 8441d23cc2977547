"""Which conclusions stand, judged by random halves of the documents and by no model of the noise.

Read `halves` (the splits and their fits), `spread` (error bars), `replication` (which topics are
found again) and `resample`, which runs them. `descriptions` and `regression` make the tables.
"""
