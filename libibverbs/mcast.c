/* SPDX-License-Identifier: BSD-2-Clause */
/* The multicast groups that a queue pair is in. */
#include <search.h>
#include <stdlib.h>

#include "libibverbs/qp.h"

struct group {
	union ibv_gid gid;
	uint16_t lid;
};

static int compare_groups(const void *a, const void *b)
{
	const struct group *left = a, *right = b;

	return memcmp(&left->gid, &right->gid, sizeof(left->gid)) ?: left->lid - right->lid;
}

/* A node of a tsearch() tree begins with its key. */
static struct group *group_at(const void *node)
{
	return node ? *(struct group *const *)node : NULL;
}

static struct group *find_group(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	const struct group wanted = { *gid, lid };

	return group_at(tfind(&wanted, &to_hidden_qp(qp)->groups, compare_groups));
}

static void forget(struct ibv_qp *qp, struct group *group)
{
	tdelete(group, &to_hidden_qp(qp)->groups, compare_groups);
	free(group);
}

static bool is_multicast(const union ibv_gid *gid)
{
	return gid->raw[0] == 0xff || (gid_is_ipv4(gid) && gid->raw[12] >> 4 == 0xe);
}

int mcast_check(const struct ibv_qp *qp, const union ibv_gid *gid)
{
	if (qp->qp_type != IBV_QPT_UD)
		return fail(EINVAL, "the QP is of %s, but only IBV_QPT_UD can join a group",
			    qp_type_name(qp->qp_type));
	if (!is_multicast(gid))
		return fail(EINVAL,
			    "gid is %s, but a multicast GID begins with 0xff or maps an address in "
			    "224.0.0.0/4",
			    anyverbs_gid_text(gid).text);
	return 0;
}

static int attach(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	int error = mcast_check(qp, gid);
	struct group *group;

	error = error
			?: feature_check(qp->context, "max_mcast_grp",
					 limits_of(qp->context)->max_mcast_grp, "multicast");
	if (error || find_group(qp, gid, lid))
		return error;
	group = malloc(sizeof(*group));
	if (!group)
		return -ENOMEM;
	group->gid = *gid;
	group->lid = lid;
	error = tsearch(group, &to_hidden_qp(qp)->groups, compare_groups)
			? OPERATE(qp->context, attach_mcast, qp, gid, lid)
			: -ENOMEM;
	if (error)
		forget(qp, group);
	return error;
}

static int leave(struct ibv_qp *qp, struct group *group)
{
	int error = OPERATE(qp->context, detach_mcast, qp, &group->gid, group->lid);

	if (!error)
		forget(qp, group);
	return error;
}

int mcast_fail_detached(const struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return fail(EINVAL, "QP %u is not attached to gid %s with lid %#x", qp->qp_num,
		    anyverbs_gid_text(gid).text, lid);
}

static int detach(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct group *group = find_group(qp, gid, lid);

	return group ? leave(qp, group) : mcast_fail_detached(qp, gid, lid);
}

static int change(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid,
		  int (*how)(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid))
{
	int error;

	if (!gid)
		return fail_null("gid");
	TRACE("gid=%s, lid=%#x", anyverbs_gid_text(gid).text, lid);
	change_lock(&to_hidden_qp(qp)->change_lock);
	error = how(qp, gid, lid);
	change_unlock(&to_hidden_qp(qp)->change_lock);
	return error;
}

int own_ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return VERB_ERRNO("ibv_attach_mcast",
			  object_check(qp, KIND_QP, "qp") ?: change(qp, gid, lid, attach));
}

int own_ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return VERB_ERRNO("ibv_detach_mcast",
			  object_check_open(qp, KIND_QP, "qp") ?: change(qp, gid, lid, detach));
}

int qp_leave_groups(struct ibv_qp *qp)
{
	struct context *context = to_context(qp->context);
	struct group *group;
	int error = 0;

	while (!error && (group = group_at(to_hidden_qp(qp)->groups))) {
		if (!context->closed && !context->unplugged)
			return fail(EBUSY,
				    "QP %u is still attached to the multicast group %s; call "
				    "ibv_detach_mcast() first",
				    qp->qp_num, anyverbs_gid_text(&group->gid).text);
		error = leave(qp, group);
	}
	return error;
}
