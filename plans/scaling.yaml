# How many blocks GPU 0 needs to fill its link to each device. Without a GPU, how many threads.
name: scaling
tests:
  - pattern: scaling
    size: auto
