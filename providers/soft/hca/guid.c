// SPDX-License-Identifier: BSD-2-Clause
/*
 * Copies of one image share their machine ID, and often their host name and MAC address, and
 * addresses come and go. What is left is the running kernel, and the namespace within it.
 */
#include <stdatomic.h>
#include <sys/socket.h>

#include "providers/soft/hca/guid.h"
#include "util/descriptor.h"

#define NETNS_COOKIE_OPTION 71 /* SO_NETNS_COOKIE, which older headers do not name */
/* The first byte of an EUI-64 that is unicast, and locally administered. */
#define LOCAL_EUI (UINT64_C(0x02) << 56)

static uint64_t mix(uint64_t hash, uint64_t value)
{
	hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 32;
}

/* Kept, since chroot() may take /proc away. */
static uint64_t boot_hash(void)
{
	static _Atomic uint64_t known;
	uint64_t words[5] = { 0 }, hash = 0;
	int fd = known ? -1
		       : NOCANCEL(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));

	if (fd < 0)
		return known;
	if (NOCANCEL(read(fd, words, sizeof(words))) > 0)
		for (size_t i = 0; i < sizeof(words) / sizeof(*words); i++)
			hash = mix(hash, words[i]);
	close_nocancel(fd);
	known = hash;
	return hash;
}

/* No cookie is given out twice. Before Linux 5.14 there is only the inode, which is. */
static uint64_t namespace_number(void)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct stat namespace;
	uint64_t cookie = 0;

	if (fd >= 0) {
		getsockopt(fd, SOL_SOCKET, NETNS_COOKIE_OPTION, &cookie,
			   &(socklen_t){ sizeof(cookie) });
		close_nocancel(fd);
	}
	return cookie || stat("/proc/thread-self/ns/net", &namespace) ? cookie : namespace.st_ino;
}

uint64_t host_guid(void)
{
	return LOCAL_EUI | mix(boot_hash(), namespace_number()) >> 8;
}
