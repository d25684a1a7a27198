"""Rules about the DIMMs' heat, the memory's latency, and where pages lie."""
