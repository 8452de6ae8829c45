"""Users' CSV and Parquet files, read and written.

A *dataset* is the files of a location. A *segment* is a run of one file's rows, and becomes one
partition. A *request* names a column and says what it is needed as.
"""
