"""Users' CSV and Parquet files, read and written.

A *dataset* is the files of a location. A *segment* is a run of one file's rows, and a *partition*
is one segment or several small ones. A *request* names a column and says what it is needed as.
In a delimited file, a segment's bytes are its *block*, and where they lie is its *extent*.
"""
