"""Opening a results folder."""

from pathlib import Path

from trainlab.analysis.recording import Recording
from trainlab.analysis.results import Results
from trainlab.store.folder import Store


def load(folder: str | Path, run: str | None = None) -> Results:
    """Open a folder's newest run, or the one with this id. No code is run from the folder."""
    store = Store(folder)
    is_of_a_script = store.manifest(store.runs()[-1] if run is None else run).script
    return (Recording if is_of_a_script else Results)(folder, run)
