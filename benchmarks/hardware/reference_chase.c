/*
 * A second opinion on the probe, sharing no code with it: the classic chase, with no flushing,
 * over a ring far larger than the cache. Prints nanoseconds a load.  reference_chase MEBIBYTES
 */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#define STRIDE 16 /* words: 128 bytes */

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv)
{
	size_t bytes = (size_t)atoi(argc > 1 ? argv[1] : "256") << 20, count = bytes / (8 * STRIDE);
	size_t *ring = aligned_alloc(2 << 20, bytes);

	madvise(ring, bytes, MADV_HUGEPAGE);
	for (size_t i = 0; i < count; i++)
		ring[i * STRIDE] = i * STRIDE;
	for (size_t i = count - 1; i > 0; i--) { /* Sattolo's shuffle: one cycle */
		size_t j = (size_t)random() % i, kept = ring[i * STRIDE];
		ring[i * STRIDE] = ring[j * STRIDE];
		ring[j * STRIDE] = kept;
	}
	volatile size_t end;
	size_t at = 0;
	for (size_t i = 0; i < count; i++)
		at = ring[at];
	double start = now();
	for (size_t i = 0; i < count; i++)
		at = ring[at];
	end = at;
	printf("%.1f\n", (now() - start) / count);
	return end != 0;
}
