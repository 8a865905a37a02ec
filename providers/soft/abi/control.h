/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How the anyverbs tool talks to a context: over an abstract SOCK_SEQPACKET socket, one request and
 * then one reply at a time. Each end hangs up on another user.
 */
#ifndef SOFT_ABI_CONTROL_H
#define SOFT_ABI_CONTROL_H

#include <infiniband/verbs.h>

#include "providers/soft/abi/fault_setting.h"

/* Followed by the context's number. */
#define CONTROL_SOCKET "anyverbs/soft0/control/%u"

#define CONTROL_MAGIC 0x6c727463 /* "ctrl" */
#define CONTROL_VERSION 2

/* A page bounds the time for which a request holds the context's lock. */
#define QPS_PER_REPLY 32

/* Begins every message, in every version. It is the whole reply to another version's request. */
struct control_header {
	uint32_t magic;
	uint32_t version;
};

enum control_command {
	CONTROL_DESCRIBE,
	CONTROL_FAULT,
	CONTROL_COUNT, /* see counters.h */
	/* For the process, and contexts that it opens later: see faults/kept.h. */
	CONTROL_KEEP_FAULT,
	CONTROL_AMEND_KEPT,
};

struct control_request {
	struct control_header header;
	uint32_t command;
	uint32_t first_index; /* of the QPs to describe */
	char setting[MAX_SETTING];
};

struct traffic {
	uint64_t sent_messages;
	uint64_t sent_bytes;
	uint64_t received_messages;
	uint64_t received_bytes;
	uint64_t rnr_waits;
	uint64_t retries;
};

struct occupancy {
	uint32_t used;
	uint32_t size;
};

struct qp_summary {
	struct traffic traffic;
	union ibv_gid peer_gid;
	uint32_t number;
	uint32_t peer_number; /* 0 unless it is connected */
	uint32_t type;
	uint32_t state;
	struct occupancy send_queue;
	struct occupancy recv_queue;
	struct occupancy send_cq;
	struct occupancy recv_cq;
	char last_error[512];
};

struct context_summary {
	struct traffic traffic; /* of all its QPs, destroyed ones too */
	uint32_t port_state;
	uint32_t cqs;
	uint32_t keys;
	uint32_t unused;
	char device[IBV_SYSFS_NAME_MAX];
	char program[64];
	char faults[MAX_SETTING];
};

/* Only as many of qps as are filled are sent. */
struct control_reply {
	struct control_header header;
	uint32_t next_index; /* where the next page begins, or 0 after the last */
	uint32_t qp_count;
	char refusal[256];		/* why the faults were not set, or "" */
	struct context_summary summary; /* on the first page */
	struct qp_summary qps[QPS_PER_REPLY];
};

#endif
