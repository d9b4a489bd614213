"""linkgauge measures how data moves between GPUs, hosts and nodes."""

__version__ = "0.1.0"
