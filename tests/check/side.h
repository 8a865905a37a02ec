/* SPDX-License-Identifier: BSD-2-Clause */
/* One of two processes that make a mistake together, or avoid it. Both run the same function. */
#ifndef TESTS_CHECK_SIDE_H
#define TESTS_CHECK_SIDE_H

#include "tests/soft/rig.h"

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
#define MEMORY_BYTES (256 << 10)
#define MESSAGE 3000
/* Each bit of a style chooses between two ways to say the same. */
#define STYLES 8

struct side {
	struct end end;
	int socket;
	bool requests; /* the other side responds */
	bool wrong;

	bool extended; /* ibv_wr_*() and ibv_start_poll() */
	bool unsignalled;
	int sges;

	struct ibv_comp_channel *channel;
	struct ibv_cq_ex *cq;
	struct ibv_qp *qp;
	struct qp_address peer;
	int completions_due;
};

/* Zeros give a roomy QP with no inline data, and a CQ with the standard fields. */
struct wishes {
	uint32_t cqe;
	uint32_t max_inline_data;
	uint64_t without_wc_flags;
	uint8_t max_rd_atomic;
	uint8_t max_dest_rd_atomic;
	struct ibv_mr *target; /* what the peer addresses, if not end.mr */
};

struct work {
	enum ibv_wr_opcode opcode;
	unsigned int flags;
	size_t local; /* offsets */
	size_t remote;
	uint32_t length;   /* or else MESSAGE */
	struct ibv_mr *mr; /* or else end.mr */
};

struct mistake {
	const char *name;
	/* The finding; or NULL where a card only does harm, which @run then returns having seen. */
	const char *rule;
	bool (*run)(struct side *side);
	enum {
		EVERY_STYLE,
		ONE_STYLE,    /* it takes a second to show, or posts nothing of note */
		ONLY_CORRECT, /* it merely looks like one */
		SLOW_CORRECT, /* the same, and it runs under one seed */
		SHUFFLED,     /* it is one only with ANYVERBS_CHECK=shuffle */
	} kind;
};

#define NAMED(function, finding) .name = #function, .rule = (finding), .run = (function)

/* Each ends with a NULL name. */
extern const struct mistake memory_mistakes[], queue_mistakes[];

/* Both sides are ready on return. */
void side_connect(struct side *side, struct wishes wishes);
void side_disconnect(struct side *side);
void side_meet(const struct side *side);
void side_swap(const struct side *side, void *data, size_t size);

/* Returns what the post did. */
int try_post(struct side *side, struct work work);
void post(struct side *side, struct work work);
void receive(const struct side *side, const struct ibv_mr *mr, size_t offset);
/* Gives the fields that are defined, or with ibv_poll_cq() all. */
struct ibv_wc await(const struct side *side);
/* Waits for all that it has posted. Returns whether that has succeeded. */
bool drain(struct side *side);
/* In a wait: fails after a minute. *@deadline starts as 0. */
void be_patient(double *deadline);

#endif
