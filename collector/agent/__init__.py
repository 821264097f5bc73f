"""The node agent: the kernel log as it is written, and counters that node_exporter leaves off."""
