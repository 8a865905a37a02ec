/* SPDX-License-Identifier: BSD-2-Clause */
/* Shorthand for the verbs on an id's own QP, SRQ and PD. See rdma_post_send(3). */
#ifndef RDMA_VERBS_H
#define RDMA_VERBS_H

#include <assert.h>
#include <errno.h>
#include <string.h>

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#ifdef __cplusplus
extern "C" {
#endif

int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr);
int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr);
void rdma_destroy_srq(struct rdma_cm_id *id);

/* Turns a verb's result, 0 or an errno, into 0 or -1. */
static inline int rdma_seterrno(int ret)
{
	if (ret == 0)
		return 0;
	errno = ret;
	return -1;
}

/* Memory for sends and receives; memory that the peer may also read; or also write. */
static inline struct ibv_mr *rdma_reg_msgs(struct rdma_cm_id *id, void *addr, size_t length)
{
	return ibv_reg_mr(id->pd, addr, length, IBV_ACCESS_LOCAL_WRITE);
}

static inline struct ibv_mr *rdma_reg_read(struct rdma_cm_id *id, void *addr, size_t length)
{
	return ibv_reg_mr(id->pd, addr, length, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_LOCAL_WRITE);
}

static inline struct ibv_mr *rdma_reg_write(struct rdma_cm_id *id, void *addr, size_t length)
{
	return ibv_reg_mr(id->pd, addr, length, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE);
}

static inline int rdma_dereg_mr(struct ibv_mr *mr)
{
	return rdma_seterrno(ibv_dereg_mr(mr));
}

/* Names that end in an underscore serve this header, and are not for programs. */
static inline struct ibv_send_wr rdma_request_(enum ibv_wr_opcode opcode, void *context,
					       struct ibv_sge *sgl, int nsge, int flags)
{
	struct ibv_send_wr request;

	memset(&request, 0, sizeof(request));
	request.opcode = opcode;
	request.send_flags = (unsigned int)flags;
	request.num_sge = nsge;
	request.sg_list = sgl;
	request.wr_id = (uintptr_t)context;
	return request;
}

static inline int rdma_submit_(struct rdma_cm_id *id, struct ibv_send_wr *request)
{
	struct ibv_send_wr *refused;

	return rdma_seterrno(ibv_post_send(id->qp, request, &refused));
}

static inline int rdma_submit_remote_(struct rdma_cm_id *id, struct ibv_send_wr request,
				      uint64_t remote_addr, uint32_t rkey)
{
	request.wr.rdma.rkey = rkey;
	request.wr.rdma.remote_addr = remote_addr;
	return rdma_submit_(id, &request);
}

/* Inline data needs no @mr. Fails rather than cut a length short. */
static inline int rdma_describe_(struct ibv_sge *piece, void *addr, size_t length,
				 const struct ibv_mr *mr)
{
	piece->lkey = mr ? mr->lkey : 0;
	piece->length = (uint32_t)length;
	piece->addr = (uintptr_t)addr;
	return rdma_seterrno(piece->length == length ? 0 : EINVAL);
}

/* Goes to the id's SRQ if it has one. @context comes back as the completion's wr_id. */
static inline int rdma_post_recvv(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				  int nsge)
{
	struct ibv_recv_wr request = { (uintptr_t)context, NULL, sgl, nsge };
	struct ibv_recv_wr *refused;

	return rdma_seterrno(id->srq ? ibv_post_srq_recv(id->srq, &request, &refused)
				     : ibv_post_recv(id->qp, &request, &refused));
}

static inline int rdma_post_sendv(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				  int nsge, int flags)
{
	struct ibv_send_wr request = rdma_request_(IBV_WR_SEND, context, sgl, nsge, flags);

	return rdma_submit_(id, &request);
}

static inline int rdma_post_readv(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				  int nsge, int flags, uint64_t remote_addr, uint32_t rkey)
{
	return rdma_submit_remote_(id, rdma_request_(IBV_WR_RDMA_READ, context, sgl, nsge, flags),
				   remote_addr, rkey);
}

static inline int rdma_post_writev(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl,
				   int nsge, int flags, uint64_t remote_addr, uint32_t rkey)
{
	return rdma_submit_remote_(id, rdma_request_(IBV_WR_RDMA_WRITE, context, sgl, nsge, flags),
				   remote_addr, rkey);
}

static inline int rdma_post_recv(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				 struct ibv_mr *mr)
{
	struct ibv_sge piece;

	if (rdma_describe_(&piece, addr, length, mr))
		return -1;
	return rdma_post_recvv(id, context, &piece, 1);
}

static inline int rdma_post_send(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				 struct ibv_mr *mr, int flags)
{
	struct ibv_sge piece;

	if (rdma_describe_(&piece, addr, length, mr))
		return -1;
	return rdma_post_sendv(id, context, &piece, 1, flags);
}

static inline int rdma_post_read(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				 struct ibv_mr *mr, int flags, uint64_t remote_addr, uint32_t rkey)
{
	struct ibv_sge piece;

	if (rdma_describe_(&piece, addr, length, mr))
		return -1;
	return rdma_post_readv(id, context, &piece, 1, flags, remote_addr, rkey);
}

static inline int rdma_post_write(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				  struct ibv_mr *mr, int flags, uint64_t remote_addr, uint32_t rkey)
{
	struct ibv_sge piece;

	if (rdma_describe_(&piece, addr, length, mr))
		return -1;
	return rdma_post_writev(id, context, &piece, 1, flags, remote_addr, rkey);
}

static inline int rdma_post_ud_send(struct rdma_cm_id *id, void *context, void *addr, size_t length,
				    struct ibv_mr *mr, int flags, struct ibv_ah *ah,
				    uint32_t remote_qpn)
{
	struct ibv_sge piece;
	struct ibv_send_wr request = rdma_request_(IBV_WR_SEND, context, &piece, 1, flags);

	if (rdma_describe_(&piece, addr, length, mr))
		return -1;
	request.wr.ud.remote_qkey = RDMA_UDP_QKEY;
	request.wr.ud.remote_qpn = remote_qpn;
	request.wr.ud.ah = ah;
	return rdma_submit_(id, &request);
}

/* Sleeps only after a poll of the armed CQ, so that no completion slips in between. */
static inline int rdma_await_(struct ibv_cq *cq, struct ibv_comp_channel *channel,
			      struct ibv_wc *wc)
{
	int armed = 0;

	if (!cq || !channel)
		return rdma_seterrno(EINVAL);
	for (;; armed = !armed) {
		int count = ibv_poll_cq(cq, 1, wc);
		struct ibv_cq *woken;
		void *unused;

		if (count != 0)
			return count > 0 ? count : rdma_seterrno(EIO);
		if (!armed) {
			if (rdma_seterrno(ibv_req_notify_cq(cq, 0)))
				return -1;
		} else {
			if (ibv_get_cq_event(channel, &woken, &unused))
				return -1;
			ibv_ack_cq_events(woken, 1);
		}
	}
}

/* Each waits for one completion of a CQ that the library made, and returns 1, or -1. */
static inline int rdma_get_send_comp(struct rdma_cm_id *id, struct ibv_wc *wc)
{
	return rdma_await_(id->send_cq, id->send_cq_channel, wc);
}

static inline int rdma_get_recv_comp(struct rdma_cm_id *id, struct ibv_wc *wc)
{
	return rdma_await_(id->recv_cq, id->recv_cq_channel, wc);
}

#ifdef __cplusplus
}
#endif

#endif
