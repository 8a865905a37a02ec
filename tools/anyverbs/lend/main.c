/* SPDX-License-Identifier: BSD-2-Clause */
/* anyverbs lend: its options, its socket, and the privileges that it gives up. */
#include <err.h>
#include <fcntl.h>
#include <getopt.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "tools/anyverbs/commands.h"
#include "tools/common.h"
#include "util/lend_client.h"

#include "lend.h"

/* Where a service manager puts the first socket that it passes; see sd_listen_fds(3). */
#define ACTIVATED_FD 3

static int usage(FILE *stream, int status)
{
	fputs("usage: anyverbs lend [OPTION...] SOCKET\n\n"
	      "Offers this host's RDMA devices on the Unix socket SOCKET, to programs that are\n"
	      "started with 'anyverbs run --borrow SOCKET'. Under socket activation, SOCKET may "
	      "be\n"
	      "left out. Both options may be repeated, and take lists with commas.\n\n"
	      "  --device NAME    lend this device, and none that is not named\n"
	      "  --allow WHO      also lend to this user or @group, by name or number\n",
	      stream);
	return status;
}

static void for_each_word(const char *option, char *list, void (*take)(const char *word))
{
	char *rest, *word = strtok_r(list, ", \t\r\n", &rest);

	if (!word)
		errx(EXIT_USAGE, "%s needs a name", option);
	for (; word; word = strtok_r(NULL, ", \t\r\n", &rest))
		take(word);
}

static long number_in(const char *variable)
{
	return strtol(getenv(variable) ?: "", NULL, 10);
}

static int socket_option(int fd, int name)
{
	socklen_t size = sizeof(int);
	int value;

	return getsockopt(fd, SOL_SOCKET, name, &value, &size) ? -1 : value;
}

static int take_activated_socket(void)
{
	if (number_in("LISTEN_FDS") != 1 || socket_option(ACTIVATED_FD, SO_DOMAIN) != AF_UNIX ||
	    socket_option(ACTIVATED_FD, SO_TYPE) != SOCK_SEQPACKET ||
	    socket_option(ACTIVATED_FD, SO_ACCEPTCONN) != 1 ||
	    fcntl(ACTIVATED_FD, F_SETFL, O_NONBLOCK))
		errx(EXIT_FAILURE, "socket activation must pass one Unix socket, as "
				   "ListenSequentialPacket= with Accept=no does");
	return ACTIVATED_FD;
}

/* Removes what a lender that was killed has left, and nothing else. */
static void remove_stale_socket(const char *path, const struct unix_address *address)
{
	struct stat status;
	int fd;

	if (lstat(path, &status))
		return;
	if (!S_ISSOCK(status.st_mode))
		errx(EXIT_FAILURE, "'%s' exists, and is no socket", plain_text(path).text);
	fd = unix_connect(SOCK_SEQPACKET | SOCK_NONBLOCK, address);
	if (fd >= 0 || fd == -EAGAIN || fd == -EPROTOTYPE)
		errx(EXIT_FAILURE, "another process listens on '%s'", plain_text(path).text);
	if (fd != -ECONNREFUSED || unlink(path))
		err(EXIT_FAILURE, "cannot replace '%s'", plain_text(path).text);
}

static int make_socket(const char *path, struct stat *made)
{
	struct unix_address address = lend_address(path, strlen(path));
	int fd;

	if (!address.size)
		errx(EXIT_USAGE, "a socket's path must have 1 to %zu bytes",
		     sizeof(address.un.sun_path) - 1);
	remove_stale_socket(path, &address);
	/* No mode can express --allow, so then anyone may connect, and credentials decide. */
	umask(access_is_widened() ? 0111 : 0177);
	fd = unix_listen(SOCK_SEQPACKET | SOCK_NONBLOCK, &address);
	if (fd < 0 || lstat(path, made))
		err(EXIT_FAILURE, "cannot listen on '%s'", plain_text(path).text);
	return fd;
}

/* The kernel judges a relayed command, such as a bind to port 80, by our capabilities. */
static void drop_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	if (syscall(SYS_capset, &header, none))
		err(EXIT_FAILURE, "cannot drop capabilities");
}

static void lend(const char *path)
{
	struct stat made = { 0 }, now;
	sigset_t signals;
	int listener;

	/* Only the kernel's own devices can be lent. */
	unsetenv(LEND_VARIABLE);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_SETMASK, &signals, NULL);

	devices_check();
	listener = path ? make_socket(path, &made) : take_activated_socket();
	drop_capabilities();
	server_run(listener, &signals);
	if (path && !lstat(path, &now) && now.st_dev == made.st_dev && now.st_ino == made.st_ino)
		unlink(path);
}

int lend_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "device", required_argument, NULL, 'd' },
		{ "allow", required_argument, NULL, 'a' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	bool activated = number_in("LISTEN_PID") == getpid();
	int option;

	while ((option = getopt_long(argc, argv, "d:h", options, NULL)) != -1) {
		switch (option) {
		case 'd':
			for_each_word("--device", optarg, devices_choose);
			break;
		case 'a':
			for_each_word("--allow", optarg, access_allow);
			break;
		case 'h':
			return usage(stdout, 0);
		default:
			return usage(stderr, EXIT_USAGE);
		}
	}
	if (argc - optind > 1 || (optind == argc && !activated))
		return usage(stderr, EXIT_USAGE);
	lend(activated ? NULL : argv[optind]);
	return 0;
}
