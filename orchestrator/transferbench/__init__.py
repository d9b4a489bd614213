"""TransferBench's files and command line, translated onto plans of `transfers` tests."""
