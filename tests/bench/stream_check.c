/* Checks that every kernel reads each word once, on exactly sized heap blocks. Prints their names. */
#include "stream.c"

#include <assert.h>
#include <stdio.h>

enum { BLOCKS = 3, LANES = 2 };

static uint64_t expected_sum(const struct lane *lane)
{
	const uint64_t *words = (const uint64_t *)lane->memory;
	size_t count = lane->bytes / 8, first = lane->first_block % BLOCKS * BLOCK_BYTES / 8;
	uint64_t sum = 0;

	for (size_t i = 0; i < lane->bytes_read / 8; i++)
		sum += words[(first + i) % count];
	return sum;
}

int main(void)
{
	struct lane lanes[LANES];
	double elapsed;

	for (int i = 0; i < LANES; i++)
		lanes[i] = (struct lane){
			.memory = aligned_alloc(LINE_BYTES, BLOCKS * BLOCK_BYTES),
			.bytes = BLOCKS * BLOCK_BYTES,
			.cpu = (uint64_t)sched_getcpu(),
			.first_block = 5 + i,
		};
	assert(stream_fill(lanes, LANES) == 0);

	uint32_t kernel = 0;
	for (; stream_kernel_name(kernel); kernel++) {
		assert(stream_read(lanes, LANES, kernel, 0.005, &elapsed) == 0 && elapsed >= 0.005);
		for (int i = 0; i < LANES; i++)
			assert(lanes[i].checksum != 0 && lanes[i].checksum == expected_sum(&lanes[i]));
		puts(stream_kernel_name(kernel));
	}
	assert(stream_read(lanes, LANES, kernel, 0, &elapsed) == ENOTSUP);
	assert(stream_read(lanes, 0, 0, 0, &elapsed) == EINVAL);
	lanes[1].cpu = 60000; /* a call that cannot pin a thread ends at once */
	assert(stream_read(lanes, LANES, 0, 3600, &elapsed) == EINVAL);
	lanes[0].bytes--;
	assert(stream_fill(lanes, 1) == EINVAL);

	for (int i = 0; i < LANES; i++)
		free(lanes[i].memory);
	return 0;
}
