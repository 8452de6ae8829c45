"""The official cuML and nvForest binaries, packed small and timed."""
