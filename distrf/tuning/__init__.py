"""A search for the parameters that score best, on a table that is binned once."""
