"""NVIDIA GPUs, through CuPy."""

import os

# These are read once, when CUDA and CuPy start.
# With the default of 8 hardware queues, streams that share one wait for each other.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
# A cache on disk needs a writable home, and a thousand nodes would fight over it.
os.environ.setdefault("CUPY_CACHE_IN_MEMORY", "1")
if os.environ["CUPY_CACHE_IN_MEMORY"] == "1":
    os.environ["CUPY_CACHE_DIR"] = "/"  # CuPy makes the folder even if it stays empty
