"""Grow the same forest on a table that fits no device, by passing over its pieces.

| word | meaning |
|---|---|
| share | The pieces that one process holds, in its memory or on its disk |
| holder | A process with a share |
| crown | The top of an unfinished tree |
| open node | A node of a crown that is neither split nor finished |
| count | Split open nodes by histograms that are added up over all pieces |
| finish | Gather an open node's in-bag rows on one device, and have the builder grow its subtree |

`table.py` is the algorithm.
"""
