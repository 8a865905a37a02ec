/* SPDX-License-Identifier: BSD-2-Clause */
/* What the members of the UDP port share, and the parts of the code that shares it. */
#ifndef SOFT_ROCE_REUSEPORT_TABLE_H
#define SOFT_ROCE_REUSEPORT_TABLE_H

#include "providers/soft/abi/hello.h"
#include "providers/soft/roce/roce.h"

/* Covers struct reuseport_table, and enum reuseport_fd. */
#define REUSEPORT_VERSION 2
/* Takes the generation, of which 0 prints as nothing. */
#define GENERATION_NAME SOCKET_PREFIX "wire%.0u"

#define COMMON_SLOT 0
/* Only a context's first lane may take one of the upper half, so 255 contexts always fit. */
#define MAX_SLOTS 512
/* The filter must stay within the 20 KiB that older kernels allow it. */
#define MAX_QP_RANGES 192

/* As struct sock_filter. */
struct instruction {
	uint16_t code;
	uint8_t if_true;
	uint8_t if_false;
	_Atomic uint32_t operand;
};

/* Classic BPF, of which only operands ever change. */
struct steering_program {
	struct instruction find_qp_num[13];
	struct instruction to_gsi;
	struct instruction skip_unused_ranges;
	/* QPs of lanes other than the first. These are taken from the end. */
	struct steering_range {
		struct instruction first, last, to;
	} ranges[MAX_QP_RANGES];
	struct instruction find_context;
	/* For each slot that a context's first lane has. */
	struct steering_context {
		struct instruction number, to;
	} contexts[MAX_SLOTS];
	struct instruction to_common;
};

/* A place for one socket. Whoever holds the slot's name reads that. */
struct slot {
	_Atomic uint64_t tag;	 /* of its message in the store; 0 until there is one */
	_Atomic uint32_t offset; /* at least this many messages come before it */
	_Atomic uint32_t position;
	_Atomic bool confirmed; /* a probe has arrived */
};

struct reuseport_table {
	uint64_t key;	/* random, for probes */
	bool displaced; /* an older generation had sockets, so positions must be measured */
	_Atomic uint32_t stored;
	/* Slots plus 1, in the order in which their sockets are bound; and how many are. */
	_Atomic uint32_t bind_order[MAX_SLOTS];
	_Atomic uint32_t bound;
	struct slot slots[MAX_SLOTS];
	_Atomic uint32_t range_owners[MAX_QP_RANGES];
	struct steering_program program;
	struct mad_ring mads;
};

/* Below, an int is a negative errno on failure, with a reason. */

/* generation.c. The first fills port->fds and port->table. */
int generation_join(struct reuseport *port, struct hca *hca);
void generation_admit_newcomers(const struct reuseport *port, struct lane *lane);
bool generation_is_superseded(const struct reuseport *port);
/* Has the members of older ones look for that. Returns whether there are any. */
bool generation_notify_older(const struct reuseport *port);

/* socket_store.c: a descriptor for the socket in @slot, which is bound. */
int socket_store_open(const struct reuseport *port, struct hca *hca, uint32_t slot);
/* Fails with EADDRINUSE. */
int port_is_held(const struct hca *hca);

/* steering.c */
void steering_init(struct reuseport_table *table);
/* Gives @slot to a lane of the context, and forgets what the dead have left in its way. */
void steering_add_lane(struct reuseport_table *table, uint32_t context_number, uint32_t slot,
		       bool first);
void steering_set_position(struct reuseport_table *table, uint32_t slot, uint32_t position);
/* Replaces the context's ranges. @slots has each lane's. Returns whether they have changed. */
bool steering_update(struct reuseport_table *table, const struct hca *hca, const uint16_t *slots);
/* Puts the program in force. Returns false with errno set. */
bool steering_attach(const struct reuseport *port);

/* position.c */
static inline uint32_t position_probe_magic(const struct reuseport_table *table)
{
	return (uint32_t)POSITION_PROBE_OPCODE << 24 | table->key >> 40;
}

/* For a lane that has just got its socket. */
int position_find(struct roce_lane *lane);
void position_check_expired(struct lane *lane, struct timer *timer);

/* gsi.c: for the watches and timers of struct reuseport. */
void gsi_common_ready(struct lane *lane, struct watch *watch);
void gsi_common_retry(struct lane *lane, struct timer *timer);
void gsi_mad_event_ready(struct lane *lane, struct watch *watch);
void gsi_mad_retry(struct lane *lane, struct timer *timer);

#endif
