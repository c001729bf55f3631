"""A cluster profile, and the hardware that it or this machine has."""

import csv
import os
import shutil
import subprocess
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, field_validator

from scaling.spec.cost.hardware import (
    ASSUMED_GPU,
    Hardware,
    find_gpu,
    is_mig_slice,
    match_gpu,
    memory_in_name,
)
from scaling.spec.record import Count, Duration, Quantity, Record
from scaling.sweep.file import Text, Words, as_list
from scaling_base.errors import UserError

OUR_OPTIONS = {"array", "job-name", "output", "error", "signal", "nodes", "ntasks", "time", "chdir"}
OUR_OPTIONS |= {"ntasks-per-node", "cpus-per-task", "open-mode", "wrap", "wait", "test-only"}
_SWITCHES = {"exclusive", "contiguous", "hold", "overcommit", "oversubscribe", "reboot", "requeue"}
_SWITCHES |= {"no-requeue", "no-kill", "spread-job", "use-min-nodes", "parsable", "quiet"}
_YES_OR_NO = {"1": True, "yes": True, "on": True, "0": False, "no": False, "off": False}


class LocalGpu(NamedTuple):
    name: str
    memory_bytes: float | None
    uuid: str
    """The same for every process, whatever number each knows the GPU by."""


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise UserError(f"{text!r} has a line break or control character; write it on one line")
    return text


Line = Annotated[Text, AfterValidator(_one_line)]


def _by_long_name(given: Any) -> Any:
    """A value stays as it was typed, unless its option takes none."""
    if not isinstance(given, dict):
        return given
    options = {}
    for key, value in given.items():
        name = str(key).lstrip("-").lower().replace("_", "-")
        if len(name) == 1:
            raise UserError(f"{key}: is a short option; write its long name")
        if name in _SWITCHES:
            value = _YES_OR_NO.get(str(value).lower(), value)
        if name in OUR_OPTIONS and (name, value) != ("cpus-per-task", False):
            raise UserError(f"--{name} is decided for each job by scaling itself; remove it")
        if isinstance(value, list):
            value = ",".join(map(str, value))
        options["clusters" if name == "cluster" else name] = value
    return options


Options = Annotated[
    dict[Annotated[str, Field(pattern=r"^[\w-]+$")], StrictBool | Line],
    BeforeValidator(_by_long_name),
]
"""Of a SLURM command. `true` gives an option that has no value, and `false` leaves one out."""


class ClusterProfile(Record):
    partition: Line
    gpus_per_node: Annotated[int, Field(ge=0)]
    """0 on a CPU partition."""
    time_limit: Duration
    """The longest job to ask for. A longer run saves itself and is requeued."""
    account: Line | None = None
    qos: Line | None = None
    constraint: Line | None = None
    gpu_type: Line | None = None
    """SLURM's name for the GPUs, as in `--gres=gpu:TYPE:N`."""
    gpu_option: Literal["gres", "gpus-per-node", "gpus-per-task", "gpus", "none"] | None = None
    """The option with which jobs ask for GPUs: `gres`, unless `sbatch` leaves that out."""
    gpu: Text | None = None
    """Which GPU that is, for estimates, where `gpu_type` and `constraint` do not show it."""
    gpu_memory: Annotated[Text, Field(pattern=r"^[1-9]\d{0,2} ?[Gg][Bb]?$")] | None = None
    """Each GPU's own memory, such as 40G, where its name does not show it."""
    cpus_per_gpu: Count | None = None
    """4 unless set; on a CPU partition, for each process, and 1."""
    memory_per_gpu: Annotated[Text, Field(pattern=r"^\d+ ?[KMGTkmgt][Bb]?$")] | None = None
    """Host memory, such as 64G. The site's default unless set."""
    max_nodes: Count | None = None
    """For one run."""
    max_jobs: Count = 256
    """In the queue at once. A lower limit of the site's is found by trying."""
    checkpoint_warning: Duration = 180
    """How long before the time limit a job is told to save itself."""
    price_per_gpu_hour: Quantity | None = None
    setup: Annotated[list[str], BeforeValidator(as_list)] = []
    """Shell lines to run first, such as `module load cuda`."""
    container: Words = []
    """A command to run Python under, such as `apptainer exec --nv image.sif`."""
    python: Line | None = None
    """The interpreter on the nodes: the one that submits, or `python` in a container."""
    sbatch: Options = {}
    """Further options, as in `{exclusive: true, exclude: node17, requeue: false}`."""
    srun: Options = {}
    """For the `srun` that starts the workers, as in Pyxis's `{container-image: train.sqsh}`."""

    @field_validator("gpu")
    @classmethod
    def _known_gpu(cls, name: str | None) -> str | None:
        return name and find_gpu(name).name

    @property
    def cluster(self) -> str | None:
        """The one that takes the jobs, where that is not the login node's own."""
        name = str(self.sbatch.get("clusters") or os.environ.get("SLURM_CLUSTERS", ""))
        if "," in name or name == "all":
            raise UserError(
                f"the jobs could go to any of the clusters {name!r}, whose job ids overlap; "
                "name one in the profile, as in `sbatch: {clusters: west}`"
            )
        return name or None

    @property
    def in_container(self) -> bool:
        return bool(self.container or self.srun.keys() & {"container-image", "container-name"})

    def as_in_format_1(self) -> str:
        """As it went into a pool's name then, with any later setting that it has."""
        later = {"gpu_option", "gpu_memory", "srun"} - self.model_fields_set
        then = self.model_copy(update={"max_nodes": self.max_nodes or 8})
        return then.model_dump_json(exclude=later)

    def hardware(self) -> Hardware:
        names = [name for name in (self.gpu, self.gpu_type, self.constraint) if name]
        slices = [name for name in names if is_mig_slice(name)]
        gpu = next(filter(None, map(match_gpu, [" ".join(names)] if slices else names)), None)
        sizes = [(gpu or ASSUMED_GPU).memory_bytes, *map(memory_in_name, names)]
        return Hardware(
            # Slices cannot talk to each other, so a run has one.
            gpus_per_node=min(1, self.gpus_per_node) if slices else self.gpus_per_node,
            gpu=gpu if self.gpus_per_node else None,
            gpu_bytes=memory_in_name(self.gpu_memory or "") or min(filter(None, sizes)),
            max_nodes=1 if slices else self.max_nodes,
            threads=self.cpus_per_gpu or (4 if self.gpus_per_node else 1),
            time_limit=self.time_limit,
            price_per_gpu_hour=self.price_per_gpu_hour,
        )


def local_gpus() -> dict[str, LocalGpu]:
    """The NVIDIA GPUs that this process may use, by their ids in CUDA_VISIBLE_DEVICES."""
    if not shutil.which("nvidia-smi"):
        return {}
    query = ["nvidia-smi", "--query-gpu=index,name,memory.total,uuid", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    columns, gpus = ["index", "name", "memory", "uuid"], {}
    for row in csv.DictReader(listing.splitlines(), columns, restval="", skipinitialspace=True):
        if row["index"].isdigit():
            mebibytes = row["memory"].removesuffix(" MiB")
            memory = int(mebibytes) * 2**20 if mebibytes.isdigit() else None
            gpus[row["index"]] = LocalGpu(row["name"], memory, row["uuid"] or row["index"])
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not gpus:
        return gpus
    known = gpus | {gpu.uuid: gpu for gpu in gpus.values()}
    like_the_first = next(iter(gpus.values()))
    return {
        id: known.get(id, like_the_first._replace(uuid=id))
        for id in visible.split(",")
        if id and id != "-1"
    }


def this_machine() -> Hardware:
    gpus = list(local_gpus().values())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    gpu = match_gpu(gpus[0].name) if gpus else None
    sizes = [(gpu or ASSUMED_GPU).memory_bytes, *(each.memory_bytes for each in gpus)]
    return Hardware(len(gpus), gpu, min(filter(None, sizes)), 1, cores or 1, None)
