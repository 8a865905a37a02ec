/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The connection manager's part of the lending protocol. /dev/infiniband/rdma_cm takes commands
 * only from the credentials that opened it, so the lender keeps it and relays them.
 *
 * After LEND_CM, a process sends its requests on that connection, and each gets one reply. The
 * events of a channel come on a socket of their own, as struct lend_cm_event. All that were fetched
 * before a command are in that socket when its reply comes. The socket ends when the lender does.
 */
#ifndef UTIL_LEND_CM_H
#define UTIL_LEND_CM_H

#include <rdma/ib_user_verbs.h>

#include "util/lend_protocol.h"

/* For each connection, which is to say for each process. A multicast group counts as an id. */
#define LEND_MAX_CHANNELS 4096
#define LEND_MAX_IDS 16384

#define LEND_GONE "the lender of the device has ended"

#define LEND_COMMAND_SIZE 1024
#define LEND_RESPONSE_SIZE 12288

enum lend_cm_type {
	LEND_CM_OPEN_CHANNEL, /* the reply is its number, and brings its event socket */
	LEND_CM_CLOSE_CHANNEL,
	LEND_CM_COMMAND,
};

/* As the kernel's struct rdma_ucm_cmd_hdr. */
struct lend_cm_header {
	__u32 cmd;
	__u16 in;
	__u16 out;
};

/*
 * A command is the kernel's, and ends after header.in bytes. Its pointers and descriptors are
 * ignored: the response comes in the reply, and the value of SET_OPTION follows its structure.
 * To migrate a listener gives EAGAIN until the events of its channel have been read.
 */
struct lend_cm_request {
	__u32 type;
	__u32 channel;
	struct lend_cm_header header;
	__u8 body[LEND_COMMAND_SIZE];
};

/*
 * What a borrower would ask next, as the kernel answered it just after the event. This halves the
 * round trips of a connection.
 */
struct lend_cm_snapshot {
	__u32 has_route;
	__u32 qp_states; /* a bit for each of INIT, RTR and RTS, if it is in @qp_attr */
	__u8 route[208]; /* the response of QUERY_ROUTE */
	struct ib_uverbs_qp_attr qp_attr[3];
};

struct lend_cm_event {
	__u8 event[336]; /* the response of GET_EVENT */
	struct lend_cm_snapshot snapshot;
};

/* An error of the kernel's comes with no reason. */
struct lend_cm_reply {
	struct lend_status status;
	union {
		char reason[LEND_REASON_SIZE];
		__u32 channel;
		__u8 response[LEND_RESPONSE_SIZE]; /* header.out bytes */
	};
};

#endif
