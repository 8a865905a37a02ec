/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a borrower and "anyverbs lend" say to each other on a SOCK_SEQPACKET socket.
 *
 * A connection carries one request and its reply. After LEND_CM it goes on, as util/lend_cm.h says.
 * In every version, a request begins with the version, and a refusal is a version, an errno and a
 * reason.
 */
#ifndef UTIL_LEND_PROTOCOL_H
#define UTIL_LEND_PROTOCOL_H

#include <linux/types.h>
#include <stdbool.h>

#include "util/unix_socket.h"

#define LEND_VERSION 1

#define LEND_MAX_DEVICES 256
#define LEND_NAME_SIZE 64
#define LEND_REASON_SIZE 256
#define LEND_FILE_SIZE 16384

/* The folders that LEND_READ can reach. */
#define LEND_CLASS_FOLDER "/sys/class/infiniband"
#define LEND_VERBS_FOLDER "/sys/class/infiniband_verbs"
#define LEND_NODE_FOLDER "/dev/infiniband"

enum lend_type {
	LEND_LIST,	 /* the reply is @list */
	LEND_OPEN,	 /* of @name; the reply brings a new uverbs descriptor */
	LEND_READ,	 /* of the path @name; the reply is @file */
	LEND_RESOLVE_L2, /* on the device @name; the reply is @l2 */
	LEND_CM,
};

struct lend_request {
	__u32 version;
	__u32 type;
	char name[256];
	/* Of LEND_RESOLVE_L2. */
	__u8 dgid[16];
	__u32 port;
	__u32 sgid_index;
};

struct lend_device {
	char name[LEND_NAME_SIZE];
	char dev_name[LEND_NAME_SIZE]; /* "" if it has no uverbs node */
	__aligned_be64 guid;
	__aligned_u64 number;
	__s32 index;
	__s32 node_type;
	__u32 abi;
	__u32 driver_id;
};

struct lend_list {
	__u32 copies_on_fork;
	__u32 count;
	struct lend_device devices[LEND_MAX_DEVICES];
};

struct lend_file {
	__u32 mode;
	__s32 read_error; /* sysfs has files that exist and cannot be read, such as an empty GID's
			   */
	__u32 size;
	/* A folder has, for each entry, its DT_* in one byte, its name and a NUL. */
	char data[LEND_FILE_SIZE];
};

struct lend_l2 {
	__u8 mac[6];
	__u16 vlan;
};

struct lend_status {
	__u32 version;
	__s32 error; /* positive; if there is one, a reason follows in place of the answer */
};

/* The unused end of an answer is not sent. */
struct lend_reply {
	struct lend_status status;
	union {
		char reason[LEND_REASON_SIZE];
		struct lend_list list;
		struct lend_file file;
		struct lend_l2 l2;
	};
};

/* The address of a socket in the file system. Its size is 0 if @path is empty or too long. */
static inline struct unix_address lend_address(const char *path, size_t length)
{
	struct unix_address address = { .un = { .sun_family = AF_UNIX } };

	if (length && length < sizeof(address.un.sun_path)) {
		memcpy(address.un.sun_path, path, length);
		address.size = sizeof(address.un);
	}
	return address;
}

/* What follows @folder in @path, which is "" or begins with a slash; or NULL if it is outside. */
static inline const char *path_below(const char *path, const char *folder)
{
	size_t length = strlen(folder);

	if (strncmp(path, folder, length) != 0 || (path[length] && path[length] != '/'))
		return NULL;
	return path + length;
}

/*
 * libibverbs exports this for the lender of its own release: every device of the kernel, with or
 * without a provider. Returns 0, or an errno with anyverbs_last_error() set.
 */
int anyverbs_lend_list(struct lend_list *list);

#endif
