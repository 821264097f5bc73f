"""Jobs as their users would write them."""


def pod_template(gpus=8, restart_policy="Never", **spec):
    container = {"name": "trainer", "image": "trainer"}
    if gpus:
        container["resources"] = {"limits": {"nvidia.com/gpu": str(gpus)}}
    return {"spec": {"restartPolicy": restart_policy, "containers": [container]} | spec}


def metadata(name, managed=True, annotations=None):
    labels = {"steadyrun.io/managed": "true"} if managed else {}
    return {"name": name, "labels": labels, "annotations": annotations or {}}


def job(name="train", pods=4, managed=True, annotations=None, template=None, **spec):
    """An Indexed Job with `backoffLimit: 0`, one node to a pod. Set a field to None to omit it."""
    spec = {
        "completionMode": "Indexed",
        "completions": pods,
        "parallelism": pods,
        "backoffLimit": 0,
        "template": template or pod_template(),
    } | spec
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata(name, managed, annotations),
        "spec": {field: value for field, value in spec.items() if value is not None},
    }
