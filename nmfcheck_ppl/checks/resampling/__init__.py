"""Which conclusions stand, judged by random halves of the documents and by no model of the noise.

Read `halves` (the splits and their fits), `tally` (which are run, and their sums), `replication`
(which topics are found again) and `resample`, which makes the result of them. `descriptions` and
`regression` make its tables, with the help of `quality`, `shares` and `sharpening`.
"""
