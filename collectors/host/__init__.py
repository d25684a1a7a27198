"""How the machine is reached: files, the clock, PCI, perf, system calls and outside tools."""
