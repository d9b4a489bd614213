"""Stands in for CuPy 14.2, as far as linkgauge calls it."""

from cupy import cuda

__all__ = ["cuda"]
__version__ = "14.2.0"


class _MemoryPool:
    """linkgauge allocates nothing from the pool, so it is always empty."""

    def free_all_blocks(self):
        pass


get_default_memory_pool = _MemoryPool
