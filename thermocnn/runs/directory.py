"""Reading and writing a run directory: its metadata, tables and fold records."""

import contextlib
import json
from pathlib import Path

import numpy as np
from filelock import FileLock

from ..errors import UserError
from ..utils.files import read_csv, write_atomically, write_csv
from . import migration
from .arrays import compute_checksum, flatten_groups, get_group, has_group, read_arrays, write_arrays
from .folds import FoldId, Splits
from .identity import compute_digest
from .records import FORMAT, Arrays, FoldMetadata, FoldRecord, RunKind, RunMetadata, SampleArrays, State


class RunDirectory:
    """A stored study, check or evaluation. Reading never modifies it, whatever its format."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._shared_arrays: dict[str, Arrays] = {}

    def __fspath__(self) -> str:
        return str(self.path)

    def exists(self) -> bool:
        """Return True if the directory has a run.json."""
        return (self.path / "run.json").is_file()

    def read_metadata(self) -> RunMetadata:
        """Return run.json, migrated to the current format. Raise `UserError` if it is missing, corrupt or newer."""
        if not self.exists():
            raise UserError(f"{self.path} is not a run directory: it has no run.json.")
        try:
            stored = json.loads((self.path / "run.json").read_bytes())
            version = stored.pop("format")
            if version in range(1, FORMAT + 1):  # format 3 only adds fields with defaults
                stored.setdefault("first_format", version)
                return RunMetadata(**(migration.migrate_run_metadata(stored) if version == 1 else stored))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{self.path / 'run.json'} is damaged, or not thermocnn's.") from error
        raise UserError(f"{self.path} has format {version}, and this thermocnn reads up to {FORMAT}. Upgrade it.")

    def write_metadata(self, metadata: RunMetadata) -> None:
        """Write `metadata` to run.json."""
        stored = metadata.model_dump(mode="json", by_alias=True) | {"config": metadata.config.to_dict()}
        write_atomically(self.path / "run.json", json.dumps({"format": FORMAT, **stored}, indent=2))

    def validate_writable(self, kind: RunKind) -> None:
        """Raise `UserError` unless the directory is absent, empty, or holds a check or a run of this `kind`."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"out={self.path} is a file. Choose a new directory.")
        is_empty = all(child.name.startswith((".", "manifest")) for child in self.path.glob("*"))
        if not (is_empty or self.exists()):
            raise UserError(f"out={self.path} is not empty, and is not a run directory. Choose a new directory.")
        if self.exists() and (stored_kind := self.read_metadata().kind) not in (kind, "check"):
            raise UserError(f"out={self.path} holds a finished or running {stored_kind}. Choose a new directory.")

    def lock(self, name: str = "run") -> FileLock:
        """Return the file lock `name`. The operating system releases it if the process is killed."""
        (self.path / ".locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".locks" / name)

    def read_table(self, name: str, *columns: str) -> list[dict[str, str]]:
        """Return the rows of `name`.csv, or [] if it is absent. Raise `UserError` if it lacks any of `columns`."""
        path = self.path / f"{name}.csv"
        try:
            rows = read_csv(path) if path.exists() else []
        except ValueError as error:
            raise UserError(f"{path} is damaged. Rerun the study's command to regenerate it.") from error
        if rows and not rows[0].keys() >= set(columns):
            raise UserError(
                f"{path} lacks one of the columns {', '.join(columns)}. Rerun the study's command to regenerate it."
            )
        return rows

    def write_splits(self, names: list[str], patients: list[str], splits: Splits) -> None:
        """Write splits.csv. `names` and `patients` have one element per sample."""
        rows = (
            (*fold, *row) for fold, roles in splits.items() for row in zip(names, patients, roles.tolist(), strict=True)
        )
        write_csv(self.path / "splits.csv", ["repeat", "fold", "sample", "patient", "role"], rows)

    def read_splits(self) -> Splits:
        """Return each fold's roles, in the sample order of cohort.csv."""
        sample_indices = {row["sample"]: index for index, row in enumerate(self.read_table("cohort", "sample"))}
        roles: dict[tuple[str, str], list[str]] = {}
        for row in self.read_table("splits", "repeat", "fold", "sample", "role"):
            if (key := (row["repeat"], row["fold"])) not in roles:
                roles[key] = [""] * len(sample_indices)
            roles[key][sample_indices[row["sample"]]] = row["role"]
        if any("" in fold_roles for fold_roles in roles.values()):
            raise ValueError("splits.csv lacks rows")
        return {FoldId(int(repeat), int(fold)): np.array(fold_roles) for (repeat, fold), fold_roles in roles.items()}

    def find_lost_folds(self) -> list[FoldId]:
        """Return the folds that predictions.csv lists but that have no record."""
        with contextlib.suppress(UserError, ValueError):  # a corrupt table is regenerated from the fold records
            rows = self.read_table("predictions", "repeat", "fold")
            predicted_folds = {FoldId(int(row["repeat"]), int(row["fold"])) for row in rows}
            return sorted(fold for fold in predicted_folds if not self.has_fold(fold))
        return []

    def write_samples(self, samples: SampleArrays) -> None:
        """Write `samples` to samples.safetensors."""
        arrays = {"preview": samples.previews} | flatten_groups(
            features=samples.features, fingerprint=samples.fingerprints, set_aside=samples.excluded_previews
        )
        write_arrays(self.path / "samples.safetensors", arrays, {"format": FORMAT, "frames": samples.frame_digests})

    def read_samples(self, with_fingerprints: bool = True) -> SampleArrays:
        """Return samples.safetensors. Its largest arrays are skipped unless `with_fingerprints` is True."""
        arrays, metadata = read_arrays(self.path / "samples.safetensors", None if with_fingerprints else "fingerprint/")
        if "format" not in metadata:
            arrays = migration.migrate_sample_arrays(arrays)
        features, fingerprints = get_group(arrays, "features"), get_group(arrays, "fingerprint")
        return SampleArrays(
            arrays["preview"], features, fingerprints, metadata["frames"], get_group(arrays, "set_aside")
        )

    def _get_fold_path(self, fold: FoldId | str) -> Path:
        return self.path / "folds" / f"{fold}.safetensors"

    def has_fold(self, fold: FoldId | str) -> bool:
        """Return True if `fold` has a record."""
        return self._get_fold_path(fold).exists()

    def has_weights(self, fold: FoldId) -> bool:
        """Return True if the record of `fold` includes model weights."""
        return self.has_fold(fold) and has_group(self._get_fold_path(fold), "weights")

    def write_fold(self, fold: FoldId | str, record: FoldRecord) -> None:
        """Write `record` atomically. `fold` is a `FoldId`, or the name of an inner fold's record."""
        arrays = {
            "scores": record.scores,
            **flatten_groups(curves=record.curves, maps=record.maps, stress=record.stress),
        }
        model = None
        if state := record.state:
            arrays |= flatten_groups(weights=state.own)
            model = {"architecture": state.architecture, "arguments": state.arguments, "shared": ""}
            if state.shared:
                model["shared"] = name = (
                    f"shared-{compute_digest({key: compute_checksum(array) for key, array in state.shared.items()})}"
                )
                if not self.has_fold(name):
                    write_arrays(self._get_fold_path(name), state.shared, {})
        write_arrays(self._get_fold_path(fold), arrays, {"fold": record.metadata.model_dump(), "model": model})

    def read_fold(self, fold: FoldId | str, weights: bool = False) -> FoldRecord:
        """Return the record of `fold`. Its `state` is loaded only if `weights` is True."""
        arrays, stored = read_arrays(self._get_fold_path(fold), skip_prefix=None if weights else "weights/")
        if "fold" not in stored:
            arrays, stored = migration.migrate_fold(arrays, stored, self.read_metadata())
        curves, maps, stress = (get_group(arrays, group) for group in ("curves", "maps", "stress"))
        record = FoldRecord(arrays["scores"], FoldMetadata(**stored["fold"]), curves, maps, stress)
        if weights and (model := stored["model"]):
            name = model["shared"]
            if name and name not in self._shared_arrays:
                self._shared_arrays[name] = read_arrays(self._get_fold_path(Path(name).name))[0]
            fold_weights, shared_weights = get_group(arrays, "weights"), self._shared_arrays.get(name, {})
            record.state = State(
                model["architecture"], model["arguments"], fold_weights, shared_weights, name and f"{self.path}/{name}"
            )
        return record


def get_inner_record_name(fold: FoldId) -> str:
    """Return the name of the record with the out-of-fold scores of the training samples of `fold`."""
    return f"inner/{fold}"
