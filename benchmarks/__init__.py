"""Speed, memory and accuracy, each beside its peers: `python -m benchmarks NAME`."""
