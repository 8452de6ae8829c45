"""Have Optuna propose each trial's parameters, and never the same forest twice."""

from __future__ import annotations

import importlib.util
import threading
from collections.abc import Callable
from typing import Any

from distrf.tuning.space import Space, Values

# Random draws for each setting that has been tried, after which none is taken to be left. In a
# space of even choices, the last one is then missed with a chance of exp(-20).
DRAWS_PER_TRIED = 20

_verbosity_lock = threading.Lock()


def require_optuna() -> None:
    if importlib.util.find_spec("optuna") is None:
        raise ImportError("A search needs Optuna. Install distrf with its tune extra.")


class Proposer:
    """`identify` gives the same text for parameters that grow the same forest."""

    def __init__(self, space: Space, seed: int, identify: Callable[[Values], str]) -> None:
        from optuna.samplers import RandomSampler, TPESampler

        self._space, self._identify = space, identify
        self._guided, self._random = TPESampler(seed=seed % 2**32), RandomSampler(~seed % 2**32)
        self._study = _new_study()
        self._tried: set[str] = set()

    def ask(self) -> Values | None:
        """Return parameters that have not been tried, or None if the space has no more."""
        from optuna.trial import TrialState

        self._study.sampler = self._guided
        for _ in range(1 + DRAWS_PER_TRIED * len(self._tried)):
            self._trial = self._study.ask()
            values = self._space.suggest(self._trial)
            if (key := self._identify(values)) not in self._tried:
                self._tried.add(key)
                return values
            # Samplers ignore a failed trial, and the guided one would only repeat itself.
            self._study.tell(self._trial, state=TrialState.FAIL)
            self._study.sampler = self._random
        return None

    def tell(self, score: float | None) -> None:
        """A trial with no score is told as pruned, which steers later ones away from it."""
        from optuna.trial import TrialState

        state = TrialState.PRUNED if score is None else TrialState.COMPLETE
        self._study.tell(self._trial, score, state)


def _new_study() -> Any:
    """Optuna logs the making of a study, and has only a global switch for that."""
    import optuna

    with _verbosity_lock:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            return optuna.create_study(direction="maximize")
        finally:
            optuna.logging.set_verbosity(verbosity)
