/* SPDX-License-Identifier: BSD-2-Clause */
/* What the core keeps about devices, contexts and objects, out of sight in front of each. */
#ifndef LIBIBVERBS_CORE_H
#define LIBIBVERBS_CORE_H

#include <stdatomic.h>

#include "libibverbs/call.h"
#include "libibverbs/event_queue.h"
#include "libibverbs/system/system.h"
#include "libibverbs/uverbs/discover.h"
#include "util/list.h"

struct provider {
	struct provider *next;
	/* Copies, padded with zeros to today's sizes. kernel_ops has the defaults filled in. */
	struct anyverbs_provider descriptor;
	struct anyverbs_ops software_ops;
	struct anyverbs_ops kernel_ops;
	char path[];
};

/* Lasts as long as the process, so no list or context needs to hold it. */
struct device {
	struct ibv_device ibv;
	/* Vendors' libraries compare the word after ibv_device with their own table's address. */
	const void *foreign_ops;
	struct device *next;
	const struct provider *provider; /* NULL if the system's library drives it */
	struct ibv_device *system;	 /* then what programs get in place of ibv */
	struct ibv_device **system_list; /* which this keeps alive */
	struct anyverbs_text why;	 /* for anyverbs_device_driver_reason() */
	bool software;
	void *data;		     /* a software device's */
	struct kernel_device kernel; /* a software device has only guid, and index -1 */
};

/* Users come before what they use: a context that closes destroys them in this order. */
enum kind {
	KIND_MW,
	KIND_QP,
	KIND_AH,
	KIND_SRQ,
	KIND_CQ,
	KIND_MR,
	KIND_DM,
	KIND_BUF,
	KIND_CHANNEL,
	KIND_XRCD,
	KIND_PD,
	KIND_TD,
	KIND_COUNT,
};

/* What never changes about a port. */
struct port_facts {
	bool known;
	bool needs_grh;
	uint8_t link_layer;
	uint16_t pkey_count;
	uint32_t gid_count;
};

struct context {
	void *allocation;
	struct device *device;
	const struct anyverbs_ops *ops;
	struct anyverbs_ops adjusted_ops; /* what that points to, if the provider wanted its own */
	struct ibv_device_attr_ex limits;
	unsigned int generation; /* fork_generation when it was opened */
	bool closed;
	bool imported; /* set by anyverbs_cmd_import_context() */
	atomic_bool unplugged;
	atomic_bool no_ioctl;	  /* the kernel has no ioctl interface */
	struct event_queue async; /* of a software device */
	struct event fatal;	  /* needs no allocation, so cannot be lost */

	/* Under state_lock. */
	struct list objects[KIND_COUNT];
	void *qps_by_number;  /* a tsearch() tree of hidden_qp.number */
	uint32_t last_handle; /* of a software device */
	struct port_facts ports[UINT8_MAX + 1];
	struct {
		uint64_t until;
		uint8_t port;
		struct anyverbs_text text;
	} gid_listing;
	struct context *next_closed;

	struct verbs_context verbs; /* last: the provider's structure goes on from its end */
};

#define OBJECT_MAX_USES 5

/* That one object keeps another from being destroyed. */
struct use {
	struct list node; /* among the users of the other */
	struct object *user;
	struct object *used;
};

/* Lies just before the public structure. A kind that keeps more has this as its last member. */
struct object {
	_Alignas(CACHE_LINE) void *allocation;
	const struct object *self; /* unless the program has copied or made up the structure */
	struct context *context;
	enum kind kind;
	uint32_t handle; /* what the public one must be */
	bool detached;	 /* only this process's view is to go, and the kernel's object to stay */
	bool abandoned;	 /* the program has let go of it; it goes with its last user */

	bool kept; /* a thread still waits on it, so its memory outlives its destroy */

	bool destroy_failed; /* and the provider was told */

	/* Under state_lock. */
	struct list node;
	struct list users;
	struct use uses[OBJECT_MAX_USES];

	struct event_count async_events;
	/* Of those that were handed out, by type. Only for naming them. */
	atomic_ushort unacknowledged[IBV_EVENT_QP_LAST_WQE_REACHED + 1];
};

/* Serialises the changes to one object. All zeros is a free one. */
struct change_lock {
	pthread_mutex_t mutex;
	atomic_uint generation; /* the fork_generation for which mutex is valid */
};

/*
 * Guards the bookkeeping of every context. Only event queues are locked, and no provider is called,
 * while it is held. fork() takes it, so a child finds the lists whole.
 */
extern pthread_mutex_t state_lock;

static inline struct device *to_device(struct ibv_device *device)
{
	return container_of(device, struct device, ibv);
}

/* Whether @device, which may be NULL, is the system library's. Then to_device() is of no use. */
static inline bool device_is_system(struct ibv_device *device)
{
	return device && to_device(device)->foreign_ops;
}

/* For ours and the system's alike. Every public object but a flow and a buffer begins with it. */
static inline struct ibv_context *object_context(const void *public)
{
	return *(struct ibv_context *const *)public;
}

static inline struct context *to_context(struct ibv_context *context)
{
	return container_of(context, struct context, verbs.context);
}

static inline struct object *to_object(const void *public)
{
	return (struct object *)public - 1;
}

static inline const struct anyverbs_ops *ops_of(const void *public)
{
	return to_object(public)->context->ops;
}

static inline bool is_software(struct ibv_context *context)
{
	return to_context(context)->device->software;
}

static inline const struct ibv_device_attr *limits_of(struct ibv_context *context)
{
	return &to_context(context)->limits.orig_attr;
}

/* Calls a provider's operation, which it may not have. */
#define OPERATE(context, op, ...)                                                 \
	(to_context(context)->ops->op ? to_context(context)->ops->op(__VA_ARGS__) \
				      : fail_unsupported(context, #op))

/* object.c */

/* Checks an argument called @name: it is there and whole, and its context open and plugged in. */
int context_check(struct ibv_context *context);
int object_check(const void *public, enum kind kind, const char *name);
/* The same, for verbs that still work when the device is unplugged. */
int context_check_open(struct ibv_context *context);
int object_check_open(const void *public, enum kind kind, const char *name);
/* The same as object_check(), and that it belongs to @context. */
int object_check_in(struct ibv_context *context, const void *public, enum kind kind,
		    const char *name);
/* Whether @public is an object that object_new() made, and no copy of one. */
bool object_is_genuine(const void *public);
/* Such as "QP 17" or "PD 0x55d0c0". */
struct anyverbs_text object_name(const void *public);
int fail_other_context(const char *name, const struct ibv_context *other);
int check_comp_mask(uint64_t comp_mask, uint64_t known);
int fail_unsupported(struct ibv_context *context, const char *what);

/*
 * A zeroed public structure of the larger of two sizes, or NULL. @hidden_size is that of the
 * structure that ends in its struct object.
 */
void *object_new(struct ibv_context *context, enum kind kind, size_t hidden_size,
		 size_t wrapper_size, size_t provider_size);

/* Keeps @used, which may be NULL, from being destroyed before @public is. */
void object_use(void *public, void *used);
void object_replace_use(void *public, void *old, void *new);

/* Ends a create: lists the object and returns it, or after an @error frees it. */
void *object_finish(void *public, int error);

int object_destroy(void *public, enum kind kind, const char *name);
/* For verbs that return nothing, and so cannot refuse: destroys it now or with its last user. */
int object_abandon(void *public, enum kind kind, const char *name, bool detach);
/* Destroys all that a closing context has left. Returns whether there was anything. */
bool objects_release(struct context *context);

/* Each kind's share of a destroy: the provider's operation and the core's own state. */
int mw_release(void *public);
int qp_release(void *public);
int ah_release(void *public);
int srq_release(void *public);
int cq_release(void *public);
int mr_release(void *public);
int dm_release(void *public);
int buf_release(void *public);
int channel_release(void *public);
int xrcd_release(void *public);
int pd_release(void *public);

/* Each file puts its verbs into a new context's tables. */
void port_install(struct verbs_context *verbs);
void domain_install(struct verbs_context *verbs);
void mr_install(struct verbs_context *verbs);
void mw_install(struct verbs_context *verbs);
void dm_install(struct verbs_context *verbs);
void cq_install(struct verbs_context *verbs);
void srq_install(struct verbs_context *verbs);
void qp_install(struct verbs_context *verbs);
void unsupported_install(struct verbs_context *verbs);

/* limits.c. A @key is what ibv_devinfo calls the value, such as "max_sge". */

/* For the end of a reason: where the value comes from, or "". */
struct anyverbs_text cite(struct ibv_context *context, const char *key, unsigned int port);
/* As anyverbs_check_limit(). */
int limit_check(struct ibv_context *context, const char *key, const char *field, uint64_t value,
		uint64_t limit);
/* Refuses only for a provider that cites. Others may have more than they report. */
int feature_check(struct ibv_context *context, const char *key, bool present, const char *feature);
int xrc_check(struct ibv_context *context);

/* refusal.c */

/* Fills the fast path's empty slots, or after a close all of them, with functions that fail. */
void fast_path_fill(struct ibv_context *context);
void fast_path_close_cq(struct ibv_cq_ex *cq);
void fast_path_close_qp(struct ibv_qp_ex *qp);

/* library.c */

/* Where this library lies, or "". */
const char *library_folder(void);
/* Refuses a file that dlopen() cannot read, or would die of. A reason calls it @what. */
int library_check_file(const char *what, const char *path);

/* loader.c, or static/built_in.c */

/* Each failure leaves a reason. -ENOENT: there is none; -ENOMEM; else it is unusable. */
int provider_for_kernel_device(const struct kernel_device *device, const struct provider **result);
/* Calls @visit for each provider of software devices, or with NULL and a reason pending. */
int providers_of_software(int (*visit)(const struct provider *provider, void *argument),
			  void *argument);

/* driver.c */

/* The system library's devices, asked for at most once in a look at the machine. */
struct driver_choice {
	int setting;
	struct ibv_device **system_list;
	bool keep_list;
};

int driver_choice_begin(struct driver_choice *choice);
/* Sets provider or system, and why, given kernel. Fails as provider_for_kernel_device() does. */
int driver_choose(struct driver_choice *choice, struct device *device);
void driver_choice_end(struct driver_choice *choice);

/* device.c */

/* The usable kernel device that has this device number, or an error pointer. */
struct device *device_by_number(dev_t number);
void devices_after_fork(void);

/* port.c */

static inline bool gid_is_ipv4(const union ibv_gid *gid)
{
	return !gid->global.subnet_prefix && be64toh(gid->global.interface_id) >> 32 == 0xffff;
}

int port_check(struct ibv_context *context, const char *field, uint32_t port,
	       struct port_facts *facts);
/* An empty slot is a bare -ENODATA. */
int gid_query(struct ibv_context *context, uint32_t port, uint32_t index,
	      struct ibv_gid_entry *entry);
/* The same after checking @port and @index, which a reason calls @field. */
int gid_read(struct ibv_context *context, const char *field, uint32_t port, uint32_t index,
	     struct ibv_gid_entry *entry);
/* The same, and an empty slot has a reason that lists the port's GIDs. */
int gid_require(struct ibv_context *context, const char *field, uint32_t port, uint32_t index,
		struct ibv_gid_entry *entry);
/* Returns how many GIDs there are. @entries may be NULL, to check only that they would fit. */
ssize_t gid_table_read(struct ibv_context *context, void *entries, size_t max_entries,
		       size_t entry_size);
int pkey_check(struct ibv_context *context, uint32_t port, int index);
int port_speed_from_attr(uint32_t port, const struct ibv_port_attr *attr, uint64_t *speed);

/* mr.c */

int mr_check_access(struct ibv_context *context, unsigned int access);
int mr_check_init_attr(const struct ibv_mr_init_attr *attr);
int mr_check_in_buf(struct ibv_pd *pd, const struct ibv_buf *buf, const void *addr, size_t length);
int mr_check_rereg_flags(int flags);
/* Gives the kernel's @error a reason, if the range of @mr accounts for it. Returns @error. */
int mr_explain_extent(const struct anyverbs_mr *mr, int error);

/* ah.c */

/* @prefix goes before the names of fields, such as "ah_attr.". */
int address_check(struct ibv_context *context, const char *prefix, const struct ibv_ah_attr *attr);
/* Adds to the kernel's @error for an address that passed that check, if it is about the route. */
void address_explain(struct ibv_context *context, const char *prefix,
		     const struct ibv_ah_attr *attr, int error);
void address_trace(const char *prefix, const struct ibv_ah_attr *attr);

/* event.c */

/* Reads one event of @size bytes from a kernel descriptor. */
int event_read(int fd, void *event, size_t size);

/* Gives a failed wait its reason and returns @error. The context may have closed meanwhile. */
int event_explain(const struct ibv_device *device, int error);

void async_events_drop(void *public);
/* After a successful destroy operation: drops unread events, and waits for those that were read. */
void async_events_settle(void *public, pthread_mutex_t *mutex, pthread_cond_t *cond,
			 const uint32_t *acknowledged);
void events_await(void *public, const struct event_count *count, pthread_mutex_t *mutex,
		  pthread_cond_t *cond, const uint32_t *acknowledged);

/* cq.c */

int cq_check_size(struct ibv_context *context, int cqe);
int cq_check_vector(struct ibv_context *context, uint32_t comp_vector);
/* For the kernel's answer to a destroy. */
struct event_count *cq_completion_events(struct ibv_cq *cq);
/* Makes a software channel give EIO once it is drained. */
void channel_end(struct object *channel);

/* srq.c */

uint32_t srq_depth(const struct ibv_srq *srq);
int srq_check_sizes(struct ibv_context *context, const struct ibv_srq_attr *attr);
/* @depth is the SRQ's present max_wr. */
int srq_check_modify(struct ibv_context *context, uint32_t depth, const struct ibv_srq_attr *attr,
		     int mask);

/* dm.c */

int dm_check_range(struct ibv_dm *dm, uint64_t offset, size_t length);
int buf_map_plain_pages(struct ibv_buf *buf);
/* The answer to exporting those. */
int buf_fail_plain(void);

/* fork.c */

bool fork_protection_is_requested(void);

void change_lock(struct change_lock *lock);
void change_unlock(struct change_lock *lock);

/* Whether this process got @context through fork(). */
static inline bool context_is_inherited(const struct context *context)
{
	return context->generation != fork_generation;
}

/* memory.c */

/* If the locked-memory limit accounts for a refusal to pin @bytes, says so and returns true. */
bool explain_pinning(int error, size_t bytes);

#endif
