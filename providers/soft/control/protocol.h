/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How the anyverbs tool talks to a node: over an abstract SOCK_SEQPACKET socket, one question and
 * then one reply at a time. Each end hangs up on another user.
 */
#ifndef SOFT_CONTROL_PROTOCOL_H
#define SOFT_CONTROL_PROTOCOL_H

#include <infiniband/verbs.h>

#include "providers/soft/control/setting.h"

/* Followed by the node's number. */
#define CONTROL_SOCKET "anyverbs/soft0/control/%u"

#define CONTROL_MAGIC 0x6c727463 /* "ctrl" */
#define CONTROL_VERSION 1

/* A page bounds the time for which a question holds the node's lock. */
#define QPS_PER_REPLY 32

/* Begins every message, in every version. It is the whole reply to another version's question. */
struct control_header {
	uint32_t magic;
	uint32_t version;
};

enum control_command {
	CONTROL_DESCRIBE,
	CONTROL_FAULT,
};

struct control_question {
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

struct node_summary {
	struct traffic traffic; /* of all its QPs, destroyed ones too */
	uint32_t port_state;
	uint32_t cqs;
	uint32_t keys;
	uint32_t unused;
	char program[64];
	char faults[MAX_SETTING];
};

/* Only as many of qps as are filled are sent. */
struct control_reply {
	struct control_header header;
	uint32_t next_index; /* where the next page begins, or 0 after the last */
	uint32_t qp_count;
	char refusal[256];	  /* why the faults were not set, or "" */
	struct node_summary node; /* on the first page */
	struct qp_summary qps[QPS_PER_REPLY];
};

#endif
