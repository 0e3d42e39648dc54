import psutil
import pytest

from prostaray.distributed import limits

GB = 10**9
SLURM_1 = {
    "memory/memory.limit_in_bytes": 2**63 - 4096,
    "memory/slurm/job_7/memory.limit_in_bytes": GB,
    "memory/slurm/job_7/step_0/memory.limit_in_bytes": 2**63 - 4096,
    "cpu/cpu.cfs_quota_us": -1,
    "cpu/cpu.cfs_period_us": 100_000,
}
SLURM_2 = {"slurm/job_7/memory.max": GB, "slurm/job_7/step_0/memory.max": "max", "slurm/cpu.max": "max 100000"}
DOCKER_1 = {"memory/memory.limit_in_bytes": GB, "cpu/cpu.cfs_quota_us": 350_000, "cpu/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("membership", "files", "cores", "memory"),
    [
        ("5:cpu,cpuacct:/\n4:memory:/slurm/job_7/step_0\n1:name=systemd:/x\n0::/x\n", SLURM_1, 8, GB),
        ("0::/slurm/job_7/step_0\n", SLURM_2, 8, GB),
        ("5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n", DOCKER_1, 3, GB),
        ("0::/\n", {"memory.max": GB, "cpu.max": "50000 100000"}, 1, GB),
        (None, {}, 8, psutil.virtual_memory().total),
    ],
)
def test_control_groups_of_both_versions_limit_cores_and_memory(
    membership, files, cores, memory, tmp_path, monkeypatch
):
    for name, value in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}")
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "HIERARCHY", tmp_path)
    monkeypatch.setattr(limits, "usable_cores", lambda: 8)
    assert (limits.allowed_cores(), limits.allowed_memory_bytes()) == (cores, memory)
