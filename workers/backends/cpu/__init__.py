"""Host memory, CPU threads and BLAS."""
