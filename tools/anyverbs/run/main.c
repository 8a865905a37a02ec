/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * anyverbs run: sets the environment and becomes the command, whose signals, exit status and
 * process id are then its own. Only --expect-traffic, --check and --hosts have to wait for it.
 */
#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/anyverbs/commands.h"
#include "tools/anyverbs/hosts/hosts.h"
#include "util/audit.h"
#include "util/lend_client.h"

#include "run.h"

#define VIEW_LIBRARY "libanyverbs-preload.so"
/* The loader passes over a longer entry of LD_AUDIT, and says nothing. */
#define AUDIT_PATH_MAX 254

static int usage(FILE *stream, int status)
{
	fputs("usage: anyverbs run [OPTION...] [--] COMMAND [ARGUMENT...]\n\n"
	      "Runs COMMAND, and whatever it starts, on these libraries with soft0 on.\n\n"
	      "  --borrow SOCKET   use the devices that 'anyverbs lend' offers there, and not "
	      "soft0\n"
	      "  --capture FILE    write soft0's packets to FILE, in pcap format\n"
	      "  --check           make soft0 the least kind legal device, report the mistakes\n"
	      "                    that a card would punish, and fail if there were any;\n"
	      "                    --check=shuffle also places a message's bytes in any order\n"
	      "  --seed NUMBER     choose the schedule of --check; may be 'random'\n"
	      "  --report FILE     write the findings of --check to FILE, as JSON\n"
	      "  --suppress FILE   leave out the findings of --check that FILE lists\n"
	      "  --devices N       give N software devices, each with its own GUID and ports\n"
	      "  --expect-traffic  fail, with the likely reason, if COMMAND succeeds without\n"
	      "                    moving a byte over soft0\n"
	      "  --fault SETTING   inject faults into soft0; see 'anyverbs fault --help'\n"
	      "  --hosts N         make host1 to hostN, on a network of their own, and run\n"
	      "                    COMMAND on the first; see 'anyverbs on --help'\n"
	      "  --like FILE       give devices like those in FILE, the output of ibv_devinfo -v,\n"
	      "                    or like connectx-roce, connectx-ib or e810; - is standard "
	      "input\n"
	      "  --listen          let other hosts reach soft0 from the start, as UCX and Open "
	      "MPI\n"
	      "                    need; this opens UDP port 4791, and RoCE does not authenticate\n"
	      "  --share-memory    move registered heap memory to where soft0's peers on this\n"
	      "                    host reach it with no system call; see anyverbs(1)\n"
	      "  --preload         load these libraries into every program, ahead of any other\n"
	      "  --keep-copies     do not replace the verbs libraries that a program finds by\n"
	      "                    its RPATH, by their path or under another name\n"
	      "  --no-sysfs        do not show devices in /sys/class/infiniband and "
	      "/dev/infiniband\n",
	      stream);
	return status;
}

/*
 * Or a file that we open would get our messages. These can be neither read nor written, and the
 * command finds them closed again.
 */
static void occupy_standard_descriptors(void)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/", O_PATH | O_CLOEXEC) != fd)
			err(EXIT_OWN_FAILURE, "cannot occupy descriptor %d", fd);
}

/* The folder of the library that this tool is running on, which it found relative to itself. */
static void find_libraries(char folder[PATH_MAX])
{
	Dl_info library;

	if (!dladdr(anyverbs_version(), &library) || !realpath(library.dli_fname, folder))
		errx(EXIT_OWN_FAILURE, "cannot tell where libibverbs.so.1 is");
	*strrchr(folder, '/') = '\0';
}

void set_variable(const char *name, const char *value)
{
	if (setenv(name, value, 1))
		err(EXIT_OWN_FAILURE, "cannot set %s", name);
}

/* Adds @path to a list of the loader's, in which none of @special can be escaped. */
static void add_to_list(const char *name, const char *path, const char *special, bool in_front)
{
	const char *old = getenv(name), *bad = strpbrk(path, special);
	char *both;

	if (bad)
		errx(EXIT_OWN_FAILURE,
		     "%s cannot hold '%s', because of its '%c'; move the libraries", name,
		     plain_text(path).text, *bad);
	/* An empty entry would stand for the working directory. */
	if (!old || !*old) {
		set_variable(name, path);
		return;
	}
	if (asprintf(&both, "%s:%s", in_front ? path : old, in_front ? old : path) < 0)
		err(EXIT_OWN_FAILURE, "cannot set %s", name);
	set_variable(name, both);
	free(both);
}

/* Behind what is there already, since a sanitizer's runtime has to come first. */
static void preload(const char *folder, const char *library)
{
	char path[PATH_MAX + NAME_MAX];

	snprintf(path, sizeof(path), "%s/%s", folder, library);
	if (!access(path, R_OK))
		add_to_list("LD_PRELOAD", path, ": $", false);
}

/* Preloads what shows soft0 and borrowed devices at the kernel's paths. */
static void show_in_sysfs(const char *folder)
{
	const char *preloaded = getenv("LD_PRELOAD");

	if (preloaded && strstr(preloaded, VIEW_LIBRARY))
		return;
	/* A bare name is found through LD_LIBRARY_PATH, which can hold a space. */
	if (strchr(folder, ' '))
		add_to_list("LD_PRELOAD", VIEW_LIBRARY, "", false);
	else
		preload(folder, VIEW_LIBRARY);
	/* The library says this too, but a program may have default options of its own. */
	add_to_list("ASAN_OPTIONS", "verify_asan_link_order=0", "", true);
}

/* Takes an outer launcher's entry out of LD_AUDIT. */
static void stop_auditing(void)
{
	char *list = strdup(getenv("LD_AUDIT") ?: ""), *rest = list, *entry;

	if (!list)
		err(EXIT_OWN_FAILURE, "cannot set LD_AUDIT");
	unsetenv("LD_AUDIT");
	while ((entry = strsep(&rest, ":")))
		if (*entry && !strstr(entry, AUDIT_LIBRARY))
			add_to_list("LD_AUDIT", entry, "", false);
	free(list);
}

/*
 * Has the loader ask tools/audit/ about each library. Returns whether it will. Before glibc 2.35,
 * that would send every call from one library to another through the loader.
 */
static bool start_auditing(const char *folder)
{
	char path[PATH_MAX + sizeof(AUDIT_LIBRARY)], libc[64] = "";

	snprintf(path, sizeof(path), "%s/" AUDIT_LIBRARY, folder);
	confstr(_CS_GNU_LIBC_VERSION, libc, sizeof(libc));
	if (strverscmp(libc, "glibc 2.35") < 0 || access(path, R_OK))
		return false;
	if (strlen(path) > AUDIT_PATH_MAX) {
		warnx("LD_AUDIT cannot hold a path as long as '%s', so a program's own libibverbs "
		      "will win; move the libraries, or say --keep-copies",
		      plain_text(path).text);
		return false;
	}
	add_to_list("LD_AUDIT", path, "", false);
	return true;
}

/* Last in the search, so that our ibv_devinfo serves only where there is no other. */
static void offer_tools(void)
{
	const char *search = getenv("PATH");
	char self[PATH_MAX];

	if (!search || !*search || !realpath("/proc/self/exe", self) || strchr(self, ':'))
		return;
	*strrchr(self, '/') = '\0';
	add_to_list("PATH", self, "", false);
}

/* Every process connects by itself, from whatever directory it has moved to. */
static void start_borrowing(const char *socket)
{
	static struct lend_reply reply;
	char folder[PATH_MAX] = "", *path;

	if (!socket[0])
		errx(EXIT_OWN_FAILURE, "--borrow needs the path of a socket");
	if ((socket[0] != '/' && !getcwd(folder, sizeof(folder))) ||
	    asprintf(&path, "%s%s%s", folder, folder[0] ? "/" : "", socket) < 0)
		err(EXIT_OWN_FAILURE, "cannot borrow from '%s'", plain_text(socket).text);
	set_variable(LEND_VARIABLE, path);
	free(path);
	if (lend_ask(&(struct lend_request){ .type = LEND_LIST }, &reply))
		errx(EXIT_OWN_FAILURE, "%s", plain_text(reply.reason).text);
}

/* The command's own failure comes first. */
static int judge(const struct check *check, const struct progress *traffic, char **command,
		 int wait_status, bool auditing)
{
	int status = check->record ? check_judge(check, command, wait_status) : 0;

	if (wait_status)
		child_end_like(wait_status);
	return status ?: traffic ? traffic_judge(traffic, command, auditing) : 0;
}

void become(char **command)
{
	execvp(command[0], command);
	err(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run '%s'",
	    plain_text(command[0]).text);
}

int run_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "preload", no_argument, NULL, 'p' },
		{ "keep-copies", no_argument, NULL, 'a' },
		{ "expect-traffic", no_argument, NULL, 'e' },
		{ "no-sysfs", no_argument, NULL, 'n' },
		{ "borrow", required_argument, NULL, 'b' },
		{ "capture", required_argument, NULL, 'c' },
		{ "check", optional_argument, NULL, 'k' },
		{ "seed", required_argument, NULL, 's' },
		{ "report", required_argument, NULL, 'r' },
		{ "suppress", required_argument, NULL, 'u' },
		{ "fault", required_argument, NULL, 'f' },
		{ "hosts", required_argument, NULL, 'H' },
		{ "like", required_argument, NULL, 'L' },
		{ "devices", required_argument, NULL, 'D' },
		{ "listen", no_argument, NULL, 'l' },
		{ "share-memory", no_argument, NULL, 'M' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	bool preloading = false, showing = true, auditing = true, expecting = false, found;
	const char *capture = NULL, *lender = NULL, *like = NULL, *devices = NULL;
	char folder[PATH_MAX], program[PATH_MAX];
	struct check_options checking = { 0 };
	enum obstacle obstacle;
	unsigned int hosts = 0;
	int option;

	occupy_standard_descriptors();
	while ((option = getopt_long(argc, argv, "+h", options, NULL)) != -1) {
		switch (option) {
		case 'p':
			preloading = true;
			break;
		case 'a':
			auditing = false;
			break;
		case 'e':
			expecting = true;
			break;
		case 'n':
			showing = false;
			break;
		case 'b':
			lender = optarg;
			break;
		case 'c':
			capture = optarg;
			break;
		case 'k':
			checking.mode = optarg ?: "on";
			break;
		case 's':
			checking.seed = optarg;
			break;
		case 'r':
			checking.report = optarg;
			break;
		case 'u':
			if (checking.suppress)
				errx(EXIT_OWN_FAILURE, "--suppress takes one file; join them");
			checking.suppress = optarg;
			break;
		case 'f':
			fault_pass_on(optarg, EXIT_OWN_FAILURE);
			break;
		case 'H':
			hosts = hosts_parse_count(optarg);
			break;
		case 'L':
			like = optarg;
			break;
		case 'D':
			devices = optarg;
			break;
		case 'l':
			set_variable("ANYVERBS_NET", "listen");
			break;
		case 'M':
			set_variable("ANYVERBS_SOFT_SHARE_MEMORY", "on");
			break;
		case 'h':
			return usage(stdout, 0);
		default:
			return usage(stderr, EXIT_OWN_FAILURE);
		}
	}
	if (optind == argc)
		return usage(stderr, EXIT_OWN_FAILURE);
	if (!checking.mode && (checking.seed || checking.report || checking.suppress))
		errx(EXIT_OWN_FAILURE, "--seed, --report and --suppress need --check");

	offer_tools();
	found = program_find(argv[optind], program);
	obstacle = found ? program_obstacle(program) : OBSTACLE_NONE;
	/* Its loader would complain of each library that we name. */
	if (obstacle == OBSTACLE_WORD_SIZE)
		showing = auditing = false;
	if (obstacle == OBSTACLE_ARCHIVE && !expecting)
		program_explain(program, obstacle);

	find_libraries(folder);
	add_to_list("LD_LIBRARY_PATH", folder, ":;$", true);
	if (preloading) {
		preload(folder, "libibverbs.so.1");
		preload(folder, "librdmacm.so.1");
	}
	stop_auditing();
	auditing = auditing && start_auditing(folder);
	if (showing)
		show_in_sysfs(folder);
	if (lender)
		start_borrowing(lender);
	/* A borrower sees what the host does, unless ANYVERBS_SOFT asks for more. */
	if (!lend_setting())
		set_variable("ANYVERBS_SOFT", "on");
	like_start(like, devices);
	if (hosts)
		hosts_start(hosts);
	if (capture)
		capture_start(capture, found);
	if (expecting || checking.mode || hosts) {
		const struct progress *traffic = expecting ? traffic_expect() : NULL;
		struct check check = { .report_fd = -1 };
		int status;

		if (checking.mode)
			check_start(&check, &checking, found);
		if (!child_start(check.report_fd, &status)) {
			hosts_end();
			return judge(&check, traffic, argv + optind, status, auditing);
		}
	}
	become(argv + optind);
}
