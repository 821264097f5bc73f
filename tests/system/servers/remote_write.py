"""Gives a Prometheus a past, by remote write: conda-forge's package has no promtool."""

import numpy as np
import pyarrow as pa

# A Sample message in its field: the value as a double, and the time as a varint of 6 bytes.
_SAMPLE = np.dtype([("head", "S3"), ("value", "<f8"), ("tag", "S1"), ("time", "u1", 6)])
_BYTES_AT_ONCE = 4 << 20


def _field(number, payload):
    size, length = len(payload), bytearray()
    while size >= 128:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + payload


def _series(labels, times, values):
    samples = np.zeros(len(times), _SAMPLE)
    samples["head"], samples["value"], samples["tag"] = b"\x12\x10\x09", values, b"\x10"
    milliseconds = np.rint(np.asarray(times) * 1000).astype(np.int64)
    samples["time"] = milliseconds[:, None] >> np.arange(0, 42, 7) & 127 | ([128] * 5 + [0])
    pairs = (_field(1, k.encode()) + _field(2, v.encode()) for k, v in sorted(labels.items()))
    return _field(1, b"".join(_field(1, pair) for pair in pairs) + samples.tobytes())


def write_requests(series):
    """The bodies for these (labels, times, values), which may span an hour at the most."""
    body = bytearray()
    for each in series:
        body += _series(*each)
        if len(body) > _BYTES_AT_ONCE:
            yield pa.compress(body, "snappy", asbytes=True)
            body.clear()
    yield pa.compress(body, "snappy", asbytes=True)
