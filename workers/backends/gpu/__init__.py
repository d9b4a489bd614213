"""NVIDIA and AMD GPUs, through CuPy."""

import os

# These are read once, when CUDA, HIP and CuPy start.
# With the default of 8 hardware queues, streams that share one wait for each other.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
# HIP's default is 4. An AMD GPU takes turns among its queues if all processes have more than 24.
os.environ.setdefault("GPU_MAX_HW_QUEUES", "16")
# A cache on disk needs a writable home, and a thousand nodes would fight over it.
os.environ.setdefault("CUPY_CACHE_IN_MEMORY", "1")
if os.environ["CUPY_CACHE_IN_MEMORY"] == "1":
    os.environ["CUPY_CACHE_DIR"] = "/"  # CuPy makes the folder even if it stays empty
