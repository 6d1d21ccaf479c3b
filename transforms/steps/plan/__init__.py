"""Between the passes: from every case's summary to the shards to write and the manifest to commit.

`inventory` adds up what all cases decide together, and `fit` draws the box, the statistics and the classes
from that. `cases` then plans each case, on any worker. Only `deal` sees all cases, as a few numbers each.
"""
