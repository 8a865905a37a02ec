/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The CPU time to create and to destroy one object, at the usual size and at ten times it. What
 * grows is the number of such objects, or of the process's other mappings or descriptors. Each
 * figure is the median of several fresh processes. Fails if any ratio is above the limit.
 *
 *	object_costs [PATTERN]		only the rows that match, such as 'MR*mappings*'
 */
#include <fnmatch.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "bench/objects/subjects.h"
#include "tests/harness/must.h"
#include "tests/harness/timing.h"
#include "util/compiler.h"

#define SCALE 10
#define LIMIT 1.5
#define ROUNDS 7
#define EVICTED_BYTES (8 << 20)
/* Among mappings and descriptors, at most this many objects are made. */
#define SAMPLE 200
/* Older headers lack PROCMAP_QUERY. These are the type and number in its low 16 bits. */
#define PROCMAP_QUERY_NUMBER ('f' << 8 | 17)

static const struct setting {
	const char *name;
	size_t mappings;
	size_t descriptors;
	bool old_kernel; /* matters only to regions */
} settings[] = {
	{ .name = "objects" },
	{ "mappings", .mappings = 2000 },
	{ "descriptors", .descriptors = 1000 },
	{ "objects, before 6.11", .old_kernel = true },
	{ "mappings, before 6.11", .mappings = 2000, .old_kernel = true },
};

enum step {
	CREATE,
	DESTROY,
	STEPS,
};

/* Seconds for one object. Shared with the children, which fill it in. */
static double (*costs)[2][STEPS][ROUNDS];

static double cpu_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Or only the smaller number of objects would still be in the core's own cache. */
static void evict_cache(void)
{
	static volatile char lines[EVICTED_BYTES];

	for (size_t i = 0; i < sizeof(lines); i += CACHE_LINE)
		lines[i]++;
}

static void refuse_procmap_query(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 4),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xffff),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PROCMAP_QUERY_NUMBER, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { ARRAY_SIZE(rules), rules };

	MUST(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	MUST(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

/* The other descriptors and mappings get lower numbers and addresses, so a search meets them. */
static void prepare(const struct subject *subject, const struct setting *setting, size_t scale,
		    size_t count)
{
	if (setting->old_kernel)
		refuse_procmap_query();
	for (size_t i = 0; i < setting->descriptors * scale; i++)
		MUST(dup(STDERR_FILENO) >= 0);
	subjects_open(count);
	if (subject->map)
		subject->map(count);
	/* Neighbours differ in their rights, or they would merge. */
	for (size_t i = 0; i < setting->mappings * scale; i++)
		MUST(mmap(NULL, 1, i % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
			  0) != MAP_FAILED);
}

static void measure(const struct subject *subject, const struct setting *setting, bool large,
		    int round)
{
	size_t scale = large ? SCALE : 1;
	size_t count = setting->mappings || setting->descriptors ? min(subject->usual, SAMPLE)
								 : subject->usual * scale;
	void **objects = MUST(calloc(count, sizeof(*objects)));
	double start;

	prepare(subject, setting, scale, count + 1);
	/* What only the first one costs would hide growth. */
	subject->destroy(subject->create(count));

	start = cpu_seconds();
	for (size_t i = 0; i < count; i++)
		objects[i] = subject->create(i);
	(*costs)[large][CREATE][round] = (cpu_seconds() - start) / (double)count;

	for (size_t i = 0; subject->use && i < count; i++)
		subject->use(objects[i]);

	evict_cache();
	/* From the middle, which is far from both ends of any list. */
	start = cpu_seconds();
	for (size_t i = 0; i < count; i++)
		subject->destroy(objects[(i + count / 2) % count]);
	(*costs)[large][DESTROY][round] = (cpu_seconds() - start) / (double)count;
	free(objects);
}

/* Returns whether both ratios are within the limit. */
static bool print_row(const struct subject *subject, const struct setting *setting)
{
	bool flat = true;

	for (int run = 0; run < 2 * ROUNDS; run++) {
		pid_t child = fork();
		int status;

		if (!child) {
			measure(subject, setting, run % 2, run / 2);
			_exit(0);
		}
		MUST(child > 0 && waitpid(child, &status, 0) == child && !status);
	}
	printf("%-21s %5zu %-22s", subject->name,
	       setting->mappings + setting->descriptors ?: subject->usual, setting->name);
	for (enum step step = 0; step < STEPS; step++) {
		double usual = median((*costs)[false][step], ROUNDS);
		double large = median((*costs)[true][step], ROUNDS);

		printf(" %8.2f %8.2f %6.2f", usual * 1e6, large * 1e6, large / usual);
		flat &= large <= LIMIT * usual;
	}
	puts(flat ? "" : "  GROWS");
	fflush(stdout);
	return flat;
}

int main(int argc, char **argv)
{
	int rows = 0, growing = 0;

	costs = mmap(NULL, sizeof(*costs), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	MUST(costs != MAP_FAILED);
	printf("%-21s %-28s %8s %8s %6s %8s %8s %6s\n", "CPU microseconds each", "among", "create",
	       "at 10x", "ratio", "destroy", "at 10x", "ratio");
	fflush(stdout);
	for (const struct setting *setting = settings; setting < settings + ARRAY_SIZE(settings);
	     setting++) {
		for (const struct subject *subject = subjects; subject->name; subject++) {
			char row[64];

			snprintf(row, sizeof(row), "%s %s", subject->name, setting->name);
			if ((setting->old_kernel && !subject->map) ||
			    (argc > 1 && fnmatch(argv[1], row, FNM_CASEFOLD)))
				continue;
			rows++;
			growing += !print_row(subject, setting);
		}
	}
	printf("%d of %d rows have a ratio above %.1f\n", growing, rows, LIMIT);
	return growing || !rows;
}
