# Every GPU computes while every NIC sends and receives, to bring out what fails only under long load.
# Choose how long with --set duration=1h. linkgauge show and check can read the run as it goes.
name: soak
counters: {rate: 1Hz}
tests:
  - pattern: soak
    duration: 10min
