/* SPDX-License-Identifier: BSD-2-Clause */
/* Multicast groups. The id's QP is attached when the program fetches the event of the join. */
#include "librdmacm/cm.h"

static int check_join(const struct cm_id *id, const union address *address)
{
	/* The zero address is the back end's to judge: on InfiniBand it asks for a new group. */
	if (!address_size(address))
		return cm_fail(EINVAL, "the group's address is NULL or of an unknown family");
	if (!id_is_datagram(id))
		return cm_fail(EINVAL, "only a datagram id can join: create it with RDMA_PS_UDP");
	if (id->state != ID_BOUND && id->state != ID_ADDR_QUERY)
		return cm_id_wrong_state(id, "a bound id or a resolved address, and no route");
	return cm_id_need_device(id);
}

static int group_join(struct cm_id *id, const struct sockaddr *to, bool send_only, void *context)
{
	union address address = address_from(to);
	bool synchronous = id->synchronous;
	struct cm_group *group;
	int error = check_join(id, &address);

	if (error)
		return error;
	group = calloc(1, sizeof(*group) + id->backend->group_size);
	if (!group)
		return cm_fail_action(-ENOMEM, "allocate the group");
	*group = (struct cm_group){
		.id = id, .address = address, .context = context, .send_only = send_only
	};
	cm_lock();
	list_append(&id->groups, &group->node);
	cm_unlock();
	error = id->backend->join(group);
	if (!error)
		return synchronous ? cm_complete(id) : 0;
	cm_lock();
	list_remove(&group->node);
	cm_unlock();
	free(group);
	return cm_fail(-error, "cannot join %s: %s", address_text(&address).text,
		       error == -EINVAL ? "it is not a multicast address" : strerror(-error));
}

int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context)
{
	return cm_result(cm_enter_id(__func__, id) ?: group_join(to_id(id), addr, false, context));
}

static int group_join_ex(struct cm_id *id, struct rdma_cm_join_mc_attr_ex *mc_join_attr,
			 void *context)
{
	const uint32_t both = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;

	if (!mc_join_attr)
		return cm_fail(EINVAL, "the attributes are NULL");
	if (mc_join_attr->comp_mask != both)
		return cm_fail(mc_join_attr->comp_mask & ~both ? EOPNOTSUPP : EINVAL,
			       "comp_mask is %#x, and must name the address and the flags",
			       mc_join_attr->comp_mask);
	if (mc_join_attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return cm_fail(EINVAL, "join_flags is %u, which is no way to join",
			       mc_join_attr->join_flags);
	return group_join(id, mc_join_attr->addr,
			  mc_join_attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
			  context);
}

int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *mc_join_attr,
			   void *context)
{
	int error = cm_enter_id(__func__, id);

	return cm_result(error ?: group_join_ex(to_id(id), mc_join_attr, context));
}

int cm_group_joined(struct cm_event *event)
{
	struct cm_group *group = event->group;
	struct ibv_qp *qp = group->id->public.qp;
	int error;

	group->gid = event->public.param.ud.ah_attr.grh.dgid;
	group->lid = event->public.param.ud.ah_attr.dlid;
	if (!qp || group->send_only)
		return 0;
	error = ibv_attach_mcast(qp, &group->gid, group->lid);
	group->attached = !error;
	return error ? cm_fail_verb(error) : 0;
}

static void group_detach(struct cm_group *group)
{
	if (group->attached && group->id->public.qp)
		ibv_detach_mcast(group->id->public.qp, &group->gid, group->lid);
	group->attached = false;
}

static int group_leave(struct cm_id *id, struct sockaddr *addr)
{
	union address address = address_from(addr);
	struct cm_group *group;

	if (!address_size(&address))
		return cm_fail(EINVAL, "the group's address is NULL or of an unknown family");
	cm_drop_last_event(id);
	cm_lock();
	list_for_each(group, &id->groups, node)
		if (address_same_host(&group->address, &address))
			break;
	cm_unlock();
	if (!group)
		return cm_fail(EADDRNOTAVAIL, "the id has not joined %s",
			       address_text(&address).text);
	cm_await_acks(id, group, &group->closing);
	cm_lock();
	list_remove(&group->node);
	cm_unlock();
	group_detach(group);
	if (id->backend->leave)
		id->backend->leave(group);
	cm_channel_purge(id, group);
	free(group);
	return 0;
}

int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr)
{
	return cm_result(cm_enter_id(__func__, id) ?: group_leave(to_id(id), addr));
}

/* A QP that is attached cannot be destroyed. */
void cm_groups_detach(struct cm_id *id)
{
	struct cm_group *group;

	list_for_each(group, &id->groups, node)
		group_detach(group);
}

void cm_groups_free(struct cm_id *id)
{
	struct cm_group *group, *following;

	list_for_each_safe(group, following, &id->groups, node)
		free(group);
}
