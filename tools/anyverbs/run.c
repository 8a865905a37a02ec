/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * anyverbs run: sets the environment and becomes the command, whose signals, exit status and
 * process id are then its own.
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

#include "tools/common.h"

#include "commands.h"

#define VIEW_LIBRARY "libanyverbs-preload.so"

/* As env(1) has them, apart from the statuses that commands use. */
enum {
	EXIT_OWN_FAILURE = 125,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127
};

static int usage(FILE *stream, int status)
{
	fputs("usage: anyverbs run [OPTION...] [--] COMMAND [ARGUMENT...]\n\n"
	      "Runs COMMAND, and whatever it starts, on these libraries with soft0 on.\n\n"
	      "  --capture FILE   write soft0's packets to FILE, in pcap format\n"
	      "  --fault SETTING  inject faults into soft0; see 'anyverbs fault --help'\n"
	      "  --preload        also for a program that names other verbs libraries in its\n"
	      "                   RPATH, as those from conda do\n"
	      "  --no-sysfs       do not show soft0 in /sys/class/infiniband and /dev/infiniband\n",
	      stream);
	return status;
}

/* The folder of the library that this tool is running on, which it found relative to itself. */
static void find_libraries(char folder[PATH_MAX])
{
	Dl_info library;

	if (!dladdr(anyverbs_version(), &library) || !realpath(library.dli_fname, folder))
		errx(EXIT_OWN_FAILURE, "cannot tell where libibverbs.so.1 is");
	*strrchr(folder, '/') = '\0';
}

static void set_variable(const char *name, const char *value)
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

/* Preloads what shows soft0 at the kernel's paths. */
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

/* Every process appends to the file, from whatever directory it has moved to. */
static void start_capture(const char *file)
{
	int fd = open(file, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	char path[PATH_MAX];

	if (fd < 0 || !realpath(file, path))
		err(EXIT_OWN_FAILURE, "cannot capture to '%s'", plain_text(file).text);
	close(fd);
	set_variable("ANYVERBS_CAPTURE", path);
}

int run_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "preload", no_argument, NULL, 'p' },
		{ "no-sysfs", no_argument, NULL, 'n' },
		{ "capture", required_argument, NULL, 'c' },
		{ "fault", required_argument, NULL, 'f' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	bool preloading = false, showing = true;
	const char *capture = NULL;
	char folder[PATH_MAX];
	int option;

	while ((option = getopt_long(argc, argv, "+h", options, NULL)) != -1) {
		switch (option) {
		case 'p':
			preloading = true;
			break;
		case 'n':
			showing = false;
			break;
		case 'c':
			capture = optarg;
			break;
		case 'f':
			fault_pass_on(optarg, EXIT_OWN_FAILURE);
			break;
		case 'h':
			return usage(stdout, 0);
		default:
			return usage(stderr, EXIT_OWN_FAILURE);
		}
	}
	if (optind == argc)
		return usage(stderr, EXIT_OWN_FAILURE);

	find_libraries(folder);
	add_to_list("LD_LIBRARY_PATH", folder, ":;$", true);
	if (preloading) {
		preload(folder, "libibverbs.so.1");
		preload(folder, "librdmacm.so.1");
	}
	if (showing)
		show_in_sysfs(folder);
	set_variable("ANYVERBS_SOFT", "on");
	offer_tools();
	if (capture)
		start_capture(capture);

	execvp(argv[optind], argv + optind);
	err(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run '%s'",
	    plain_text(argv[optind]).text);
}
