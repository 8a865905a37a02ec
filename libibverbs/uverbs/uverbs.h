/* SPDX-License-Identifier: BSD-2-Clause */
/* The command layer, as the rest of it and the core see it. */
#ifndef LIBIBVERBS_UVERBS_UVERBS_H
#define LIBIBVERBS_UVERBS_UVERBS_H

#include "kernel-headers/uverbs.h"
#include <infiniband/provider_uverbs.h>

#include "libibverbs/core.h"

/* One write command, whichever way it travels. */
struct command {
	const char *name;
	uint32_t number;     /* with IB_USER_VERBS_CMD_FLAG_EXTENDED if it is that */
	const void *request; /* the framing fills in a legacy request's reply pointer */
	size_t request_size;
	void *reply;
	size_t reply_size;
	const struct anyverbs_udata *udata;
};

#define COMMAND_OF(name, number, request, reply, reply_size, udata)                             \
	(&(const struct command){ name, number, request, sizeof(*(request)), reply, reply_size, \
				  udata })
#define COMMAND(name, request, reply, udata) \
	COMMAND_OF(#name, IB_USER_VERBS_CMD_##name, request, reply, sizeof(*(reply)), udata)
#define COMMAND_NO_REPLY(name, request, udata) \
	COMMAND_OF(#name, IB_USER_VERBS_CMD_##name, request, NULL, 0, udata)
#define EXTENDED(name) (IB_USER_VERBS_EX_CMD_##name | IB_USER_VERBS_CMD_FLAG_EXTENDED)
#define COMMAND_EX(name, request, reply, udata) \
	COMMAND_OF(#name, EXTENDED(name), request, reply, sizeof(*(reply)), udata)

/* command.c */

/* Returns 0 or a negative errno with a reason. The reply is copied back either way. */
int command_run(struct ibv_context *context, const struct command *command);

/* The same for one that ends @object: skipped if that is detached, and content if it is gone. */
int command_destroy(void *object, const struct command *command);

/* Says what can be said when the kernel answers @name with the positive @error. */
int fail_refused(struct ibv_context *context, const char *name, int error);

/* Runs an ioctl method. Returns the kernel's negative errno, with no reason. */
int method_try(struct ibv_context *context, uint16_t object, uint16_t method,
	       struct ib_uverbs_attr *attrs, size_t count);

/* The same with a reason that has @name in it. An absent method is -EOPNOTSUPP. */
int method_run(struct ibv_context *context, const char *name, uint16_t object, uint16_t method,
	       struct ib_uverbs_attr *attrs, size_t count);

/* Whether @error from method_try() means that this kernel has no such method. */
static inline bool method_is_absent(int error)
{
	return error == -ENOTTY || error == -EPROTONOSUPPORT;
}

struct ib_uverbs_attr attr_in(uint16_t id, const void *data, size_t size);
struct ib_uverbs_attr attr_out(uint16_t id, void *data, size_t size);
/* An object's handle, or the place for a new one. */
struct ib_uverbs_attr attr_handle(uint16_t id, uint64_t handle);

/* For constants, flags and 64-bit numbers. */
static inline struct ib_uverbs_attr attr_number(uint16_t id, uint64_t value)
{
	return attr_in(id, &value, sizeof(value));
}

/* create.c */

/*
 * A write() command sends an object's events to the process that opened the device. So on an
 * imported context, these create with the ioctl, which names our own async_fd. They take and fill
 * in the write() command's structures.
 */
int method_create_cq(struct ibv_context *context, const struct ib_uverbs_ex_create_cq *request,
		     struct ib_uverbs_create_cq_resp *reply, const struct anyverbs_udata *udata);
int method_create_qp(struct ibv_context *context, const struct ib_uverbs_ex_create_qp *request,
		     struct ib_uverbs_create_qp_resp *reply, const struct anyverbs_udata *udata);
int method_create_srq(struct ibv_context *context, const struct ib_uverbs_create_xsrq *request,
		      struct ib_uverbs_create_srq_resp *reply, const struct anyverbs_udata *udata);

/* device.c */

/* In 100 Mbit/s. Gives -EOPNOTSUPP, with no reason, if the kernel or its driver cannot tell. */
int uverbs_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed);

/* defaults.c */

void uverbs_fill_defaults(struct anyverbs_ops *ops);

/* Commands that carry no driver data, and which providers reach only as defaults. */

int uverbs_query_pkey(struct ibv_context *context, uint8_t port, uint32_t index, __be16 *pkey);
int uverbs_reg_fd_mr(struct ibv_mr *mr, int fd, uint64_t offset);
int uverbs_import_mr(struct ibv_mr *mr);
int uverbs_rereg_mr(struct ibv_mr *mr, int flags, const struct anyverbs_mr *wanted);
int uverbs_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *sg_list, uint32_t num_sge);
int uverbs_create_channel(struct ibv_comp_channel *channel);
int uverbs_modify_cq(struct ibv_cq *cq, const struct ibv_modify_cq_attr *attr);
int uverbs_open_qp(struct ibv_qp *qp, const struct ibv_qp_open_attr *attr);
int uverbs_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);
int uverbs_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);

static inline uint32_t xrcd_handle(const struct ibv_xrcd *xrcd)
{
	return ((const struct anyverbs_xrcd *)xrcd)->handle;
}

/* The kernel has two layouts for an address, with the same names. */
#define COPY_ROUTE(to, from)                                             \
	do {                                                             \
		(to).flow_label = (from).flow_label;                     \
		(to).sgid_index = (from).sgid_index;                     \
		(to).hop_limit = (from).hop_limit;                       \
		(to).traffic_class = (from).traffic_class;               \
		memcpy(&(to).dgid, &(from).dgid, sizeof(union ibv_gid)); \
	} while (0)

#define COPY_LINK(to, from)                                \
	do {                                               \
		(to).dlid = (from).dlid;                   \
		(to).sl = (from).sl;                       \
		(to).src_path_bits = (from).src_path_bits; \
		(to).static_rate = (from).static_rate;     \
		(to).is_global = (from).is_global;         \
		(to).port_num = (from).port_num;           \
	} while (0)

/* The sizes, and the plain attributes, that the kernel's QP structures have in common with ours. */
#define COPY_CAP(to, from)                                     \
	do {                                                   \
		(to).max_send_wr = (from).max_send_wr;         \
		(to).max_recv_wr = (from).max_recv_wr;         \
		(to).max_send_sge = (from).max_send_sge;       \
		(to).max_recv_sge = (from).max_recv_sge;       \
		(to).max_inline_data = (from).max_inline_data; \
	} while (0)

#define COPY_QP_ATTR(to, from)                                       \
	do {                                                         \
		(to).qp_state = (from).qp_state;                     \
		(to).cur_qp_state = (from).cur_qp_state;             \
		(to).path_mtu = (from).path_mtu;                     \
		(to).path_mig_state = (from).path_mig_state;         \
		(to).qkey = (from).qkey;                             \
		(to).rq_psn = (from).rq_psn;                         \
		(to).sq_psn = (from).sq_psn;                         \
		(to).dest_qp_num = (from).dest_qp_num;               \
		(to).qp_access_flags = (from).qp_access_flags;       \
		(to).pkey_index = (from).pkey_index;                 \
		(to).alt_pkey_index = (from).alt_pkey_index;         \
		(to).max_rd_atomic = (from).max_rd_atomic;           \
		(to).max_dest_rd_atomic = (from).max_dest_rd_atomic; \
		(to).min_rnr_timer = (from).min_rnr_timer;           \
		(to).port_num = (from).port_num;                     \
		(to).timeout = (from).timeout;                       \
		(to).retry_cnt = (from).retry_cnt;                   \
		(to).rnr_retry = (from).rnr_retry;                   \
		(to).alt_port_num = (from).alt_port_num;             \
		(to).alt_timeout = (from).alt_timeout;               \
	} while (0)

#endif
