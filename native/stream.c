/*
 * Reads memory as fast as it can be read, on pinned threads. The caller owns the memory, and
 * gives each thread its own stretch of it. No thread outlives the call that started it.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>
#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

/* Read between two looks at the clock. A stretch is a whole number of these. */
#define BLOCK_BYTES (1 << 20)
#define LINE_BYTES 64

struct lane {
	char *memory; /* aligned to LINE_BYTES */
	uint64_t bytes;
	uint64_t cpu;
	uint64_t first_block; /* where reading begins; any number will do */
	uint64_t bytes_read;  /* out */
	uint64_t checksum;    /* out: the sum of the 64-bit words read */
};

typedef uint64_t read_block(const char *block);

/*
 * Sums a block in loads of `width` bytes, a cache line at a time from each of `streams` equal
 * parts of it. Some prefetchers do best on one long stream. Others stop at the end of each 4 KiB
 * page, and keep more lines on their way with several. The loads are volatile, so that the
 * compiler neither widens nor drops them.
 */
#define UNROLLED _Pragma("GCC unroll 8")
#define DEFINE_READER(name, attributes, width, streams)                                      \
	attributes static uint64_t name(const char *block)                                   \
	{                                                                                    \
		typedef uint64_t vector __attribute__((vector_size(width), may_alias));      \
		const size_t part_bytes = BLOCK_BYTES / streams;                             \
		vector sums[2] = { { 0 }, { 0 } }; /* two, so that additions overlap */      \
		for (const char *line = block; line < block + part_bytes; line += LINE_BYTES) \
			UNROLLED for (int part = 0; part < streams; part++) {                \
				const volatile vector *loads = (const void *)(line + part * part_bytes); \
				UNROLLED for (int i = 0; i < LINE_BYTES / width; i++)        \
					sums[i % 2] += loads[i];                             \
			}                                                                    \
		vector both = sums[0] + sums[1];                                             \
		uint64_t sum = 0;                                                            \
		for (int word = 0; word < width / 8; word++)                                 \
			sum += both[word];                                                   \
		return sum;                                                                  \
	}

#define DEFINE_READERS(name, attributes, width)       \
	DEFINE_READER(name##_1, attributes, width, 1) \
	DEFINE_READER(name##_4, attributes, width, 4)

#if defined(__x86_64__)
DEFINE_READERS(avx512, __attribute__((target("avx512f"))), 64)
DEFINE_READERS(avx2, __attribute__((target("avx2"))), 32)
static int has_avx512(void) { return __builtin_cpu_supports("avx512f"); }
static int has_avx2(void) { return __builtin_cpu_supports("avx2"); }
#elif defined(__aarch64__)
DEFINE_READERS(neon, , 16)
static int has_neon(void) { return (getauxval(AT_HWCAP) & HWCAP_ASIMD) != 0; }
#endif
DEFINE_READERS(plain, , 8)
static int always(void) { return 1; }

static const struct kernel {
	const char *name;
	read_block *read;
	int (*runs_here)(void);
} kernels[] = {
#if defined(__x86_64__)
	{ "AVX-512", avx512_1, has_avx512 },
	{ "AVX-512, 4 streams", avx512_4, has_avx512 },
	{ "AVX2", avx2_1, has_avx2 },
	{ "AVX2, 4 streams", avx2_4, has_avx2 },
#elif defined(__aarch64__)
	{ "NEON", neon_1, has_neon },
	{ "NEON, 4 streams", neon_4, has_neon },
#endif
	{ "plain", plain_1, always },
	{ "plain, 4 streams", plain_4, always },
};

static const struct kernel *usable_kernel(uint32_t number)
{
	for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
		if (kernels[i].runs_here() && number-- == 0)
			return &kernels[i];
	return NULL;
}

/* The kernels that this CPU can run are numbered from 0, widest first. NULL past the last. */
const char *stream_kernel_name(uint32_t number)
{
	const struct kernel *kernel = usable_kernel(number);
	return kernel ? kernel->name : NULL;
}

size_t stream_block_bytes(void) { return BLOCK_BYTES; }

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* What the threads of one call share. */
struct job {
	pthread_rwlock_t gate; /* held for writing until every thread has been pinned */
	read_block *read;
	double deadline;
};

struct worker {
	pthread_t thread;
	struct job *job;
	struct lane *lane;
	double ended;
};

static void wait_at_gate(struct job *job)
{
	pthread_rwlock_rdlock(&job->gate);
	pthread_rwlock_unlock(&job->gate);
}

static void *fill_lane(void *argument)
{
	const struct worker *worker = argument;
	uint64_t *words = (uint64_t *)worker->lane->memory;
	size_t count = worker->lane->bytes / sizeof *words;

	wait_at_gate(worker->job);
	/* Unlike zeros, these cannot be shared or compressed, and make the data lines switch. */
	for (size_t i = 0; i < count; i++)
		words[i] = (uintptr_t)&words[i] * UINT64_C(0x9E3779B97F4A7C15);
	return NULL;
}

static void *read_lane(void *argument)
{
	struct worker *worker = argument;
	struct job *job = worker->job;
	struct lane *lane = worker->lane;
	/* Kept apart until the end: neighbouring lanes share a cache line. */
	uint64_t bytes_read = 0, checksum = 0;
	uint64_t blocks = lane->bytes / BLOCK_BYTES, block = lane->first_block % blocks;
	double ended;

	wait_at_gate(job);
	do {
		checksum += job->read(lane->memory + block * BLOCK_BYTES);
		block = (block + 1) % blocks;
		bytes_read += BLOCK_BYTES;
	} while ((ended = now()) < job->deadline);
	lane->bytes_read = bytes_read;
	lane->checksum = checksum;
	worker->ended = ended;
	return NULL;
}

static int pin(pthread_t thread, size_t cpu)
{
	size_t set_bytes = CPU_ALLOC_SIZE(cpu + 1);
	cpu_set_t *cpus = CPU_ALLOC(cpu + 1);
	if (!cpus)
		return ENOMEM;
	CPU_ZERO_S(set_bytes, cpus);
	CPU_SET_S(cpu, set_bytes, cpus);
	int error = pthread_setaffinity_np(thread, set_bytes, cpus);
	CPU_FREE(cpus);
	return error;
}

static int run(struct lane *lanes, uint32_t count, void *(*work)(void *), read_block *read,
	       double seconds, double *elapsed)
{
	if (count == 0)
		return EINVAL;
	for (uint32_t i = 0; i < count; i++)
		if (lanes[i].bytes == 0 || lanes[i].bytes % BLOCK_BYTES ||
		    (uintptr_t)lanes[i].memory % LINE_BYTES)
			return EINVAL;
	struct worker *workers = calloc(count, sizeof *workers);
	if (!workers)
		return ENOMEM;

	struct job job = { .gate = PTHREAD_RWLOCK_INITIALIZER, .read = read };
	pthread_rwlock_wrlock(&job.gate);
	uint32_t started = 0;
	int error = 0;
	while (started < count && !error) {
		struct worker *worker = &workers[started];
		*worker = (struct worker){ .job = &job, .lane = &lanes[started] };
		error = pthread_create(&worker->thread, NULL, work, worker);
		if (!error) {
			started++;
			error = pin(worker->thread, worker->lane->cpu);
		}
	}
	double began = now(), ended = began;
	job.deadline = error ? began : began + seconds;
	pthread_rwlock_unlock(&job.gate);

	for (uint32_t i = 0; i < started; i++) {
		pthread_join(workers[i].thread, NULL);
		if (workers[i].ended > ended)
			ended = workers[i].ended;
	}
	*elapsed = ended - began;
	pthread_rwlock_destroy(&job.gate);
	free(workers);
	return error;
}

/* Write each lane from its CPU, which puts new pages on that CPU's node. Returns 0 or an errno. */
int stream_fill(struct lane *lanes, uint32_t count)
{
	double elapsed;

	return run(lanes, count, fill_lane, NULL, 0, &elapsed);
}

/*
 * Read every lane round and round for `seconds`. All threads stop at the same moment, so a slow
 * core holds no other up. `elapsed` is from the start to the last one's end. Returns 0 or an errno.
 */
int stream_read(struct lane *lanes, uint32_t count, uint32_t kernel_number, double seconds,
		double *elapsed)
{
	const struct kernel *kernel = usable_kernel(kernel_number);

	return kernel ? run(lanes, count, read_lane, kernel->read, seconds, elapsed) : ENOTSUP;
}
