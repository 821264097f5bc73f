"""What differs between the kinds of job. A new kind is one more class here."""

from typing import NamedTuple

from recovery.kubernetes.objects import JOBS, Json, Resource, conditions, dig


class Role(NamedTuple):
    """Ranks that are alike. The template is part of the job, so changing it changes the job."""

    name: str
    ranks: int
    template: Json


class Kind:
    resource: Resource
    pod_label: str
    """Its pods carry the job's name in this label."""
    suspend: tuple[str, ...] = ("spec", "suspend")
    ttl: tuple[str, ...] = ("spec", "ttlSecondsAfterFinished")
    managed_by: tuple[str, ...] = ("spec", "managedBy")
    succeeded: tuple[str, ...] = ("Complete",)
    failed: tuple[str, ...] = ("Failed",)
    """Types of condition, in the order in which they appear. The TTL runs from the last."""
    success_events: tuple[str, ...] = ()
    failure_events: tuple[str, ...] = ()
    """The reasons of the Events that its controller posts when it ends."""
    runs_as_jobs = True
    """Its pods belong to batch/v1 Jobs."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def roles(self, job: Json) -> list[Role]:
        raise NotImplementedError

    def restarts(self, job: Json) -> int:
        """How often its own controller has restarted all ranks."""
        return 0

    def restarting(self, job: Json) -> bool:
        return False

    def survives_failed_jobs(self, job: Json) -> bool:
        """Whether it may go on by itself when a job that it owns has failed."""
        return True

    def deletes_volumes(self, job: Json) -> bool:
        return False

    def clear_generated(self, copy: Json) -> None:
        """Remove what the cluster added, and would refuse or trip over in a new job."""

    def set_affinity(self, copy: Json, role: str, affinity: Json) -> None:
        for one in self.roles(copy):
            if one.name == role:
                one.template.setdefault("spec", {})["affinity"] = affinity


class Job(Kind):
    resource = JOBS
    pod_label = "job-name"
    succeeded = ("SuccessCriteriaMet", "Complete")
    # Failed waits for every pod, and a dead node's never ends.
    failed = ("FailureTarget", "Failed")
    success_events = ("Completed",)
    failure_events = (
        "BackoffLimitExceeded",
        "DeadlineExceeded",
        "PodFailurePolicy",
        "FailedIndexes",
        "MaxFailedIndexesExceeded",
    )

    def roles(self, job: Json) -> list[Role]:
        return [Role("main", _parallel(job["spec"]), job["spec"]["template"])]

    def clear_generated(self, copy: Json) -> None:
        if copy["spec"].get("manualSelector"):
            return
        copy["spec"].pop("selector", None)
        for owner in (copy, copy["spec"]["template"]):
            for label in ("controller-uid", "job-name"):
                for key in (label, f"batch.kubernetes.io/{label}"):
                    (dig(owner, "metadata", "labels") or {}).pop(key, None)


class JobSet(Kind):
    resource = Resource("jobsets", "jobset.x-k8s.io", "v1alpha2")
    pod_label = "jobset.sigs.k8s.io/jobset-name"
    succeeded = ("Completed",)

    def roles(self, job: Json) -> list[Role]:
        return [
            Role(one["name"], one.get("replicas", 1) * _parallel(spec), spec.get("template", {}))
            for one in dig(job, "spec", "replicatedJobs") or ()
            if (spec := dig(one, "template", "spec"))
        ]

    def restarts(self, job: Json) -> int:
        return dig(job, "status", "restarts") or 0

    def survives_failed_jobs(self, job: Json) -> bool:
        policy = dig(job, "spec", "failurePolicy") or {}
        spent = dig(job, "status", "restartsCountTowardsMax") or 0
        return bool(policy.get("rules")) or spent < policy.get("maxRestarts", 0)

    def deletes_volumes(self, job: Json) -> bool:
        policies = dig(job, "spec", "volumeClaimPolicies") or ()
        return any(dig(one, "retentionPolicy", "whenDeleted") != "Retain" for one in policies)


class PyTorchJob(Kind):
    resource = Resource("pytorchjobs", "kubeflow.org")
    pod_label = "training.kubeflow.org/job-name"
    suspend = ("spec", "runPolicy", "suspend")
    ttl = ("spec", "runPolicy", "ttlSecondsAfterFinished")
    managed_by = ("spec", "runPolicy", "managedBy")
    succeeded = ("Succeeded",)
    runs_as_jobs = False

    def roles(self, job: Json) -> list[Role]:
        specs = dig(job, "spec", "pytorchReplicaSpecs") or {}
        return [
            Role(name.lower(), spec.get("replicas", 1), spec.get("template", {}))
            for name, spec in specs.items()
        ]

    def restarting(self, job: Json) -> bool:
        return "Restarting" in conditions(job)


class TrainJob(Kind):
    """Its templates are in its runtime. They show in the JobSet that it owns, once that exists."""

    resource = Resource("trainjobs", "trainer.kubeflow.org", "v1alpha1")
    pod_label = JobSet.pod_label
    _MANAGER = "steadyrun.io/placement"

    def roles(self, job: Json) -> list[Role]:
        trainer = dig(job, "spec", "trainer") or {}
        container = {"resources": trainer.get("resourcesPerNode")}
        return [Role("node", trainer.get("numNodes", 1), {"spec": {"containers": [container]}})]

    def clear_generated(self, copy: Json) -> None:
        patches = copy["spec"].pop("runtimePatches", ())
        added = ("kueue.x-k8s.io/", self._MANAGER)
        if kept := [one for one in patches if not one["manager"].startswith(added)]:
            copy["spec"]["runtimePatches"] = kept

    def set_affinity(self, copy: Json, role: str, affinity: Json) -> None:
        patches = copy["spec"].setdefault("runtimePatches", [])
        if not patches or patches[-1]["manager"] != self._MANAGER:
            runtime: Json = {"template": {"spec": {"replicatedJobs": []}}}
            patches.append({"manager": self._MANAGER, "trainingRuntimeSpec": runtime})
        dig(patches[-1], "trainingRuntimeSpec", "template", "spec", "replicatedJobs").append(
            {"name": role, "template": {"spec": {"template": {"spec": {"affinity": affinity}}}}}
        )


KINDS = {kind.name: kind for kind in (Job(), JobSet(), PyTorchJob(), TrainJob())}


def _parallel(job_spec: Json) -> int:
    at_once = int(job_spec.get("parallelism", 1))
    return min(at_once, int(job_spec.get("completions", at_once)))
