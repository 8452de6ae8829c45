"""The steps of a fit, and the driver that takes them in order wherever they run."""
