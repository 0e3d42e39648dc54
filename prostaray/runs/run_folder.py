"""The run folder, and the record of how the run was made."""

from dataclasses import asdict, dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from prostaray.data.cases import Split
from prostaray.data.options import ReadOptions
from prostaray.errors import InputError
from prostaray.models.methods import Method
from prostaray.models.settings import Preset, flattened
from prostaray.runs import format_1
from prostaray.runs.checkpoints import Checkpoints
from prostaray.runs.config import MAY_CHANGE, MethodRecord, run_settings_type, validated
from prostaray.runs.stored import CONFIG, kind_of, read_stored, write_stored
from prostaray.storage.location import Location

LISTED_DIFFERENCES = 8


class CaseRecord(BaseModel):
    """A case's place in the run, and the hashes of its voxels."""

    subject: str
    split: Split | None
    fold: int | None
    position_mm: float | None
    spacing_mm: list[float]
    image: str | None
    mask: str | None
    channels: dict[str, str] = {}
    structures: dict[str, str] = {}


class DataRecord(BaseModel):
    """Where the cases came from, and how they were read."""

    address: str
    options: ReadOptions
    fingerprint: str
    cases: dict[str, CaseRecord]


class RunRecord(MethodRecord):
    """The content of config.json."""

    model_config = ConfigDict(validate_by_name=True)

    preset: Preset
    source: str | None = Field(None, validation_alias="from", serialization_alias="from")  # a model's fingerprint
    source_name: str | None = None  # that model, in words
    finished: bool = False
    warnings: list[str] = Field(default_factory=list)
    versions: dict[str, str]
    trained_on_hardware: dict[str, dict[str, str]] = Field(default_factory=dict)
    data: DataRecord

    @staticmethod
    def read_settings(method: Method, tree: Any) -> Any:
        """The run's, which hold the method's."""
        return validated(run_settings_type(method.name), tree)

    @property
    def fixed_settings(self) -> dict[str, Any]:
        """The settings that a resumed run must keep."""
        return {key: value for key, value in asdict(self.settings).items() if key not in MAY_CHANGE}

    def differences(self, asked: "RunRecord") -> list[str]:
        """In words, what keeps a command from going on with this run."""
        before, now = self._identity(), asked._identity()
        changed = [key for key in before | now if before.get(key) != now.get(key)]
        return [f"{key}: was {before.get(key, 'absent')}, is now {now.get(key, 'absent')}" for key in changed]

    def _identity(self) -> dict[str, Any]:
        tree = {"method": self.method, "from": self.source, "settings": self.fixed_settings}
        return dict(flattened(tree | {"case": self.data.model_dump()["cases"]}))


@dataclass(frozen=True)
class RunFolder:
    """Where each part of a run is kept."""

    location: Location

    @property
    def model(self) -> Location:
        """The folder of the model's two files."""
        return self.location / "model"

    @property
    def checkpoints(self) -> Checkpoints:
        """The folds' states."""
        return Checkpoints(self.location / "checkpoints")

    @property
    def cache(self) -> Location:
        """The results that an unfinished run need not compute again."""
        return self.location / "checkpoints" / "results"

    @property
    def attempts(self) -> Location:
        """The held-out scores and signs that the review flag was fitted to."""
        return self.location / "checkpoints" / "flag"

    def prediction(self, case: str) -> Location:
        """The file of a case's cross-validated mask."""
        return self.location / "predictions" / f"{case}.nii.gz"

    def structures(self, case: str) -> Location:
        """The file of a case's cross-validated gland with its further structures."""
        return self.location / "structures" / f"{case}.seg.nrrd"

    def read_record(self) -> RunRecord | None:
        """None for a folder that is new or empty. Any other folder that is no run is refused."""
        if (kind := kind_of(self.location)) == "new":
            return None
        if kind != "run":
            raise InputError(f"{self.location} exists and is not a run. Choose a new or empty folder.")
        return read_stored(self.location / CONFIG, RunRecord, "Choose a new or empty folder.", format_1.upgrade)

    def write_record(self, record: RunRecord) -> None:
        """Writes config.json."""
        write_stored(record, self.location / CONFIG)

    def require_same(self, stored: RunRecord, asked: RunRecord) -> None:
        """Refuses other data or settings, and names the differences."""
        if lines := stored.differences(asked):
            more = [f"and {len(lines) - LISTED_DIFFERENCES} more"] if len(lines) > LISTED_DIFFERENCES else []
            heading = f"{self.location} was started with other data or settings. Restore them, or choose another --out."
            raise InputError("\n  ".join([heading, *lines[:LISTED_DIFFERENCES], *more]))
