/* SPDX-License-Identifier: BSD-2-Clause */
/* The program's objects, and the members of struct anyverbs_ops. Each takes its own locks. */
#ifndef SOFT_VERBS_VERBS_H
#define SOFT_VERBS_VERBS_H

#include "providers/soft/context.h"
#include "providers/soft/transport/qp.h"
#include "providers/soft/transport/xrc.h"
#include "util/wr_batch.h"

struct pd {
	struct anyverbs_pd base;
	uint32_t number;
};

/* Requests between ibv_wr_start() and ibv_wr_complete(), under their own lock. */
struct batch {
	struct lock lock;
	struct wr_batch common;
	char *wqes;
	uint32_t count;
	uint32_t capacity;
};

/* An XRC receive QP has no queues, and uses little but its handle. */
struct verbs_qp {
	struct qp qp;
	struct batch batch;
	struct xrc_handle xrc;
};

struct verbs_xrcd {
	struct xrcd xrcd;
	struct list member; /* of the context's */
	struct xrc_mapping *mapping;
	int table_fd;
	int file_fd; /* keeps the inode's number from being used again */
	dev_t file_device;
	ino_t file_inode;
	struct watch listener; /* all members hold this one socket, and any of them accepts */
	struct watch event;    /* and this eventfd, which says that has_remote is set */
};

/* Memory that we allocate, in a file of its own so that peers can map it. */
struct shared_block {
	void *address;
	size_t size;
	int fd;
};

struct dm {
	struct anyverbs_dm base;
	struct shared_block block;
};

struct buf {
	struct ibv_buf base;
	struct shared_block block;
};

static inline uint32_t pd_number(struct ibv_pd *pd)
{
	return ((struct pd *)anyverbs_real_pd(pd))->number;
}

static inline struct verbs_qp *to_verbs_qp(void *qp)
{
	return qp;
}

/* pd.c */
int soft_alloc_pd(struct ibv_pd *pd);
int soft_dealloc_pd(struct ibv_pd *pd);

/* ah.c */
int soft_create_ah(struct ibv_ah *ah, const struct ibv_ah_attr *attr);
int soft_destroy_ah(struct ibv_ah *ah);
/* With all lanes locked: fills @path for a connected QP of @type, and chooses its link. */
int listen_to_other_hosts(struct hca *hca);
int resolve_qp_path(struct hca *hca, const struct ibv_ah_attr *attr, struct path *path);

/* mr.c */
int soft_reg_mr(struct ibv_mr *mr);
int soft_reg_fd_mr(struct ibv_mr *mr, int fd, uint64_t offset);
int soft_reg_dm_mr(struct ibv_mr *mr, struct ibv_dm *dm, uint64_t offset);
int soft_rereg_mr(struct ibv_mr *mr, int flags, const struct anyverbs_mr *wanted);
int soft_dereg_mr(struct ibv_mr *mr);
int soft_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		   struct ibv_sge *list, uint32_t count);
int soft_alloc_mw(struct ibv_mw *mw);
int soft_dealloc_mw(struct ibv_mw *mw);

/* dm.c */
int soft_alloc_dm(struct ibv_dm *dm, const struct ibv_alloc_dm_attr *attr);
int soft_free_dm(struct ibv_dm *dm);
int soft_copy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *source, size_t length);
int soft_copy_from_dm(struct ibv_dm *dm, uint64_t offset, void *target, size_t length);
int soft_export_dm(struct ibv_dm *dm);
int soft_alloc_buf(struct ibv_buf *buf);
int soft_free_buf(struct ibv_buf *buf);
int soft_export_buf(struct ibv_buf *buf);

/* cq.c and poll.c */
int soft_create_cq(struct ibv_cq *cq, const struct ibv_cq_init_attr_ex *attr);
int soft_resize_cq(struct ibv_cq *cq, int depth);
int soft_destroy_cq(struct ibv_cq *cq);
int soft_poll_cq(struct ibv_cq *cq, int wanted, struct ibv_wc *wc);
int soft_req_notify_cq(struct ibv_cq *cq, int solicited_only);
void install_extended_polling(struct cq *cq);

/* srq.c */
int soft_create_srq(struct ibv_srq *srq, struct ibv_srq_init_attr_ex *attr);
int soft_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask);
int soft_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr);
int soft_destroy_srq(struct ibv_srq *srq);

/* qp.c and qp_modify.c */
int soft_create_qp(struct ibv_qp *qp, struct ibv_qp_init_attr_ex *attr);
int soft_destroy_qp(struct ibv_qp *qp);
int soft_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);
int soft_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);
int soft_modify_qp(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask);
int soft_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);

/* post_send.c, builder.c and post_recv.c */
int soft_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int soft_post_bind_mw(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
void install_builder(struct qp *qp, const struct ibv_qp_init_attr_ex *attr);
int soft_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int soft_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);

/* xrcd.c and xrc_qp.c */
int soft_open_xrcd(struct ibv_xrcd *xrcd, int fd, int oflags);
int soft_close_xrcd(struct ibv_xrcd *xrcd);
/* Requests from another host go straight to the member that has their SRQ. */
void xrcd_make_members_listen(struct verbs_xrcd *domain);
void xrcds_close_descriptors(struct context *context);
int soft_open_qp(struct ibv_qp *qp, const struct ibv_qp_open_attr *attr);
int xrc_qp_create(struct verbs_qp *qp, struct ibv_xrcd *xrcd);
int xrc_qp_modify(struct verbs_qp *qp, const struct ibv_qp_attr *attr, int mask);
int xrc_qp_query(struct verbs_qp *qp, struct ibv_qp_attr *attr);
int xrc_qp_destroy(struct verbs_qp *qp);

#endif
