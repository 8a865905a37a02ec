/* SPDX-License-Identifier: BSD-2-Clause */
/* The multicast groups that a queue pair is in. */
#include <stdlib.h>

#include "libibverbs/qp.h"

struct group {
	struct list node;
	union ibv_gid gid;
	uint16_t lid;
};

static struct group *find_group(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct group *group;

	list_for_each(group, &to_hidden_qp(qp)->groups, node)
		if (group->lid == lid && !memcmp(&group->gid, gid, sizeof(*gid)))
			return group;
	return NULL;
}

static bool is_multicast(const union ibv_gid *gid)
{
	return gid->raw[0] == 0xff || (gid_is_ipv4(gid) && gid->raw[12] >> 4 == 0xe);
}

static int attach(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct group *group;
	int error;

	if (qp->qp_type != IBV_QPT_UD)
		return fail(EINVAL, "the QP is of %s, but only IBV_QPT_UD can join a group",
			    qp_type_name(qp->qp_type));
	if (!is_multicast(gid))
		return fail(EINVAL,
			    "gid is %s, but a multicast GID begins with 0xff or maps an address in "
			    "224.0.0.0/4",
			    anyverbs_gid_text(gid).text);
	if (find_group(qp, gid, lid))
		return 0;
	group = malloc(sizeof(*group));
	if (!group)
		return -ENOMEM;
	group->gid = *gid;
	group->lid = lid;
	error = OPERATE(qp->context, attach_mcast, qp, gid, lid);
	if (error)
		free(group);
	else
		list_append(&to_hidden_qp(qp)->groups, &group->node);
	return error;
}

static int leave(struct ibv_qp *qp, struct group *group)
{
	int error = OPERATE(qp->context, detach_mcast, qp, &group->gid, group->lid);

	if (!error) {
		list_remove(&group->node);
		free(group);
	}
	return error;
}

static int detach(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct group *group = find_group(qp, gid, lid);

	if (!group)
		return fail(EINVAL, "QP %u is not attached to gid %s with lid %#x", qp->qp_num,
			    anyverbs_gid_text(gid).text, lid);
	return leave(qp, group);
}

static int change(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid,
		  int (*how)(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid))
{
	int error;

	if (!gid)
		return fail_null("gid");
	TRACE("gid=%s, lid=%#x", anyverbs_gid_text(gid).text, lid);
	pthread_mutex_lock(&to_hidden_qp(qp)->change_lock);
	error = how(qp, gid, lid);
	pthread_mutex_unlock(&to_hidden_qp(qp)->change_lock);
	return error;
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return VERB_ERRNO(__func__,
			  object_check(qp, KIND_QP, "qp") ?: change(qp, gid, lid, attach));
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return VERB_ERRNO(__func__,
			  object_check_open(qp, KIND_QP, "qp") ?: change(qp, gid, lid, detach));
}

int qp_leave_groups(struct ibv_qp *qp)
{
	struct context *context = to_context(qp->context);
	struct group *group, *following;
	int error = 0;

	list_for_each_safe(group, following, &to_hidden_qp(qp)->groups, node) {
		if (!context->closed && !context->unplugged)
			return fail(EBUSY,
				    "QP %u is still attached to the multicast group %s; call "
				    "ibv_detach_mcast() first",
				    qp->qp_num, anyverbs_gid_text(&group->gid).text);
		error = error ?: leave(qp, group);
	}
	return error;
}
