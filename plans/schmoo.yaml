# GPU 0's local and remote reads, writes and copies, with 1 to 32 blocks.
name: schmoo
tests:
  - pattern: schmoo
    size: auto
