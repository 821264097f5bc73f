"""Stand-ins for the controllers of JobSet, PyTorchJob and TrainJob, which no registry packages.

They create what each kind owns, follow its suspension, and report its failure. The API server
checks every object against the upstream CRDs, and the real Job controller runs a JobSet's Jobs.
"""

import copy
import threading
from contextlib import suppress

import requests

from tests.system.servers import manifests
from tests.system.servers.kubelet import timestamp

_JOBSET = "jobset.sigs.k8s.io/"


class Controllers:
    def __init__(self, cluster):
        self.cluster = cluster
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._loop, daemon=True)

    def start(self):
        self._thread.start()
        return self

    def stop(self):
        self._stopping.set()
        self._thread.join()

    def _loop(self):
        kinds = {"trainjobs": self._trainjob, "jobsets": self._jobset, "pytorchjobs": self._pytorch}
        while not self._stopping.wait(0.2):
            for resource, reconcile in kinds.items():
                with suppress(requests.RequestException):
                    for job in self.cluster.list(resource):
                        if "deletionTimestamp" not in job["metadata"] and not _has_failed(job):
                            reconcile(job)

    def _trainjob(self, job):
        name, suspend = job["metadata"]["name"], job["spec"]["suspend"]
        child = self.cluster.get("jobsets", name)
        if child is None:
            template = manifests.pod_template()
            for patch in job["spec"].get("runtimePatches", ()):
                [role] = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
                template["spec"] |= role["template"]["spec"]["template"]["spec"]
            child = manifests.jobset(name, job["spec"]["trainer"]["numNodes"], template)
            self.cluster.create(child | {"metadata": _owned(name, job)})
        elif _has_failed(child):
            self._fail(job)
        elif child["spec"].get("suspend", False) != suspend:
            self.cluster.patch("jobsets", name, {"spec": {"suspend": suspend}})

    def _jobset(self, job):
        name, suspend = job["metadata"]["name"], job["spec"].get("suspend", False)
        restarts = job.get("status", {}).get("restarts", 0)
        [role] = job["spec"]["replicatedJobs"]
        child_name = f"{name}-{role['name']}-0"
        child = self.cluster.get("jobs", child_name)
        labels = {
            _JOBSET + "jobset-name": name,
            _JOBSET + "jobset-uid": job["metadata"]["uid"],
            _JOBSET + "restart-attempt": str(restarts),
        }
        if child is None:
            spec = copy.deepcopy(role["template"]["spec"]) | {"suspend": suspend}
            spec["template"]["metadata"] = {"labels": labels}
            self.cluster.create(
                {"kind": "Job", "metadata": _owned(child_name, job, labels), "spec": spec}
            )
        elif child["metadata"]["labels"][_JOBSET + "restart-attempt"] != str(restarts):
            self.cluster.delete("jobs", child_name, propagationPolicy="Foreground")
        elif _has_failed(child):
            if restarts < job["spec"].get("failurePolicy", {}).get("maxRestarts", 0):
                status = {"restarts": restarts + 1, "restartsCountTowardsMax": restarts + 1}
                self.cluster.patch("jobsets", f"{name}/status", {"status": status})
            else:
                self._fail(job)
        elif child["spec"]["suspend"] != suspend:
            self.cluster.patch("jobs", child_name, {"spec": {"suspend": suspend}})

    def _pytorch(self, job):
        name = job["metadata"]["name"]
        for role, spec in job["spec"]["pytorchReplicaSpecs"].items():
            for index in range(spec["replicas"]):
                pod_name = f"{name}-{role.lower()}-{index}"
                pod = self.cluster.get("pods", pod_name)
                if job["spec"].get("runPolicy", {}).get("suspend"):
                    self.cluster.delete("pods", pod_name)
                elif pod is None:
                    metadata = _owned(pod_name, job, {"training.kubeflow.org/job-name": name})
                    self.cluster.create(spec["template"] | {"kind": "Pod", "metadata": metadata})
                elif pod["status"]["phase"] == "Failed":
                    self._fail(job)

    def _fail(self, job):
        failed = {"type": "Failed", "status": "True", "reason": "FailedJobs", "message": ""}
        status = {"conditions": [failed | {"lastTransitionTime": timestamp()}]}
        name = job["metadata"]["name"]
        self.cluster.patch(f"{job['kind'].lower()}s", f"{name}/status", {"status": status})


def _has_failed(job):
    conditions = job.get("status", {}).get("conditions", ())
    return any(one["type"] == "Failed" and one["status"] == "True" for one in conditions)


def _owned(name, owner, labels=None):
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    reference |= {"controller": True, "blockOwnerDeletion": True}
    return {"name": name, "ownerReferences": [reference], "labels": labels or {}}
