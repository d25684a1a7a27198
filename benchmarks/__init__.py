"""Speed, memory and accuracy. Run each as a module: `python -m benchmarks.servers.chat`."""
