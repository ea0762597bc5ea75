"""Works through the jobs of each part while its time lasts."""

from collections import Counter, deque
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice

from bench.contest import SideFailed
from bench.rnnc_side import Hung
from bench.tensors import Mismatch
from gpukit.budget import Budget
from gpukit.jobs import FAILED, NOT_RUN, Job, Result
from gpukit.results import Results

# After this many, a family gets no more of the time.
MOST_HANGS = 2


@dataclass
class Part:
    name: str
    jobs: deque[Job]
    # Whether its jobs time nothing, and so can run at once.
    is_parallel: bool = False


class Agenda:
    def __init__(self, results: Results, budget: Budget, width: int) -> None:
        self._results, self._budget, self._width = results, budget, width
        self._hangs = Counter(record["hung"] for record in results.of_this_build() if record.get("hung"))
        self._warmed: set[tuple[str, str]] = set()

    def plan(self, name: str, jobs: Iterable[Job], is_parallel: bool = False) -> Part:
        """Leaves out what an earlier run has settled."""
        part = Part(name, deque(job for job in jobs if not self._results.is_settled(name, job)), is_parallel)
        for job in part.jobs:
            self._results.expect(name, job)
        return part

    def work(self, part: Part, share: float) -> None:
        """Starts jobs until that share of the budget is spent."""
        while part.jobs and self._budget.allows(share):
            if part.is_parallel:
                self._run_together(part, share)
            else:
                self._warm(part)
                if job := self._take(part):
                    self._keep(part, job, self._attempt(job))

    def _take(self, part: Part) -> Job | None:
        job = part.jobs.popleft()
        if self._hangs[job.family] < MOST_HANGS:
            return job
        self._keep(part, job, Result(NOT_RUN, f"{job.family} hung too often"))
        return None

    def _attempt(self, job: Job) -> Result:
        try:
            return job.run()
        except Hung as hang:
            return Result(NOT_RUN) if self._budget.left <= 0 else Result(FAILED, str(hang), {"hung": job.family})
        except (SideFailed, Mismatch) as failure:
            return Result(FAILED, str(failure))
        except Exception as error:
            # Time on a GPU is scarce, so a fault of the kit's own costs only one result.
            return Result(FAILED, f"the kit failed: {error!r}")

    def _keep(self, part: Part, job: Job, result: Result) -> None:
        if result.figures.get("hung"):
            self._hangs[job.family] += 1
        self._results.add(part.name, job, result)

    def _warm(self, part: Part) -> None:
        if (part.name, part.jobs[0].name) in self._warmed:
            return
        jobs = [job for job in islice(part.jobs, self._width) if self._hangs[job.family] < MOST_HANGS]
        self._warmed |= {(part.name, job.name) for job in jobs}
        with ThreadPoolExecutor(self._width) as pool:
            for job in jobs:
                if job.warm:
                    pool.submit(job.warm)  # If it fails, so will the job, and that says why.

    def _run_together(self, part: Part, share: float) -> None:
        """Ends early if one times out. That may be the fault of a cold machine or of the others, so it runs again."""
        running: dict[Future[Result], Job] = {}
        late: list[Job] = []
        with ThreadPoolExecutor(self._width) as pool:
            while True:
                while part.jobs and not late and len(running) < self._width and self._budget.allows(share):
                    if job := self._take(part):
                        running[pool.submit(self._attempt, job)] = job
                if not running:
                    break
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    job, result = running.pop(future), future.result()
                    if "hung" in result.figures:
                        late.append(job)
                    else:
                        self._keep(part, job, result)
        if late:
            part.jobs.extendleft(reversed(late[1:]))
            self._keep(part, late[0], self._attempt(late[0]))
