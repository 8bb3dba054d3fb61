"""Opening a results folder."""

from pathlib import Path

from trainlab.analysis.recording import Recording
from trainlab.analysis.results import Results
from trainlab.analysis.standings import Standings
from trainlab.store.folder import Store


def load(folder: str | Path, run: str | None = None) -> Results:
    """Open a folder's newest run, or the one with this id. No code is run from the folder."""
    store = Store(folder)
    manifest = store.manifest(store.runs()[-1] if run is None else run)
    return (Recording if manifest.script else Standings if manifest.ranking else Results)(
        folder, run
    )
