// SPDX-License-Identifier: BSD-2-Clause
#include <sys/resource.h>

#include "providers/soft/shm/ring_file.h"
#include "util/descriptor.h"

bool descriptors_are_plentiful(int fd)
{
	struct rlimit limit;

	return !getrlimit(RLIMIT_NOFILE, &limit) && (rlim_t)fd < limit.rlim_cur / 8;
}

void ring_file_open(struct peer *peer, int fd)
{
	/* Another user could hold the file's lock for ever, or make a write to it raise SIGXFSZ. */
	if (peer->uid != geteuid() || !descriptors_are_plentiful(fd))
		return;
	fd = fd_own(fcntl(fd, F_DUPFD_CLOEXEC, 0));
	if (fd >= 0)
		peer->in_file = (struct file_buffer){ peer->in.ring, sizeof(struct ring), fd };
}

void ring_file_close(struct peer *peer)
{
	if (peer->in_file.address)
		fd_close(peer->in_file.fd);
}
