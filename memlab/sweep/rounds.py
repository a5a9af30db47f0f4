"""Carries a sweep out round by round, and under `until=decided` adds seeds between the rounds.

Each decision rests only on the seeds of the rounds before it. So the same command goes through the
same rounds again, whatever the workers and wherever it was stopped, and trains only what it lacks.
"""

import itertools
import logging
from collections import defaultdict
from dataclasses import replace

from memlab.analysis.effects import FIRST_SEEDS, more_seeds
from memlab.errors import SweepError, counted
from memlab.report.logger_base import forget_failures
from memlab.report.reading import read_studies
from memlab.store import ledger
from memlab.store.files import Store
from memlab.sweep.compose import Sweep
from memlab.sweep.launch import WorkPiece, check_machine, launch, pending_pieces
from memlab.training.job import Job

log = logging.getLogger("memlab")


class Rounds:
    """One command's training. After `run`, `trained` says whether anything was missing."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.store = sweep, sweep.jobs[0].store
        self.jobs = list(sweep.jobs)  # of all the rounds so far
        self.trained = False

    def run(self) -> SweepError | None:
        """Trains until no work is left, and returns what stopped it early."""
        ledger.upgrade(self.store)
        current = self.sweep
        while not (problem := self._train(current)) and self.sweep.jobs[0].options.until:
            if not (current := self._next_round()).jobs:
                break
            self.jobs += current.jobs
        return problem

    def _train(self, sweep: Sweep) -> SweepError | None:
        """Stores one round's jobs and trains what they lack. Returns what stopped it early."""
        looking = Store(self.store.folder)  # nothing is written until the machine is checked
        pending = pending_pieces(sweep, looking)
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
            done = _ready(sweep, pending)
            if problem := launch(sweep, done, groups or check_machine(sweep, done)):
                return problem
            if done == pending and not any(job.study.in_rounds for job in sweep.jobs):
                break
            pending = self._record(sweep)
            if set(done) & set(pending):
                return SweepError("a trial was trained, and yet its study still lacks it")
        return None

    def _record(self, sweep: Sweep) -> list[WorkPiece]:
        """Stores the jobs with all that they have asked for, and returns the work that is left."""
        for job in sweep.jobs:
            job.record(sweep.command)
        return pending_pieces(sweep)

    def _next_round(self) -> Sweep:
        """The next round's jobs: new seeds, only for the configurations of an open question."""
        wanted = self._wanted_seeds()
        given = sorted({seed for job in self.sweep.jobs for seed in job.seeds})
        present = _seeds_by_place(self.jobs)
        rows, jobs = [], []
        for row, job in zip(self.sweep.rows, self.sweep.jobs, strict=True):
            sizes_by_seeds = defaultdict(list)
            for place in _places(job):
                # Every configuration takes the same seeds in the same order, so that they pair.
                # They go on from the highest: lower ones may have been spent on exploring.
                order = itertools.chain(given, itertools.count(given[-1] + 1))
                unused = (seed for seed in order if seed not in present[place])
                lacking = max(wanted.pop(place, 0) - len(present[place]), 0)
                if seeds := tuple(itertools.islice(unused, lacking)):
                    sizes_by_seeds[seeds].append(place[1])
            for seeds, sizes in sizes_by_seeds.items():
                changes = {"seed": list(seeds), "size": sizes if job.sizes else None}
                kept = [word for word in row.label.split() if not word.startswith("seed=")]
                label = " ".join([*kept, f"seed={','.join(map(str, seeds))}"])
                rows.append(replace(row, config=row.config | changes, label=label))
                jobs.append(replace(job, seeds=seeds, sizes=job.sizes and tuple(sizes)))  # type: ignore[arg-type]
        return replace(self.sweep, rows=rows, jobs=jobs)

    def _wanted_seeds(self) -> dict[tuple[str, int | None], int]:
        """How many seeds each configuration should have at each size, after the next round."""
        studies = {job.manifest.configuration: job.study for job in self.jobs}
        stored = filter(None, (self.store.manifest(job.manifest.name) for job in self.jobs))
        manifests = [replace(job, command=self.sweep.command) for job in stored]
        results = read_studies(self.store, studies, manifests)
        results = results.with_comparisons(self.store.baselines(), single_pairs=False)
        present, most = _seeds_by_place(self.jobs), self.sweep.jobs[0].options.max_seeds
        needs = [need for need in results.needs() if need.reason == "seeds"]
        wanted: dict[tuple[str, int | None], int] = {}
        for need in needs:
            places = [p for p in need.places if p in present and not studies[p[0]].in_rounds]
            least = min((len(present[place]) for place in places), default=most)
            seeds = min(max(more_seeds(least), FIRST_SEEDS if need.paired else 0), most)
            wanted |= {place: max(seeds, wanted.get(place, 0)) for place in places if seeds > least}
        if wanted and self.trained:
            log.warning(
                "%s still open, so the next round goes up to %d seeds",
                counted(len(needs), "question"), max(wanted.values()),
            )  # fmt: skip
        return wanted


def _ready(sweep: Sweep, pending: list[WorkPiece]) -> list[WorkPiece]:
    """The pieces to launch now. One whose first stage another is about to train waits for that."""
    ready, taken = [], set[str]()
    for piece in pending:
        if taken.isdisjoint(piece.awaited):
            ready.append(piece)
            taken.update(piece.awaited if sweep.jobs[piece.job].manifest.has_two_stages else ())
    return ready


def _places(job: Job) -> list[tuple[str, int | None]]:
    return [(job.manifest.configuration, size) for size in job.sizes or [None]]


def _seeds_by_place(jobs: list[Job]) -> dict[tuple[str, int | None], set[int]]:
    seeds: dict[tuple[str, int | None], set[int]] = defaultdict(set)
    for job in jobs:
        for place in _places(job):
            seeds[place].update(job.seeds)
    return seeds
