"""The object that every probe receives."""

from functools import cached_property

from losslab.check.step_runner import StepRunner
from losslab.check.trials import Trials, range_test


class ProbeContext(StepRunner):
    """A step runner, plus the results that several probes share."""

    @cached_property
    def trials(self) -> Trials:
        """The range test's results, computed on first use. Raises Skipped if it cannot run."""
        return range_test(self)
