"""A stand-in for dcgm-exporter on every node: its default metrics and labels, on busy GPUs."""

import random
import uuid

from tests.system.servers.process import LocalServer

NODES = tuple(f"gpu{number:02}" for number in range(1, 9))

# The usual value of each metric, and how far it wanders.
_BUSY = {
    "DCGM_FI_DEV_GPU_TEMP": (62, 2),
    "DCGM_FI_DEV_MEMORY_TEMP": (68, 2),
    "DCGM_FI_DEV_POWER_USAGE": (610, 25),
    "DCGM_FI_DEV_GPU_UTIL": (97, 3),
    "DCGM_FI_DEV_SM_CLOCK": (1965, 15),
    "DCGM_FI_DEV_FB_USED": (70000, 0),
    "DCGM_FI_DEV_FB_FREE": (11000, 0),
    "DCGM_FI_DEV_PCIE_REPLAY_COUNTER": (0, 0),
    "DCGM_FI_DEV_ROW_REMAP_FAILURE": (0, 0),
    "DCGM_FI_DEV_XID_ERRORS": (0, 0),
}


class Exporter(LocalServer):
    def __init__(self, nodes=NODES, gpus=8):
        super().__init__()
        self.nodes = nodes
        self.gpus = gpus
        self._noise = random.Random(0)
        self.reset()

    def reset(self):
        self._fixed = {}
        self.silent = set()
        """Nodes whose exporter does not answer."""

    def set(self, node, metric, value, gpu=0):
        """Fix a metric's value on one GPU. None removes the series."""
        self._fixed[node, gpu, metric] = value

    def xid(self, node, code, gpu=3):
        self.set(node, "DCGM_FI_DEV_XID_ERRORS", code, gpu)

    def targets(self):
        """Prometheus's `static_configs`: one target for each node."""
        return [
            {
                "targets": [f"127.0.0.1:{self.port}"],
                "labels": {"__metrics_path__": f"/{node}", "instance": f"{node}:9400"},
            }
            for node in self.nodes
        ]

    def answer(self, request, body):
        node = request.path.strip("/")
        if node in self.silent:
            return 503, ""
        return 200, "".join(line for gpu in range(self.gpus) for line in self._lines(node, gpu))

    def _lines(self, node, gpu):
        labels = (
            f'gpu="{gpu}",UUID="GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f"{node}/{gpu}")}",'
            f'pci_bus_id="00000000:{0x18 + 0x10 * gpu:02X}:00.0",device="nvidia{gpu}",'
            f'modelName="NVIDIA H100 80GB HBM3",Hostname="{node}"'
        )
        values = {name: mid + self._noise.randint(-by, by) for name, (mid, by) in _BUSY.items()}
        values |= {
            key[2]: value for key, value in list(self._fixed.items()) if key[:2] == (node, gpu)
        }
        return [
            f"{name}{{{labels}}} {value}\n" for name, value in values.items() if value is not None
        ]
