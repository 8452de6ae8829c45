"""Users' tables, wherever they live, as parts that any worker can read.

A *dataset* is the files of a location. A *piece* is a run of one file's rows, and a *part* is a
piece with its folders' keys and the row filter. A *want* is a column, and what it is needed as.
"""
