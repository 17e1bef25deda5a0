"""The checklists/ directory of a run. A checklist that the author has edited is never replaced or deleted."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from ..analysis.summary import RunSummary
from ..utils.files import write_atomically
from .checklist_evidence import ChecklistEvidence
from .checklist_items import ChecklistItem, list_claim_items, list_tripod_items
from .narrative import SYNTHETIC_NOTICE
from .tables import escape_markdown

_CHECKLISTS = {
    "claim": ("CLAIM, 2024 update", "10.1148/ryai.240300", list_claim_items),
    "tripod_ai": ("TRIPOD+AI", "10.1136/bmj-2023-078378", list_tripod_items),
}
_CHECKSUM_PREFIX = b"<!-- checksum "


def write_checklists(summary: RunSummary, is_enabled: bool) -> None:
    """Write claim.md and tripod_ai.md, or NAME.new.md beside one that was edited.

    Call this after tables/ and figures/ are written. The unedited checklists are deleted instead, unless `is_enabled`
    is True and the run has a model and is finished.
    """
    run, evidence = summary.run, None
    if is_enabled and summary.metrics and not run.is_partial:
        paths = {
            f"{directory}/{path.name}"
            for directory in ("tables", "figures")
            for path in run.path.glob(f"{directory}/*")
        }
        evidence = ChecklistEvidence(summary, summary.metrics, paths)
    for stem, (title, doi, list_items) in _CHECKLISTS.items():
        candidates = (run.path / "checklists" / f"{stem}{suffix}.md" for suffix in ("", ".new"))
        writable_paths = [path for path in candidates if not _is_edited(path)]
        for path in writable_paths:
            path.unlink(missing_ok=True)
        if evidence and writable_paths:
            content = _format_checklist(title, doi, list_items(evidence), run.cohort.synthetic).encode(errors="replace")
            write_atomically(writable_paths[0], _append_checksum(content), durable=False)


def _append_checksum(content: bytes) -> bytes:
    return content + _CHECKSUM_PREFIX + hashlib.sha256(content).hexdigest()[:16].encode() + b" -->\n"


def _is_edited(path: Path) -> bool:
    return path.exists() and (stored := path.read_bytes()) != _append_checksum(stored.rpartition(_CHECKSUM_PREFIX)[0])


def _format_checklist(title: str, doi: str, items: Sequence[ChecklistItem], is_synthetic: bool) -> str:
    lines = [
        f"# {title}",
        "",
        f"The item numbers are those of https://doi.org/{doi}. The topics are summaries: read the guideline for what "
        "each item requires. **Filled** items come from this run alone, **partial** ones need more from the author, "
        "and the run has nothing on **open** ones. Paths are relative to the run directory.",
        "",
        *([f"**{SYNTHETIC_NOTICE}**", ""] if is_synthetic else []),
        "| Item | Topic | Status | From the run | Author's notes and page |",
        "|---|---|---|---|---|",
    ]
    for item in items:
        evidence = escape_markdown(item.evidence)
        status = ("filled" if item.is_complete else "partial") if evidence else "open"
        lines.append(f"| {item.number} | {item.topic} | {status} | {evidence} | |")
    return "\n".join([*lines, "", ""])
