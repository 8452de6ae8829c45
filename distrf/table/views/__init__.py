"""Categories of many levels, which trees read through views. docs/forest.md defines them.

A *group* is a column or a pair of columns. A *slot* is one of its levels or pairs of levels, where
missing is a level too. A *cell* is the rows of one slot in one block.
"""
