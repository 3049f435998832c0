"""A stretch of time in which a run or a workload held nodes."""

from dataclasses import dataclass

from gpuyard.stack.model.money import Money


@dataclass(frozen=True)
class Holding:
    team: str | None
    user: str | None
    workload: str
    """For a submitted run, its template."""
    run: str
    """For what `pulumi up` started, its workload again."""
    start: int
    end: int
    gpus: float
    per_hour: Money
    waited: int = 0
    """The seconds between start and end in which it held nothing. When those were is not on record."""
    doubt: str | None = None
    """Why its time is only an estimate."""

    def hours_since(self, since: int) -> float:
        """Returns the hours that it held nodes after a moment. Its waits are taken to be spread evenly."""
        inside = self.end - max(self.start, since)
        return inside * (1 - self.waited / (self.end - self.start)) / 3600 if inside > 0 else 0
