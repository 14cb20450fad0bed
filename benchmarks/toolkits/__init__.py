"""Our speed beside OpenNMT-py and Joey NMT: `python -m benchmarks.toolkits --help`."""
