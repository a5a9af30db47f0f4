"""Carries a sweep out round by round, and under `until=decided` adds seeds between the rounds.

Each decision rests only on the seeds of the rounds before it. So the same command goes through the
same rounds again, whatever the workers and wherever it was stopped, and trains only what it lacks.
"""

import itertools
import logging
from collections import defaultdict
from dataclasses import replace
from typing import Any

from memlab.analysis.critical_values import FIRST_SEEDS, more_seeds
from memlab.errors import SweepError, counted
from memlab.report.logger_base import forget_failures
from memlab.report.reading import read_studies
from memlab.store import ledger
from memlab.store.files import Store
from memlab.sweep.compose import Sweep
from memlab.sweep.launch import WorkPiece, check_machine, launch, pending_pieces
from memlab.training.job import Job

log = logging.getLogger("memlab")
Cell = tuple[str, int | None]  # a configuration and a size, which is None in a search


class Rounds:
    """One command's training. After `run`, `trained` says whether anything was missing."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self.store = sweep.jobs[0].store
        self.jobs = list(sweep.jobs)  # of all the rounds so far
        self.trained = False

    def run(self) -> SweepError | None:
        """Trains until no work is left, and returns what stopped it early."""
        ledger.upgrade(self.store)
        problem = self._train(self.sweep)
        while not problem and self.sweep.jobs[0].options.until:
            next_round = self._next_round()
            if not next_round.jobs:
                break
            self.jobs += next_round.jobs
            problem = self._train(next_round)
        return problem

    def _train(self, sweep: Sweep) -> SweepError | None:
        """Stores one round's jobs and trains what they lack. Returns what stopped it early."""
        read_only = Store(self.store.folder)  # nothing is written until the machine is checked
        pending = pending_pieces(sweep, read_only)
        groups = check_machine(sweep, pending) if pending else []
        pending = self._record(sweep)
        self.store.mark_as_latest([job.manifest.configuration for job in self.sweep.jobs])
        self.store.add_names({key: name for job in sweep.jobs for key, name in job.names.items()})
        if pending and not self.trained:
            for note in dict.fromkeys(note for job in sweep.jobs for note in job.notes):
                log.warning("%s", note)
            forget_failures(self.store.folder)
            self.trained = True
        while pending:  # a study that picks its own runs has more once these are done
            launched = _ready(sweep, pending)
            if problem := launch(sweep, launched, groups or check_machine(sweep, launched)):
                return problem
            if launched == pending and not any(job.study.in_rounds for job in sweep.jobs):
                break
            pending = self._record(sweep)
            if set(launched) & set(pending):
                return SweepError("a trial was trained, and yet its study still lacks it")
        return None

    def _record(self, sweep: Sweep) -> list[WorkPiece]:
        """Stores the jobs with all that they have asked for, and returns the work that is left."""
        for job in sweep.jobs:
            job.record(sweep.command)
        return pending_pieces(sweep)

    def _next_round(self) -> Sweep:
        """Returns the next round's jobs: new seeds, for the cells of the questions still open."""
        wanted = self._wanted_seeds()
        given = sorted({seed for job in self.sweep.jobs for seed in job.seeds})
        present = _seeds_by_cell(self.jobs)
        rows, jobs = [], []
        for row, job in zip(self.sweep.rows, self.sweep.jobs, strict=True):
            sizes_by_seeds: dict[tuple[int, ...], list[Any]] = defaultdict(list)
            for cell in _cells(job):
                if seeds := _further_seeds(given, present[cell], wanted.pop(cell, 0)):
                    sizes_by_seeds[seeds].append(cell[1])
            for seeds, sizes in sizes_by_seeds.items():
                changes = {"seed": list(seeds), "size": sizes if job.sizes else None}
                kept = [word for word in row.label.split() if not word.startswith("seed=")]
                label = " ".join([*kept, f"seed={','.join(map(str, seeds))}"])
                rows.append(replace(row, config=row.config | changes, label=label))
                jobs.append(replace(job, seeds=seeds, sizes=tuple(sizes) if job.sizes else None))
        return replace(self.sweep, rows=rows, jobs=jobs)

    def _wanted_seeds(self) -> dict[Cell, int]:
        """Returns how many seeds each cell of an open question should have after the next round."""
        studies = {job.manifest.configuration: job.study for job in self.jobs}
        stored = filter(None, (self.store.manifest(job.manifest.name) for job in self.jobs))
        manifests = [replace(job, command=self.sweep.command) for job in stored]
        results = read_studies(self.store, studies, manifests)
        results = results.with_comparisons(self.store.baselines(), single_pairs=False)
        needs = [need for need in results.needs() if need.reason == "seeds"]

        present = _seeds_by_cell(self.jobs)
        max_seeds = self.sweep.jobs[0].options.max_seeds
        wanted: dict[Cell, int] = {}
        for need in needs:
            cells = [c for c in need.places if c in present and not studies[c[0]].in_rounds]
            fewest = min((len(present[cell]) for cell in cells), default=max_seeds)
            seeds = min(max(more_seeds(fewest), FIRST_SEEDS if need.paired else 0), max_seeds)
            if seeds > fewest:
                wanted |= {cell: max(seeds, wanted.get(cell, 0)) for cell in cells}
        if wanted and self.trained:
            questions = counted(len(needs), "question")
            most = max(wanted.values())
            log.warning("%s still open, so the next round goes up to %d seeds", questions, most)
        return wanted


def _further_seeds(given: list[int], present: set[int], wanted: int) -> tuple[int, ...]:
    """Returns the seeds that bring a cell from those `present` up to the number `wanted`.

    Every cell takes the same seeds in the same order, so that they pair: first those `given` in
    the command, and then on from the highest, since lower ones may have been spent on exploring.
    """
    order = itertools.chain(given, itertools.count(given[-1] + 1))
    unused = (seed for seed in order if seed not in present)
    return tuple(itertools.islice(unused, max(wanted - len(present), 0)))


def _ready(sweep: Sweep, pending: list[WorkPiece]) -> list[WorkPiece]:
    """Returns the pieces to launch now. One waits if another is about to train its first stage."""
    ready = []
    first_stages: set[str] = set()
    for piece in pending:
        if first_stages.isdisjoint(piece.awaited):
            ready.append(piece)
            if sweep.jobs[piece.job].manifest.has_two_stages:
                first_stages.update(piece.awaited)
    return ready


def _cells(job: Job) -> list[Cell]:
    """Returns a job's configuration with each of its sizes."""
    return [(job.manifest.configuration, size) for size in job.sizes or [None]]


def _seeds_by_cell(jobs: list[Job]) -> dict[Cell, set[int]]:
    """Returns the seeds that these jobs give each configuration at each size."""
    seeds: dict[Cell, set[int]] = defaultdict(set)
    for job in jobs:
        for cell in _cells(job):
            seeds[cell].update(job.seeds)
    return seeds
