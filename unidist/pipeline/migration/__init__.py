"""All that is known of what earlier releases stored: commits 6e04b6b (the first) and 484443e (the second).

`ledger`, `defaults` and `stages` give an old output today's shape without writing to it. `files` rewrites the little
that must change on disk, once a job holds the lease.
"""

TRAININGS = ("partitioned", "unified", "completed", "rows", "paused")  # the names of the stages that train
FORMAT_1, FORMAT_2 = b'{\n  "format": 1,', b'{\n  "format": 2,'  # how a label space's file begins
