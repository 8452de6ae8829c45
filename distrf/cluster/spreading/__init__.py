"""Spread a table over the workers, each of which holds a share. See `training/streaming`."""
