// SPDX-License-Identifier: BSD-2-Clause
/* The command line: which device, which mode, which tests. */
#include <arpa/inet.h>
#include <fnmatch.h>
#include <getopt.h>
#include <sys/mman.h>
#include <sys/utsname.h>

#include "runner.h"

#define MAX_TESTS 512
#define MAX_KNOWN_FILES 4

static const char usage[] =
	"usage: conformance [OPTION]... [PATTERN]...\n"
	"Runs the tests whose names match a shell PATTERN (default: all); !PATTERN leaves some "
	"out.\n"
	"  -d, --device NAME   default: the first\n"
	"  -i, --port N        default: 1\n"
	"  -g, --gid N         default: the first RoCE v2 IPv4 entry, else 0\n"
	"      --far WHERE     the far end has its own context (default), the same, or a process\n"
	"      --wrap COMMAND  start the far end's process through COMMAND\n"
	"      --cm ADDRESS    connect RC QPs through librdmacm; the far end has this IP address\n"
	"      --post API      send (ibv_post_send, default) or wr (ibv_wr_*)\n"
	"      --poll API      cq (ibv_poll_cq, default) or ex (ibv_start_poll)\n"
	"      --memory KIND   heap (default), stack, unaligned, memfd, shared, file or "
	"private-file\n"
	"      --huge          add the tests that move 1 GiB messages\n"
	"      --known FILE    known differences; may be repeated\n"
	"      --pin-skips     fail on a missing capability that no --known file lists\n"
	"      --patience MS   how long to wait for any one thing (default: 15000)\n"
	"  -j, --jobs N        tests to run at once (default: 1)\n"
	"  -l, --list          print the tests' names\n"
	"  -v, --verbose       print every test's outcome\n";

static const char *const far_modes[] = { "context", "same", "process", NULL };
static const char *const post_apis[] = { "send", "wr", NULL };
static const char *const poll_apis[] = { "cq", "ex", NULL };
static const char *const transports[] = { "/rc", "/uc", "/ud", "/xrc" };

struct options options = { .port = 1, .gid_index = -1, .patience_ms = 15000, .jobs = 1 };

static const struct test *tests[MAX_TESTS];
static size_t test_count;
static const char *known_files[MAX_KNOWN_FILES + 1];
static bool list_only, with_huge;

static _Noreturn void bad_usage(const char *problem, const char *value)
{
	fprintf(stderr, "conformance: %s: %s\n", problem, value);
	exit(2);
}

void test_register(const struct test *test)
{
	if (test_count == MAX_TESTS)
		bad_usage("MAX_TESTS leaves no room for", test->name);
	tests[test_count++] = test;
}

static int choice(const char *const *names)
{
	for (int i = 0; names[i]; i++)
		if (!strcmp(names[i], optarg))
			return i;
	bad_usage("not a choice that --help lists", optarg);
}

static void parse_address(struct sockaddr_storage *address)
{
	if (inet_pton(AF_INET, optarg, &((struct sockaddr_in *)address)->sin_addr) == 1)
		address->ss_family = AF_INET;
	else if (inet_pton(AF_INET6, optarg, &((struct sockaddr_in6 *)address)->sin6_addr) == 1)
		address->ss_family = AF_INET6;
	else
		bad_usage("not an IP address", optarg);
}

static void parse_options(int argc, char **argv)
{
	static const struct option names[] = {
		{ "device", 1, NULL, 'd' },
		{ "port", 1, NULL, 'i' },
		{ "gid", 1, NULL, 'g' },
		{ "far", 1, NULL, 'F' },
		{ "wrap", 1, NULL, 'W' },
		{ "cm", 1, NULL, 'C' },
		{ "post", 1, NULL, 'P' },
		{ "poll", 1, NULL, 'Q' },
		{ "memory", 1, NULL, 'M' },
		{ "huge", 0, NULL, 'H' },
		{ "known", 1, NULL, 'K' },
		{ "pin-skips", 0, NULL, 'S' },
		{ "patience", 1, NULL, 'T' },
		{ "jobs", 1, NULL, 'j' },
		{ "list", 0, NULL, 'l' },
		{ "verbose", 0, NULL, 'v' },
		{ "help", 0, NULL, 'h' },
		{ "agent", 0, NULL, 'A' },
		{ 0 },
	};
	int option, known_count = 0;

	while ((option = getopt_long(argc, argv, "d:i:g:j:lvh", names, NULL)) != -1) {
		switch (option) {
		case 'd':
			snprintf(options.device, sizeof(options.device), "%s", optarg);
			break;
		case 'i':
			options.port = number_in(optarg, 1, 255);
			break;
		case 'g':
			options.gid_index = number_in(optarg, 0, 255);
			break;
		case 'F':
			options.far_mode = choice(far_modes);
			break;
		case 'W':
			options.wrapper = optarg;
			break;
		case 'C':
			parse_address(&options.cm_address);
			break;
		case 'P':
			options.post_wr = choice(post_apis);
			break;
		case 'Q':
			options.poll_ex = choice(poll_apis);
			break;
		case 'M':
			options.memory = choice(memory_names);
			break;
		case 'H':
			with_huge = true;
			break;
		case 'K':
			if (known_count == MAX_KNOWN_FILES)
				bad_usage("too many --known files", optarg);
			known_files[known_count++] = optarg;
			break;
		case 'S':
			options.pin_skips = true;
			break;
		case 'T':
			options.patience_ms = number_in(optarg, 1, 3600000);
			break;
		case 'j':
			options.jobs = number_in(optarg, 1, 64);
			break;
		case 'l':
			list_only = true;
			break;
		case 'v':
			options.verbose = true;
			break;
		case 'A':
			agent_serve(STDIN_FILENO, STDOUT_FILENO);
		default:
			fputs(usage, option == 'h' ? stdout : stderr);
			exit(option == 'h' ? 0 : 2);
		}
	}
	if (options.wrapper)
		options.far_mode = FAR_PROCESS;
}

static bool selected(const char *name, char **patterns)
{
	bool any_wanted = false, wanted = false;

	for (; *patterns; patterns++) {
		if (**patterns != '!') {
			any_wanted = true;
			wanted |= !fnmatch(*patterns, name, 0);
		} else if (!fnmatch(*patterns + 1, name, 0)) {
			return false;
		}
	}
	return wanted || !any_wanted;
}

static int add_runs(struct run *runs, const struct test *test, char **patterns)
{
	const char *file = basename(test->file);
	bool alone = !(test->flags & (RC | UC | UD | XRC));
	int count = 0;

	if ((test->flags & SEPARATE && options.far_mode != FAR_PROCESS) ||
	    (test->flags & HUGE_MESSAGE && !with_huge))
		return 0;
	for (size_t i = 0; i < (alone ? 1 : ARRAY_SIZE(transports)); i++) {
		struct run *run = &runs[count];

		*run = (struct run){ .test = test, .transport = test->flags & 1U << i };
		snprintf(run->name, sizeof(run->name), "%.*s.%s%s", (int)strcspn(file, "."), file,
			 test->name, alone ? "" : transports[i]);
		count += (alone || run->transport) && selected(run->name, patterns);
	}
	return count;
}

static PRINTF(1, 2) void announce_tag(const char *format, ...)
{
	va_list arguments;
	char tag[64];

	va_start(arguments, format);
	vsnprintf(tag, sizeof(tag), format, arguments);
	va_end(arguments);
	known_add_tag(tag);
	printf(" %s", tag);
}

/* Listing the devices here also loads the providers once, rather than once for each test. */
static void describe_setting(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_device *device = find_device(list);
	struct utsname system;

	if (!device)
		bad_usage("no such RDMA device", *options.device ? options.device : "(any)");
	if (device->transport_type == IBV_TRANSPORT_IWARP && !options.cm_address.ss_family)
		bad_usage("an iWARP device needs --cm", ibv_get_device_name(device));
	uname(&system);
	printf("conformance:");
	announce_tag("%s", library_is_ours() ? "anyverbs" : "stock");
	announce_tag("%s", ibv_get_device_name(device));
	announce_tag("linux-%s", system.release);
	announce_tag("far-%s", options.wrapper ? "wrapped" : far_modes[options.far_mode]);
	announce_tag("connect-%s", options.cm_address.ss_family ? "cm" : "hand");
	announce_tag("post-%s", post_apis[options.post_wr]);
	announce_tag("poll-%s", poll_apis[options.poll_ex]);
	announce_tag("memory-%s", memory_names[options.memory]);
	putchar('\n');
	ibv_free_device_list(list);
}

int main(int argc, char **argv)
{
	struct run *runs = mmap(NULL, MAX_TESTS * ARRAY_SIZE(transports) * sizeof(*runs),
				PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int count = 0;

	if (runs == MAP_FAILED)
		bad_usage("mmap", strerror(errno));
	setvbuf(stdout, NULL, _IOLBF, 0);
	parse_options(argc, argv);
	for (size_t i = 0; i < test_count; i++)
		count += add_runs(runs + count, tests[i], argv + optind);
	if (!count)
		bad_usage("no test matches", argv[optind]);
	if (list_only) {
		for (int i = 0; i < count; i++)
			puts(runs[i].name);
		return 0;
	}
	describe_setting();
	for (const char **path = known_files; *path; path++)
		if (!known_load(*path))
			return 2;
	for (int i = 0; i < count; i++)
		runs[i].expectation = known_expectation(runs[i].name);
	return run_all(runs, count);
}
