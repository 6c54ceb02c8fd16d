"""Stops the stand-in pipeline in mid-job, so that a test can act at a known moment."""

from tests.support.servers import wait_for


class Hold:
    def __init__(self, folder):
        self._folder = folder
        folder.mkdir()
        self.order = f"hold {folder}"

    def arrivals(self):
        """The model's name, the job and the worker's process id, for each attempt in the order they came."""
        marks = [file.name.rsplit("-", 3) for file in self._folder.iterdir() if file.name != "go"]
        return [(name, job, int(pid)) for name, job, pid, _ in sorted(marks, key=lambda mark: int(mark[3]))]

    def wait(self, count=1):
        wait_for(lambda: len(self.arrivals()) >= count, f"{count} jobs to start")
        return self.arrivals()

    def release(self):
        (self._folder / "go").touch()
