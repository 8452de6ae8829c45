"""Train, tune, evaluate, predict and export, from files to files. Each is run from a spec."""
