/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A link carries packets between QPs. This is all that the rest of the provider knows of one.
 *
 * It takes requests from sq.next on, calls requester_complete() for each in order or hands a NAK to
 * requester_take_nak(), and gives what arrives to responder_receive(). It receives through a
 * struct poller in each lane, and touches a QP only where lane_need() allows.
 */
#ifndef SOFT_LINK_H
#define SOFT_LINK_H

#include "providers/soft/queues/send_queue.h"

struct link {
	const struct link_ops *ops;
	struct hca *hca;
};

/* An int is 0 or a negative errno. Those marked [O] are optional. */
struct link_ops {
	/* Of the context, with all lanes locked. The first link gives the context its number. */
	int (*open)(struct hca *hca, struct link **link);
	/* No QP is connected any more. It also serves after a failed open(), and after fork(). */
	void (*close)(struct link *link);
	/* Before queues come to a lane, the first one apart. It may have been called before. */
	int (*open_lane)(struct link *link, struct lane *lane);
	/* Whether @path is one for this link, if no earlier link has taken it. */
	bool (*reaches)(const struct link *link, const struct path *path);
	/* [O] Makes ready to use such a path. */
	int (*open_path)(struct link *link, const struct path *path);
	/*
	 * [O] For a link to other hosts: it receives from them, even if we have addressed none.
	 * hca->gsi_qp gets a copy of all that the host receives for QP 1.
	 */
	int (*listen)(struct link *link);
	/* [O] Each link is called in turn. After a failure, so is each detach_mcast(). */
	int (*attach_mcast)(struct link *link, struct qp *qp, const union ibv_gid *mgid);
	void (*detach_mcast)(struct link *link, struct qp *qp, const union ibv_gid *mgid);
	/* [O] For each address handle of a group; @joined if that is librdmacm's for a join. */
	int (*address_group)(struct link *link, const struct path *path, bool joined);
	/* [O] Under the QP's lane: the first link has sent this to a group's local members. */
	void (*send_to_group)(struct link *link, struct qp *qp, const struct send_wqe *wqe);
	/* [O] A port's GID table has changed. */
	void (*gids_changed)(struct link *link);
	/*
	 * [O] Whether a process is copying to or from our memory by itself, with @rkey or, if that
	 * is 0, through the QP @qp_num. Its right to do so has been withdrawn.
	 */
	bool (*is_accessing)(struct link *link, uint32_t qp_num, uint32_t rkey, pid_t *pid);
	/* [O] A key with KEY_SHARED has been withdrawn. */
	void (*shared_key_gone)(struct link *link);
	/*
	 * Under @lane: the process is exiting. If @interrupted, this is a signal handler, and its
	 * thread may have been anywhere in the lane's code.
	 */
	void (*exit)(struct link *link, struct lane *lane, bool interrupted);

	/*
	 * Of a QP, with all lanes locked. Between connect() and disconnect() qp->link_data is the
	 * link's. It starts as zeros. A UD QP is connected to the first link for good, and the
	 * others keep nothing for it.
	 */
	int (*connect)(struct qp *qp);
	void (*disconnect)(struct qp *qp);
	/* [O] Does whatever could fail in a move to @lane. */
	int (*prepare_move)(struct qp *qp, struct lane *lane);
	/* qp->lane has just changed, and was @from. Requests may be outstanding. */
	void (*move)(struct qp *qp, struct lane *from);

	/*
	 * Under the QP's lane. Sends what it can of @wqe, and returns whether the requester is to
	 * go on. After false, the link calls requester_run() once it can take more.
	 */
	bool (*transmit)(struct link *link, struct qp *qp, struct send_wqe *wqe);
	/*
	 * For a link that sets qp->post_fast, while that is set. It does the same for one request
	 * of ibv_wr_*(), which has passed its checks. After false, nothing has been posted.
	 */
	bool (*post_built)(struct qp *qp, const struct send_wqe *wqe);
	/* Responses to what has been sent so far are no longer wanted. */
	void (*forget)(struct qp *qp);
	/* [O] Its state or attributes have changed, or the context's faults have. */
	void (*update)(struct qp *qp);
};

#define for_each_link(link, hca) \
	for (int index_ = 0; index_ < HCA_MAX_LINKS && ((link) = (hca)->links[index_]); index_++)

#endif
