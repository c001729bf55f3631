"""A site's rules that let a sweep finish, but make it cost more than `plan` says."""

import re

from scaling.launch.backends import slurm
from scaling.launch.doctor.node_checks import Finding
from scaling.launch.profile import ClusterProfile


def site_warnings(profile: ClusterProfile) -> list[Finding]:
    config = _settings(slurm.run("scontrol", "show", "config", cluster=profile.cluster))
    partitions = [
        _settings(slurm.run("scontrol", "show", "partition", name, cluster=profile.cluster))
        for name in profile.partition.split(",")
    ]
    warnings = _preemption(config, partitions, profile), _whole_nodes(config, partitions, profile)
    return [warning for warning in warnings if warning]


def _settings(listing: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+) *= *(\S+)", listing))


def _preemption(
    config: dict[str, str], partitions: list[dict[str, str]], profile: ClusterProfile
) -> Finding | None:
    if config.get("PreemptType", "(null)") in ("preempt/none", "(null)"):
        return None
    modes = [partition.get("PreemptMode", "") for partition in partitions]
    if profile.qos and config["PreemptType"] == "preempt/qos":
        query = ("--noheader", "--parsable2", "show", "qos", profile.qos, "format=PreemptMode")
        own = slurm.run("sacctmgr", *query, cluster=None).strip().upper()
        modes = modes if own in ("", "CLUSTER") else [own]
    never_requeued = profile.sbatch.get("no-requeue") or (
        profile.sbatch.get("requeue") is False and config.get("JobRequeue") == "0"
    )
    if any("CANCEL" in mode for mode in modes):
        rule = "PreemptMode=CANCEL"
    elif never_requeued and any("REQUEUE" in mode for mode in modes):
        rule = "it may not be requeued"
    else:
        return None
    seconds = config.get("KillWait", "30")
    return Finding(
        "preemption",
        "warning",
        f"a preempted job is cancelled ({rule}), with about {seconds} s to save",
        "submit again after a preemption, to resume from the last checkpoint; lower "
        "resources.checkpoint_every to lose less",
    )


def _whole_nodes(
    config: dict[str, str], partitions: list[dict[str, str]], profile: ClusterProfile
) -> Finding | None:
    whole = (
        config.get("SelectType") == "select/linear"
        or profile.sbatch.get("exclusive") is True
        or any(partition.get("OverSubscribe") == "EXCLUSIVE" for partition in partitions)
    )
    if not whole or profile.gpus_per_node < 2:
        return None
    return Finding(
        "whole nodes",
        "warning",
        f"every job gets whole nodes, so a run on one GPU holds {profile.gpus_per_node}",
        f"use a partition that shares its nodes, or set resources.gpus: {profile.gpus_per_node}",
    )
