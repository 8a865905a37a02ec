/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A stand-in for the kernel's mlx5 driver and a ConnectX card, preloaded into one process.
 *
 * Layouts come from the distribution's <infiniband/mlx5dv.h> and never from our provider, so that
 * no mistake can hide in both. One lock, model_lock, covers everything declared here.
 */
#ifndef MODEL_H
#define MODEL_H

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/mlx5dv.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>

#include "control.h"
#include "devices.h"
#include "util/list.h"

/* The firmware's limits. Counts of objects and completions are below a card's, for speed. */
enum {
	MAX_OBJECTS = 1 << 13, /* of each kind */
	MAX_QUEUE_ENTRIES = 1 << 15,
	MAX_CQ_ENTRIES = 1 << 18,
	MAX_SEND_WQE_BYTES = 1024,
	MAX_RECV_WQE_BYTES = 512,
	MAX_READS = 16,
	MAX_MESSAGE = 1 << 30,
	MAX_GROUPS_PER_QP = 16,
	COMPLETION_VECTORS = 4,
	PORT_MTU = IBV_MTU_4096,
};

/* A UAR is 4 KiB of doorbells. The kernel hands out two of its four BlueFlame registers. */
enum {
	UAR_BYTES = 4096,
	BF_OFFSET = 0x800,
	BFREG_BYTES = 512,
	NON_FP_BFREGS_PER_UAR = 2,
	MAX_BFREGS = 512,
	/* Beyond those that a context asks for, and allocated by mapping their page. */
	DYNAMIC_BFREGS = 64,
	/* Fills a UAR between steps, so that what was written stands out. */
	UAR_UNTOUCHED = 0xee,
	/* Among a context's pages, the card's clock comes after the UARs. */
	CLOCK_PAGE = (MAX_BFREGS + DYNAMIC_BFREGS) / NON_FP_BFREGS_PER_UAR,
	CLOCK_OFFSET = 0x10,
};

enum kind {
	KIND_PD,
	KIND_MR,
	KIND_AH,
	KIND_CQ,
	KIND_SRQ,
	KIND_QP,
	KIND_COUNT
};

/* An asynchronous event descriptor or a completion channel: a pipe. */
struct event_queue {
	int write_end;
	int drain_end; /* reads without blocking, whatever the program did to its own end */
	unsigned int references;
};

struct context {
	const struct device *device;
	struct event_queue *async; /* NULL before GET_CONTEXT */
	unsigned int quirks;
	bool unplugged;
	uint8_t cqe_version;
	unsigned int uars_per_page;
	unsigned int bfregs;
	unsigned int low_latency_bfregs;
	unsigned int bfreg_users[MAX_BFREGS];
	uint8_t *pages[CLOCK_PAGE + 1];
	struct list link;
};

/* Comes first in each kind's struct. */
struct object {
	struct list link;
	enum kind kind;
	struct context *context;
	uint32_t handle; /* the kernel's name for it */
	uint32_t number; /* the card's */
	unsigned int users;
	uint64_t user_handle;
	uint64_t db_addr; /* of a queue */
	uint32_t async_events;
};

/* Both memory regions and address handles: all that the latter keep is their PD. */
struct region {
	struct object object;
	struct object *pd;
	uint8_t *start;
	uint64_t iova;
	uint64_t length;
	uint32_t access;
	uint32_t key;
};

enum arm_state {
	DISARMED,
	ARMED_FOR_SOLICITED,
	ARMED_FOR_ANY
};

struct cq {
	struct object object;
	struct mlx5_cqe64 *ring;
	uint32_t entries;
	uint32_t *dbrec;
	uint32_t produced;
	uint32_t produced_at_solicited;
	bool ignore_overrun;
	bool overrun;
	struct event_queue *channel;
	uint32_t completion_events;
	enum arm_state arm;
	int armed_sequence;
	int fired_sequence;
	uint32_t traced_consumed;
};

/* A QP's own receive ring, or a shared one. */
struct recv_ring {
	uint8_t *base;
	uint32_t entries;
	uint32_t stride;
	uint32_t *dbrec;
	uint16_t consumed;
	uint32_t traced_dbrec;
};

struct srq {
	struct object object;
	struct object *pd;
	struct recv_ring ring;
	uint16_t head;
	uint32_t max_sge;
	uint32_t limit;
};

struct qp {
	struct object object;
	struct object *pd;
	struct cq *send_cq;
	struct cq *recv_cq;
	struct srq *srq;
	enum ibv_qp_type type;
	uint32_t user_index;
	int bfreg; /* -1 for a dynamic one, which the provider chose */

	uint8_t *send_ring;
	uint32_t sq_wqebbs;
	uint32_t *send_dbrec;
	uint16_t send_next;
	uint32_t traced_dbrec;
	struct recv_ring recv;

	bool established;
	unsigned int retries;
	unsigned int rnr_retries;
	uint64_t resume_at;

	uint8_t groups[MAX_GROUPS_PER_QP][16];
	unsigned int group_count;

	/* What QUERY_QP reports, in its format. The PSNs advance. */
	struct ib_uverbs_query_qp_resp attr;
};

struct command {
	struct context *context;
	const void *in;
	size_t in_length;
	void *out;
	size_t out_length;
	const void *driver_in;
	size_t driver_in_length;
	void *driver_out;
	size_t driver_out_length;
};

extern pthread_mutex_t model_lock;
extern struct list contexts;
extern struct list objects[KIND_COUNT];

/* intercept.c */
int descriptor_track_channel(int fd, struct event_queue *queue);
struct event_queue *descriptor_channel(int fd);
void close_untracked(int fd);

/* objects.c */
void *object_create(struct context *context, enum kind kind, size_t size);
void *object_find(struct context *context, enum kind kind, uint32_t handle);
void *object_by_number(const struct device *device, enum kind kind, uint32_t number);
/* Returns how many of its asynchronous events the program has read. */
uint32_t object_destroy(struct object *object);
void object_raise(struct object *object, enum ibv_event_type event);
struct event_queue *event_queue_create(int *program_end);
void event_queue_put(struct event_queue *queue);
void event_queue_push(struct event_queue *queue, const void *event, size_t size);
/* Removes the unread events about @user_handle, and returns how many there were. */
uint32_t event_queue_drop(struct event_queue *queue, uint64_t user_handle, size_t size);
int pin(const struct context *context, uint64_t address, uint64_t length, bool writable);
int pin_queue(const struct context *context, uint64_t ring, uint64_t length, uint64_t dbrec);

/* commands.c. These and the handlers return zero or a negative errno. */
int command_run(struct context *context, const void *buffer, size_t length);
void command_read(const struct command *command, void *request, size_t size);
void command_read_driver(const struct command *command, void *request, size_t size);
void command_reply(const struct command *command, const void *reply, size_t size);
void command_reply_driver(const struct command *command, const void *reply, size_t size);
bool all_zero(const void *bytes, size_t from, size_t to);
int take_planned_failure(void);

/* context.c */
struct context *context_open(const struct device *device);
void context_close(struct context *context);
int context_check_map(struct context *context, size_t length, int protection, off_t offset,
		      unsigned int *page);
int context_alloc_bfreg(struct context *context);
bool context_has_dynamic_bfreg(struct context *context, uint32_t index);
uint8_t *context_uar(struct context *context, unsigned int uar);
int check_path(const struct device *device, uint8_t port, bool global, uint8_t sgid_index);
int get_context(struct command *command);
int query_device(struct command *command);
int query_port(struct command *command);
int create_comp_channel(struct command *command);

/* memory.c */
int alloc_pd(struct command *command);
int dealloc_pd(struct command *command);
int reg_mr(struct command *command);
int rereg_mr(struct command *command);
int dereg_mr(struct command *command);
int create_ah(struct command *command);
int destroy_ah(struct command *command);
/* Where the card finds the range, or NULL if a queue in @pd may not use it so. */
uint8_t *translate(const struct object *pd, uint32_t key, uint64_t address, uint64_t length,
		   uint32_t access);

/* cq.c */
int create_cq(struct command *command);
int create_cq_ex(struct command *command);
int resize_cq(struct command *command);
int modify_cq(struct command *command);
int destroy_cq(struct command *command);
uint32_t cq_release_channel(struct cq *cq);
/* False if the CQ overran. */
bool cq_push(struct cq *cq, struct mlx5_cqe64 *cqe, bool solicited);
void cq_take_arm_request(struct cq *cq);

/* srq.c */
int create_srq(struct command *command);
int modify_srq(struct command *command);
int query_srq(struct command *command);
int destroy_srq(struct command *command);

/* qp.c */
int create_qp(struct command *command);
int create_qp_ex(struct command *command);
int modify_qp(struct command *command);
int query_qp(struct command *command);
int destroy_qp(struct command *command);
int attach_mcast(struct command *command);
int detach_mcast(struct command *command);
void qp_enter_error(struct qp *qp);
int qp_find_group(const struct qp *qp, const uint8_t gid[16]);

/* engine.c */
int engine_start(void);
bool engine_run(void);
uint64_t engine_now(void);
bool engine_is_stepped(void);
void engine_forked(void);

/* trace.c */
extern FILE *trace_file;
void trace_doorbells(void);
void trace_bytes(const char *what, uint32_t number, const void *bytes, size_t length);

/* Pairs with the barrier that a provider puts between WQEs and their doorbell record. */
static inline uint32_t dbrec_read(const uint32_t *dbrec)
{
	return be32toh(__atomic_load_n(dbrec, __ATOMIC_ACQUIRE));
}

static inline void *user_pointer(uint64_t address)
{
	return (void *)(uintptr_t)address;
}

#endif
