"""The definition of a forest, in plain and slow Python. Both engines must equal it exactly.

It shares no code with distrf, and has its own copy of every constant on purpose.
"""

from tests.reference.forest import Forest, fit

__all__ = ["Forest", "fit"]
