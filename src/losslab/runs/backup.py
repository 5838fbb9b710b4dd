"""Undoes a resume that has failed before it saved a checkpoint."""

from losslab.files.atomic import replacing
from losslab.runs.folder import Run


class Backup:
    """The files that a resume rewrites at its start, held in memory."""

    def __init__(self, run: Run) -> None:
        self.run, self.result, self.checkpoint_time = run, run.result(), last_saved(run)
        paths = (run.config_file, run.data_file, run.history_file, run.chart, run.result_file)
        self.contents = {path: path.read_bytes() for path in paths if path.exists()}

    def is_current(self) -> bool:
        """Whether the files still belong to the run's last checkpoint."""
        has_trained = bool(self.result and self.checkpoint_time)
        return has_trained and last_saved(self.run) == self.checkpoint_time

    def restore(self) -> None:
        for path, content in self.contents.items():
            if path.read_bytes() != content:
                with replacing(path) as file:
                    file.write(content)


def last_saved(run: Run) -> int | None:
    return run.last.stat().st_mtime_ns if run.last.exists() else None
