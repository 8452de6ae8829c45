"""The scikit-learn classes, their parameters, and loading them."""
