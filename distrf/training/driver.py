"""A fit, step by step."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from distrf.engines.engine import Shard
from distrf.engines.stop import Stop
from distrf.errors import FitCancelledError, TimeLimitError
from distrf.forest.forest import Forest, Origin
from distrf.forest.trees import LEAF
from distrf.table.arrays import HostArray
from distrf.table.finishing import Finished
from distrf.table.rows import group_of_rows
from distrf.table.survey import Questions, Survey
from distrf.table.targets import Scale
from distrf.training import budget, schemas
from distrf.training.bags import Bags, bags_of
from distrf.training.checkpoint import Checkpoint, require_usable
from distrf.training.importance import Importances, find_importances
from distrf.training.out_of_bag import OutOfBagSums
from distrf.training.passes import Asked, Expected
from distrf.training.plan import Plan, check_size, make_plan
from distrf.training.progress import Progress
from distrf.training.report import FitReport, WorkerReport
from distrf.training.runner import Runner
from distrf.training.settings import Settings
from distrf.training.source import spans_of

CHECKED_GROWTH = 1.5  # of a forest between two looks at free memory, each as slow as a small tree


class LeafSums(NamedTuple):
    """For each row in input order: its leaves' sums, their number, its targets and weight."""

    sums: HostArray
    votes: HostArray
    targets: tuple[HostArray, ...]
    weights: HostArray | None = None

    def voted(self) -> LeafSums:
        """Return the rows that some tree voted on."""
        rows = self.votes[:, 0] > 0
        weights = None if self.weights is None else self.weights[rows]
        targets = tuple(column[rows] for column in self.targets)
        return LeafSums(self.sums[rows], self.votes[rows], targets, weights)


class Trained(NamedTuple):
    forest: Forest
    report: FitReport
    out_of_bag: LeafSums | None
    importances: Importances | None
    bags: Bags | None


@dataclass
class Findings:
    """What fits on one runner have learnt of its source, so that the next need not read it."""

    class_totals: bool = False  # ask for them in every survey, as a later fit may want them
    surveys: dict[Questions, list[Survey]] = field(default_factory=dict)
    schemas: dict[tuple[object, ...], Finished] = field(default_factory=dict)
    spans: list[range] = field(default_factory=list)


def train(runner: Runner, settings: Settings, earlier: Forest | None) -> Trained:
    """Grow a forest or, on a warm start, add to the `earlier` one."""
    if settings.checkpoint is not None:
        require_usable(settings.checkpoint)
    with Progress(settings.n_trees, settings.verbose, runner.announce) as progress:
        return Fit(runner, settings, earlier, progress, Findings()).run()


class Fit:
    def __init__(
        self,
        runner: Runner,
        settings: Settings,
        earlier: Forest | None,
        progress: Progress,
        findings: Findings,
    ) -> None:
        self.runner, self.settings, self.progress = runner, settings, progress
        self.earlier, self.findings = earlier, findings
        self.trees: Shard = {}
        self.all_surveys: list[Survey] = []  # of empty partitions too
        self.checkpoint: Checkpoint | None = None

    def run(self) -> Trained:
        step = self.progress.step
        with time_limit(self.runner.stop, self.settings.max_time):
            with step("survey"):
                expected, surveys = self._survey()
            with step("schema"):
                finished = self._schema(surveys, expected)
                plan = make_plan(self.settings, finished, surveys)
            with step("bin"):
                if placed := self.runner.bin(plan, expected):
                    self.progress.say(placed)
            with step("grow"):
                plan = self._resume(plan)
                self._grow(plan)
        self._require_a_tree()
        with step("merge"):
            forest = self._merge(plan)
            self.progress.show(forest.n_trees)
        out_of_bag, importances, workers = None, None, None
        if self.settings.reads_out_of_bag and finished.differs_out_of_bag:
            with step("out_of_bag"):  # binning begins another fit, for the runner
                workers = self.runner.workers(range(forest.n_trees))
                self.runner.bin(plan := replace(plan, row_bins=finished.out_of_bag), expected)
        if self.settings.out_of_bag:
            with step("out_of_bag"):
                out_of_bag = self._out_of_bag(plan, forest, surveys)
        if self.settings.importance:
            with step("importance"):
                do = functools.partial(self.runner.out_of_bag, plan)
                importances = find_importances(do, plan, forest)
        workers = workers or self.runner.workers(range(forest.n_trees))
        report = self._finish(forest, workers)
        return Trained(forest, report, out_of_bag, importances, bags_of(plan, forest))

    def _survey(self) -> tuple[list[Expected], list[Survey]]:
        settings, source, findings = self.settings, self.runner.source, self.findings
        spans = findings.spans = findings.spans or spans_of(self.runner.count())
        check_size(spans[-1].stop, source.template.shape[1], settings.n_groups)
        questions = Questions(
            classify=settings.classify,
            categorical=settings.categorical,
            class_totals=settings.balance_table or findings.class_totals,
            all_targets=settings.out_of_bag,
            forest_version=settings.forest_version,
            earlier=self.earlier.schema if self.earlier else None,
        )
        if questions not in findings.surveys:
            asked = Asked(questions, spans[-1].stop)
            findings.surveys[questions] = self.runner.survey(asked, spans)
        surveys = findings.surveys[questions]
        self.all_surveys = surveys
        expected = [
            Expected(span, survey.checksum) for span, survey in zip(spans, surveys, strict=True)
        ]
        return expected, [survey for survey in surveys if survey.n_rows]

    def _schema(self, surveys: Sequence[Survey], expected: Sequence[Expected]) -> Finished:
        settings, known, key = self.settings, self.findings.schemas, schemas.key_of(self.settings)
        if self.earlier is not None:
            self.earlier = schemas.fitted_to(self.earlier, surveys, settings)
            self.trees = dict(enumerate(self.earlier.trees))
            return schemas.kept_schema(self.runner, surveys, expected, self.earlier.schema)
        if key not in known:
            known[key] = schemas.new_schema(self.runner, surveys, expected, settings)
        elif isinstance(scale := known[key].schema.targets, Scale):
            schemas.check_domain(scale, settings.criterion)
        return known[key]

    def _resume(self, plan: Plan) -> Plan:
        """Take up what earlier fits left: a warm start's trees, and a checkpoint's."""
        settings = self.settings
        if settings.reads_out_of_bag and self.earlier and not self._origin(plan).checksum:
            name = "oob_score" if settings.out_of_bag else "oob_importance"
            raise ValueError(
                f"{name} needs every tree to have been drawn from these rows in the same way, "
                "but this warm start has other data, weights, sampling or random_state."
            )
        if settings.checkpoint is None:
            return plan
        checksum = self._checksum(plan)
        self.checkpoint = Checkpoint(settings.checkpoint, plan, checksum, settings.seed_is_given)
        self.trees = self.checkpoint.resume() | self.trees
        return replace(plan, rules=replace(plan.rules, seed=self.checkpoint.seed))

    def _grow(self, plan: Plan) -> None:
        missing = [tree for tree in range(plan.n_trees) if tree not in self.trees]
        held_bytes = sum(tree.nbytes for tree in self.trees.values())
        may_stop_early, checked_bytes = self.settings.max_time is not None, 0
        self.progress.show(len(self.trees))
        try:
            for wave in _waves(missing, plan.n_groups) if may_stop_early else [missing]:
                with contextlib.closing(self.runner.grow(plan, wave)) as shards:
                    for shard in shards:
                        self.trees |= shard
                        if self.checkpoint:
                            self.checkpoint.add(shard)
                        self.progress.show(len(self.trees))
                        held_bytes += sum(tree.nbytes for tree in shard.values())
                        if (limit := self.settings.max_forest_bytes) is not None:
                            budget.require_forest(self.trees, held_bytes, plan.n_trees, limit)
                        if may_stop_early or held_bytes > CHECKED_GROWTH * checked_bytes:
                            n_expected = len(self.trees) if may_stop_early else plan.n_trees
                            budget.require_model(held_bytes, len(self.trees), n_expected)
                            checked_bytes = held_bytes
        finally:
            is_whole = len(self.trees) == plan.n_trees
            if self.checkpoint and is_whole:
                self.checkpoint.remove_on_delivery()
            if self.checkpoint and (self.settings.reads_out_of_bag or not is_whole):
                self.checkpoint.flush()

    def _n_unbroken(self) -> int:
        return next(number for number in itertools.count() if number not in self.trees)

    def _require_a_tree(self) -> None:
        if "grow" not in self.progress.seconds or self._n_unbroken() == 0:
            step = list(self.progress.seconds)[-1]
            raise TimeLimitError(
                f'max_time={self.settings.max_time:g} ran out in the step "{step}", before a tree '
                "was finished. Raise it, or make trees cheaper with max_samples or max_depth."
            )

    def _merge(self, plan: Plan) -> Forest:
        trees = [self.trees[number] for number in range(self._n_unbroken())]
        return Forest(plan.schema, trees, self._origin(plan))

    def _checksum(self, plan: Plan) -> str:
        return hashlib.sha256(repr(self.runner.checksums(plan)).encode()).hexdigest()[:32]

    def _origin(self, plan: Plan) -> Origin:
        criterion = plan.rules.criterion.name.lower()
        drawn = plan.sampling.bootstrap, self._checksum(plan)
        origin = Origin(plan.rules.seed, criterion, *drawn, self.settings.directions)
        mixed = self.earlier is not None and self.earlier.origin != origin
        return replace(origin, checksum="") if mixed else origin

    def _out_of_bag(self, plan: Plan, forest: Forest, surveys: Sequence[Survey]) -> LeafSums:
        sums = np.empty((plan.n_rows, max(forest.width, 1)), np.int64)
        votes = np.empty((plan.n_rows, 1), np.int64)
        groups = group_of_rows(range(plan.n_rows), plan.n_groups)
        rows_of = [np.flatnonzero(groups == group) for group in range(plan.n_groups)]
        work = OutOfBagSums(plan.rules, plan.n_rows, plan.n_groups, forest)
        for block, found in self.runner.out_of_bag(plan, work):
            rows = rows_of[block.group][block.start : block.stop]
            sums[rows], votes[rows] = found
        by_output = zip(*(survey.targets for survey in surveys), strict=True)
        parts = [survey.weights for survey in surveys if survey.weights is not None]
        weights = np.concatenate(parts) if parts else None
        return LeafSums(sums, votes, tuple(map(np.concatenate, by_output)), weights)

    def _finish(self, forest: Forest, workers: tuple[WorkerReport, ...]) -> FitReport:
        stopped_early = forest.n_trees < self.settings.n_trees
        if stopped_early:
            warnings.warn(
                f"max_time={self.settings.max_time:g} ran out, so the forest has {forest.n_trees} "
                f"of its {self.settings.n_trees} trees.",
                stacklevel=6,
            )
        nodes, fraction = forest.trees[-1].nodes, self.settings.max_samples
        if (
            isinstance(fraction, float)
            and len(nodes) < 20
            and nodes[nodes[:, 1] >= LEAF, 0].sum() < 10
        ):
            warnings.warn(
                f"max_samples={fraction} is a fraction of the rows' total weight, and leaves a "
                "tree fewer than ten draws. Give it as a whole number instead.",
                stacklevel=6,
            )
        reads = [(self.runner.reads()[at], own) for at, own in enumerate(self.all_surveys)]
        passes = sum(n * own.n_rows for n, own in reads) / sum(own.n_rows for _, own in reads)
        bytes_read = sum(n * own.n_bytes for n, own in reads)
        return FitReport(self.progress.seconds, stopped_early, workers, passes, bytes_read)


def _waves(trees: list[int], n_groups: int) -> Iterator[list[int]]:
    """Groups take turns on a worker, so growing all of one first would leave no unbroken run."""
    size = len(trees) if n_groups == 1 else n_groups
    while trees:
        yield trees[:size]
        trees, size = trees[size:], 2 * size


@contextlib.contextmanager
def time_limit(stop: Stop, seconds: float | None) -> Iterator[None]:
    """End the block quietly when the time is up. `stop` is clear again afterwards."""
    try:
        with stop.after(seconds) as expired:
            yield
    except FitCancelledError:
        if not expired.is_set():
            raise
