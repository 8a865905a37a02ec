/* SPDX-License-Identifier: BSD-2-Clause */
/* The pcap file that launchers and contexts share. A failure is a negative errno. */
#ifndef SOFT_ABI_CAPTURE_FILE_H
#define SOFT_ABI_CAPTURE_FILE_H

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define CAPTURE_VARIABLE "ANYVERBS_CAPTURE"

struct pcap_header {
	uint32_t magic;
	uint16_t major, minor;
	uint32_t unused[2];
	uint32_t longest;
	uint32_t link_type;
};

struct pcap_record {
	uint32_t seconds, nanoseconds;
	uint32_t length, original_length;
};

/* Times in nanoseconds, and packets that begin with their IP header. */
static const struct pcap_header capture_header = { 0xa1b23c4d, 2, 4, { 0 }, 65535, 101 };

/* Each is a byte's lock, of the open file description. Appending a record takes neither. */
enum capture_lock {
	CAPTURE_IN_USE, /* shared by all who may write; exclusive to empty the file */
	CAPTURE_EDIT,	/* exclusive to write the header, or to take back part of a record */
};

/* @command is F_OFD_SETLK or F_OFD_SETLKW. */
static inline int capture_lock(int fd, int command, enum capture_lock which, short type)
{
	struct flock lock = { .l_type = type, .l_start = which, .l_len = 1 };

	while (fcntl(fd, command, &lock))
		if (errno != EINTR)
			return -errno;
	return 0;
}

/* Gives -ESPIPE for a FIFO or a device but /dev/null, on which even open() has effects. */
static inline int capture_file_open(const char *path)
{
	struct stat status;
	int fd;

	if (!stat(path, &status) && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode) &&
	    !(S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3)))
		return -ESPIPE;
	fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_NOCTTY | O_CLOEXEC, 0600);
	return fd < 0 ? -errno : fd;
}

/*
 * Gives -EEXIST unless the file is empty, or has our header and only RoCE v2 in its first @records.
 * Other tools can write the same header.
 */
static inline int capture_file_check(int fd, uint64_t records)
{
	struct pcap_header header;
	struct {
		struct pcap_record record;
		uint8_t packet[44]; /* as far as UDP's destination port, behind IPv6 */
	} next;
	ssize_t size = pread(fd, &header, sizeof(header), 0);

	if (size > 0 && (size != sizeof(header) || memcmp(&header, &capture_header, size) != 0))
		return -EEXIST;
	for (off_t at = size; size > 0 && records--;
	     at += sizeof(next.record) + next.record.length) {
		const uint8_t *port;
		bool ipv6;

		/* A record may be on its way, or its writer killed. */
		size = pread(fd, &next, sizeof(next), at);
		if (size != sizeof(next))
			break;
		ipv6 = next.packet[0] >> 4 == 6;
		port = next.packet + (ipv6 ? 42 : 22);
		if (next.packet[ipv6 ? 6 : 9] != 17 || (port[0] << 8 | port[1]) != 4791)
			return -EEXIST;
	}
	return size < 0 ? -errno : 0;
}

/* What the two functions above mean by @error. */
static inline const char *capture_file_problem(int error)
{
	return error == -EEXIST	  ? "it holds something else than a capture of soft0"
	       : error == -ESPIPE ? "it is not a regular file"
				  : strerror(-error);
}

#endif
