/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The interface between libibverbs and a provider.
 *
 * The core owns every object's memory. It allocates the size that the provider's table asks for,
 * zeroed and aligned to 64 bytes, checks the request, fills in all that the request determines,
 * and calls the provider to do the rest. After a failed create or a successful destroy it frees
 * the object. A provider's structure begins with the matching wrapper below, so a cast converts
 * between it, the wrapper and the public ibv_ type.
 *
 * Structures here grow only at their end or into their reserved space.
 */
#ifndef INFINIBAND_PROVIDER_H
#define INFINIBAND_PROVIDER_H

#include <infiniband/anyverbs.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The core loads providers that were built for this version or an earlier one. */
#define ANYVERBS_PROVIDER_VERSION 1

struct anyverbs_ops;

struct anyverbs_context {
	struct ibv_context ibv; /* cmd_fd is of no use on a software device */
	/* open() may set the largest cap.max_inline_data, for the core to check. 0: not known. */
	uint32_t max_inline_data;
	union {
		struct {
			/* open() may set this, to change the context's copy of the operations. */
			void (*adjust_ops)(struct anyverbs_ops *ops);
			/* A software device may. librdmacm asks before it sends each MAD. */
			bool (*loses_mad)(struct ibv_context *context);
		};
		uint64_t reserved[4];
	};
};

/*
 * The core makes parent and thread domains itself, for every provider. Any ibv_pd that a provider
 * meets may be a parent domain, which has a handle but no provider's part: go through
 * anyverbs_real_pd() before casting or comparing.
 */
struct anyverbs_pd {
	struct ibv_pd ibv;
	struct ibv_pd *real; /* itself, unless this is a parent domain */
	/* What a parent domain was made with, else zeros. With a td, its queues need no lock. */
	struct ibv_parent_domain_init_attr parent;
	uint64_t reserved[4];
};

struct anyverbs_mr {
	struct ibv_mr ibv;
	uint64_t iova;	     /* what requests call its first byte */
	unsigned int access; /* may hold bits of IBV_ACCESS_OPTIONAL_RANGE, which can be ignored */
	struct ibv_buf *buf; /* the buffer that the program said it lies in, or NULL */
	uint64_t reserved[4];
};

struct anyverbs_cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
		uint64_t reserved[48];
	};
};

struct anyverbs_qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
		uint64_t reserved[56];
	};
};

struct anyverbs_srq {
	struct ibv_srq ibv;
	enum ibv_srq_type type;
	uint32_t srq_num; /* create_srq() sets it for IBV_SRQT_XRC */
	struct ibv_xrcd *xrcd;
	struct ibv_cq *cq;
	uint64_t reserved[4];
};

struct anyverbs_xrcd {
	struct ibv_xrcd ibv;
	uint32_t handle;
	uint64_t reserved[4];
};

struct anyverbs_dm {
	struct ibv_dm ibv;
	size_t length;
	uint64_t reserved[4];
};

/* Opaque to programs. Like ibv_mw and ibv_ah, it needs no wrapper. */
struct ibv_buf {
	struct ibv_pd *pd;
	void *addr; /* alloc_buf() sets it */
	size_t size;
	uint64_t reserved[4];
};

static inline struct ibv_pd *anyverbs_real_pd(struct ibv_pd *pd)
{
	return ((struct anyverbs_pd *)pd)->real;
}

/* Whether the program promised that one thread at a time uses queues made on @pd, or NULL. */
static inline bool anyverbs_pd_is_single_threaded(struct ibv_pd *pd)
{
	return pd && ((struct anyverbs_pd *)pd)->parent.td;
}

/*
 * A provider's operations. One that is NULL fails with EOPNOTSUPP and a reason, except that on a
 * kernel device those marked [K] default to the plain kernel command.
 *
 * Control operations return 0 or a negative errno, best through anyverbs_fail(). They may run in
 * several threads at once; the core serialises only changes to one QP, SRQ or CQ. It holds no
 * lock that the helpers below need, and has turned cancellation off.
 *
 * When a program closes a context that still has objects, the core destroys each of them through
 * this table, users before what they use, and then calls close().
 */
struct anyverbs_ops {
	size_t size; /* sizeof(struct anyverbs_ops) */

	/* Sizes of the provider's structures. 0 means just the wrapper. */
	size_t context_size;
	size_t pd_size;
	size_t mr_size;
	size_t mw_size;
	size_t cq_size;
	size_t qp_size;
	size_t srq_size;
	size_t ah_size;
	size_t xrcd_size;
	size_t dm_size;
	size_t buf_size;

	/*
	 * The fast path. Programs call these directly, unchecked, so they follow the public
	 * convention: a positive errno (poll_cq: a count, or a negative value), with errno and
	 * *bad_wr set. The core copies them to context->ops before open(), which may change them.
	 */
	int (*post_send)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
	int (*post_recv)(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
	int (*post_srq_recv)(struct ibv_srq *srq, struct ibv_recv_wr *wr,
			     struct ibv_recv_wr **bad_wr);
	int (*poll_cq)(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc);
	int (*req_notify_cq)(struct ibv_cq *cq, int solicited_only); /* [K] */

	/*
	 * On a kernel device cmd_fd is open, and open() calls anyverbs_cmd_get_context() [K]. On
	 * a software device async_fd is ready and num_comp_vectors is 1. The core closes both
	 * descriptors. close() is optional, and is not called after a failed open().
	 */
	int (*open)(struct ibv_context *context);
	void (*close)(struct ibv_context *context);
	/* In place of open(), for ibv_import_device(). */
	int (*import)(struct ibv_context *context);

	/* Queries [K]. Outputs arrive zeroed; ports and indices are within range. */
	int (*query_device)(struct ibv_context *context, struct ibv_device_attr_ex *attr);
	int (*query_port)(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);
	/* Sets gid, gid_type and ndev_ifindex. An empty slot is a bare -ENODATA. */
	int (*query_gid)(struct ibv_context *context, uint8_t port, uint32_t index,
			 struct ibv_gid_entry *entry);
	int (*query_pkey)(struct ibv_context *context, uint8_t port, uint32_t index, __be16 *pkey);
	/* Not [K]. The clock that completion timestamps count in. */
	int (*query_clock)(struct ibv_context *context, struct timespec *raw_clock);

	int (*alloc_pd)(struct ibv_pd *pd);   /* [K] */
	int (*dealloc_pd)(struct ibv_pd *pd); /* [K]; also for ibv_unimport_pd() */
	int (*import_pd)(struct ibv_pd *pd);  /* [K]; handle is set */

	/*
	 * Each finds the request in struct anyverbs_mr, and sets lkey and rkey. Implicit on-demand
	 * paging is addr NULL and length SIZE_MAX. For a bad range, a bare -EFAULT will do: the
	 * core then names the first bad address and what is wrong with it.
	 */
	int (*reg_mr)(struct ibv_mr *mr);			      /* [K] */
	int (*reg_fd_mr)(struct ibv_mr *mr, int fd, uint64_t offset); /* [K] */
	int (*reg_dm_mr)(struct ibv_mr *mr, struct ibv_dm *dm, uint64_t offset);
	int (*alloc_null_mr)(struct ibv_mr *mr);
	int (*import_mr)(struct ibv_mr *mr); /* [K]; handle is set */
	/*
	 * [K] @wanted is the whole new state and @flags says what differs. Sets mr's keys if they
	 * change; the core updates the rest on success.
	 */
	int (*rereg_mr)(struct ibv_mr *mr, int flags, const struct anyverbs_mr *wanted);
	int (*dereg_mr)(struct ibv_mr *mr); /* [K]; also for ibv_unimport_mr() */
	int (*advise_mr)(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
			 struct ibv_sge *sg_list, uint32_t num_sge); /* [K] */

	int (*alloc_mw)(struct ibv_mw *mw);   /* sets rkey */
	int (*dealloc_mw)(struct ibv_mw *mw); /* [K] */
	/*
	 * Optional, with the fast path's convention. For ibv_bind_mw() the core builds an
	 * IBV_WR_BIND_MW request with the next rkey, passes it here or else to post_send, and
	 * updates mw->rkey. With this, post_send can refuse windows of type 1.
	 */
	int (*post_bind_mw)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);

	/*
	 * Serves ibv_create_cq() and ibv_create_cq_ex(). Sets cqe and the polling functions of
	 * struct ibv_cq_ex, and checks wc_flags. Fields that comp_mask left out are zero, here and
	 * in the other create operations.
	 */
	int (*create_cq)(struct ibv_cq *cq, const struct ibv_cq_init_attr_ex *attr);
	int (*resize_cq)(struct ibv_cq *cq, int cqe);				    /* sets cqe */
	int (*modify_cq)(struct ibv_cq *cq, const struct ibv_modify_cq_attr *attr); /* [K] */
	int (*destroy_cq)(struct ibv_cq *cq);					    /* [K] */
	/* Optional: ibv_get_cq_event() is about to return @cq. */
	void (*cq_event)(struct ibv_cq *cq);

	/* Writes the real max_wr and max_sge back to attr->attr. */
	int (*create_srq)(struct ibv_srq *srq, struct ibv_srq_init_attr_ex *attr);
	int (*modify_srq)(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask);
	int (*query_srq)(struct ibv_srq *srq, struct ibv_srq_attr *attr); /* [K] */
	int (*destroy_srq)(struct ibv_srq *srq);			  /* [K] */

	/*
	 * Serves ibv_create_qp() and ibv_create_qp_ex(). Checks qp_type, create_flags and
	 * send_ops_flags; sets qp_num; writes the real sizes back to attr->cap; and, given
	 * IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, sets the functions of struct ibv_qp_ex. Sizes of a queue
	 * that the QP lacks (it has an SRQ, or is XRC) arrive as zero.
	 */
	int (*create_qp)(struct ibv_qp *qp, struct ibv_qp_init_attr_ex *attr);
	int (*open_qp)(struct ibv_qp *qp, const struct ibv_qp_open_attr *attr); /* [K] */
	/*
	 * [K] Whatever @mask says, attr->qp_state is the state to reach and attr->cur_qp_state the
	 * one that the core checked against. PSNs are cut to 24 bits. The core sets qp->state.
	 */
	int (*modify_qp)(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask);
	/*
	 * [K] @attr arrives holding what the program last set, and the QP's cap, so a software
	 * device need only correct qp_state and whatever else has moved. The core calls this with
	 * IBV_QP_STATE to learn the present state before it checks a transition.
	 */
	int (*query_qp)(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);
	int (*destroy_qp)(struct ibv_qp *qp); /* [K] */
	/* Optional. Returns bits of enum ibv_query_qp_data_in_order_caps. */
	int (*query_qp_data_in_order)(struct ibv_qp *qp, enum ibv_wr_opcode opcode);
	/* [K] The core keeps each QP's groups: no attach comes twice, and no stray detach. */
	int (*attach_mcast)(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);
	int (*detach_mcast)(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);
	int (*set_ece)(struct ibv_qp *qp, struct ibv_ece *ece);
	int (*query_ece)(struct ibv_qp *qp, struct ibv_ece *ece);

	int (*create_ah)(struct ibv_ah *ah, const struct ibv_ah_attr *attr);
	int (*destroy_ah)(struct ibv_ah *ah); /* [K] */

	/* @fd is -1 for a domain that is not shared. */
	int (*open_xrcd)(struct ibv_xrcd *xrcd, int fd, int oflags);
	int (*close_xrcd)(struct ibv_xrcd *xrcd); /* [K] */

	/* The core checks the bounds of both copies, and of reg_dm_mr(). */
	int (*alloc_dm)(struct ibv_dm *dm, const struct ibv_alloc_dm_attr *attr);
	int (*import_dm)(struct ibv_dm *dm); /* handle is set; sets length */
	int (*free_dm)(struct ibv_dm *dm);   /* also for ibv_unimport_dm() */
	int (*copy_to_dm)(struct ibv_dm *dm, uint64_t offset, const void *source, size_t length);
	int (*copy_from_dm)(struct ibv_dm *dm, uint64_t offset, void *target, size_t length);
	int (*export_dm)(struct ibv_dm *dm); /* returns a new descriptor */

	/* Optional. Without them a buffer is ordinary memory. */
	int (*alloc_buf)(struct ibv_buf *buf);
	int (*free_buf)(struct ibv_buf *buf);
	int (*export_buf)(struct ibv_buf *buf); /* returns a new descriptor */

	/*
	 * Optional. The program has failed to destroy @object, of any kind, as @problem says. If it
	 * succeeds before it closes the context, this is called again with NULL for @problem.
	 */
	void (*destroy_failed)(struct ibv_context *context, const void *object,
			       const char *problem);

	/*
	 * Optional, on a software device: ibv_get_cq_event() is about to sleep, and @cq is where
	 * its channel's last event came from. It may do the device's work for some microseconds,
	 * until an atomic load finds *@raised set. One thread at a time does this for a channel.
	 */
	void (*spin_for_event)(struct ibv_cq *cq, const int *raised);
	/* For soft0 alone. As above, but a peer has signalled the channel, and it must not wait. */
	void (*collect_events)(struct ibv_cq *cq, const int *raised);
	/*
	 * Optional. Text for the end of a reason, which says where the value that ibv_devinfo
	 * calls @key comes from, or "". With it, the core refuses what query_device() leaves out.
	 */
	struct anyverbs_text (*cite)(struct ibv_context *context, const char *key,
				     unsigned int port);
};

/* A kernel device, for a provider to recognise. A string that is not known is "". */
struct anyverbs_kernel_device {
	const char *name;
	const char *modalias;  /* such as "pci:v000015B3d00001013..." */
	const char *module;    /* the driver of its parent device, such as "mlx5_core" */
	const char *node_desc; /* such as "rxe" */
};

/* A device that a provider brings itself. The core copies the strings. */
struct anyverbs_software_device {
	size_t size; /* sizeof(struct anyverbs_software_device) */
	const char *name;
	const char *dev_name; /* for ibv_device.dev_name; NULL means the same as name */
	__be64 node_guid;
	void *data; /* for anyverbs_device_data() */
};

struct anyverbs_device_list;

enum anyverbs_provider_flags {
	/* Registered memory is not pinned, so ibv_fork_init() must leave its pages alone. */
	ANYVERBS_PROVIDER_FORK_SAFE = 1 << 0,
	/* Unless ANYVERBS_DRIVER says so, it drives only what the system's libibverbs cannot. */
	ANYVERBS_PROVIDER_PREFER_SYSTEM = 1 << 1,
};

struct anyverbs_provider {
	uint32_t version; /* ANYVERBS_PROVIDER_VERSION */
	uint32_t size;	  /* sizeof(struct anyverbs_provider) */
	const char *name;
	const char *note; /* optional; ibv_devinfo -v prints it */
	uint64_t flags;	  /* enum anyverbs_provider_flags */
	const struct anyverbs_ops *ops;

	/* For kernel devices: the driver's enum rdma_driver_id, and its ABI versions we speak. */
	uint32_t driver_id;
	uint32_t min_abi;
	uint32_t max_abi;
	/* Optional. Asked only when the kernel does not tell the driver's id, as in sysfs. */
	bool (*match)(const struct anyverbs_kernel_device *device);

	/*
	 * For software devices: calls anyverbs_add_device() for each, in every
	 * ibv_get_device_list() that wants them. Returns 0 or a negative errno.
	 */
	int (*list_devices)(struct anyverbs_device_list *list);
};

/* A provider defines this, its only export. NULL declines a core of that version. */
__attribute__((visibility("default"))) const struct anyverbs_provider *
anyverbs_provider_entry(uint32_t core_version);

/* A name that was listed before gives the same ibv_device again. Returns 0 or a negative errno. */
int anyverbs_add_device(struct anyverbs_device_list *list,
			const struct anyverbs_software_device *device);
void *anyverbs_device_data(struct ibv_device *device);

/* What query_device() answered just after open(). */
const struct ibv_device_attr_ex *anyverbs_device_limits(struct ibv_context *context);

/* Reasons, for control operations. The core puts the verb's name in front. */

/* Records why the operation fails and returns -@error; @error is positive. */
int anyverbs_fail(int error, const char *format, ...) ANYVERBS_PRINTF(2, 3) __attribute__((cold));

/* 0, or -EINVAL with a reason that gives @field, @value and @limit. */
int anyverbs_check_limit(const char *field, uint64_t value, uint64_t limit);

/* 0, or -EOPNOTSUPP with a reason that names each bit of @flags that is not in @supported. */
int anyverbs_check_flags(const char *field, enum anyverbs_names set, uint64_t flags,
			 uint64_t supported);

/*
 * 0 if all of the range is mapped and readable, and writable if @write; else -EFAULT with the
 * first bad address. It reads the mappings in /proc, and passes everything where that is absent.
 */
int anyverbs_check_range(const void *addr, size_t length, bool write);

/* Reasons, for the fast path. Anything else goes through anyverbs_set_error(). */

enum anyverbs_refusal {
	/* ENOMEM; @limit is the depth. @value is not 0 if receives are known to have completed. */
	ANYVERBS_QUEUE_FULL,
	ANYVERBS_ONLY_UNSIGNALED, /* ENOMEM; full, and no request in it will complete; @limit too */
	ANYVERBS_TOO_MANY_SGES,	  /* EINVAL; @value and @limit */
	ANYVERBS_INLINE_TOO_LONG, /* EINVAL; @value and @limit, in bytes */
	ANYVERBS_WRONG_STATE,	  /* EINVAL; @value is the enum ibv_qp_state */
	ANYVERBS_BAD_OPCODE,	  /* EINVAL; @value is an opcode that this QP cannot do */
	ANYVERBS_BAD_INLINE,	  /* EINVAL; @value is an opcode that cannot be inline */
	ANYVERBS_MESSAGE_TOO_LONG, /* EINVAL; @value and @limit, in bytes */
	ANYVERBS_BAD_ATOMIC,	   /* EINVAL; @value is remote_addr and @limit the length */
	ANYVERBS_NO_AH,		   /* EINVAL; a datagram without an address handle */
	ANYVERBS_NO_QUEUE,	   /* EINVAL; the QP has no such queue, as with an SRQ */
};

/* Each sets errno and the reason, and returns that errno. The caller sets *bad_wr. */
int anyverbs_refuse_send(struct ibv_qp *qp, enum anyverbs_refusal why, uint64_t value,
			 uint64_t limit) __attribute__((cold));
int anyverbs_refuse_recv(struct ibv_qp *qp, enum anyverbs_refusal why, uint64_t value,
			 uint64_t limit) __attribute__((cold));
int anyverbs_refuse_srq_recv(struct ibv_srq *srq, enum anyverbs_refusal why, uint64_t value,
			     uint64_t limit) __attribute__((cold));

/*
 * Reasons for error completions, which anyverbs_qp_last_error() returns and ANYVERBS_LOG=warn
 * prints. Both may be called from any thread, with the provider's locks held.
 */

/* For a provider that knows the cause. The core puts the QP's number and @status in front. */
void anyverbs_qp_error(struct ibv_qp *qp, enum ibv_wc_status status, const char *format, ...)
	ANYVERBS_PRINTF(3, 4) __attribute__((cold));

/*
 * For one that has only polled a failed completion: the core says what @status means, given how
 * the QP was connected. A QP that is gone is ignored.
 */
void anyverbs_explain_completion(struct ibv_context *context, uint32_t qp_num,
				 enum ibv_wc_status status, uint32_t vendor_err)
	__attribute__((cold));

/*
 * Events of software devices. Any thread may raise one, with the provider's locks held, until the
 * destroy operation of its object returns; neither call waits. The core then drops that object's
 * unread events, and waits until those that were read are acknowledged.
 */

/* Returns 0 or -ENOMEM. */
int anyverbs_raise_async_event(struct ibv_context *context, const struct ibv_async_event *event);

/* Does nothing for a CQ without a channel. Whether the CQ is armed is the provider's to know. */
void anyverbs_raise_cq_event(struct ibv_cq *cq);

/*
 * The device is gone. Raises IBV_EVENT_DEVICE_FATAL, once; from then on drained event descriptors
 * and all control verbs but those that destroy give EIO. The fast path stays the provider's.
 */
void anyverbs_context_unplug(struct ibv_context *context);

/*
 * Keeps a provider's own pinned buffer from children, if the program asked for fork protection
 * and the kernel needs it. Ranges may overlap. The first returns 0 or a negative errno.
 */
int anyverbs_dontfork_range(void *addr, size_t length);
void anyverbs_dofork_range(void *addr, size_t length);

#ifdef __cplusplus
}
#endif

#endif
