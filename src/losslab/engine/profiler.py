from contextlib import nullcontext
from typing import Any

from pytorch_lightning.profilers import PassThroughProfiler


class NoProfiler(PassThroughProfiler):
    """Lightning's own "off" starts 70 generators a step, which is a tenth of a small model's."""

    nothing = nullcontext()

    def profile(self, action_name: str) -> Any:
        return self.nothing
