"""What to record."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    forward: bool = True
    ops: bool = False
    gradients: bool = False
    every: int = 1
    limit: int | None = None
    start: int = 0
    values: bool = False
    memory: bool = False
    overhead: float | None = None
    """The share of the time that watching may cost. Steps beyond it are only watched lightly."""
    trial: bool = False
    """Whether to record only the first iterations, and the first of each new kind."""
    skims_evaluations: bool = False
    """Whether a program that trains is followed only through an evaluation's first batches."""

    def __post_init__(self) -> None:
        check_count("every", self.every)
        check_count("start", self.start, least=0)
        if self.limit is not None:
            check_count("limit", self.limit)
        if self.overhead is not None and not 0 < self.overhead <= 1:
            raise ValueError(
                f"overhead is a share of the time, such as 0.02 for 2%, not {self.overhead!r}"
            )
        for name in ("ops", "values", "memory"):
            if getattr(self, name) and not self.forward:
                raise ValueError(f"{name}=True follows the forward pass, so it needs forward=True")
        if self.values:
            object.__setattr__(self, "gradients", True)

    @property
    def follows_every_call(self) -> bool:
        """Whether even repeated calls on plain data count. A trial only samples their values."""
        return self.ops or self.memory or (self.values and not self.trial)

    def selects(self, step: int) -> bool:
        """Return whether `start`, `every` and `limit` allow this step to be recorded."""
        since = step - self.start
        return since >= 0 and since % self.every == 0 and not self.is_past_limit(step)

    def is_past_limit(self, step: int) -> bool:
        return self.limit is not None and step > self.start + (self.limit - 1) * self.every


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value.__index__() < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
