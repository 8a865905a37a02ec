/* SPDX-License-Identifier: BSD-2-Clause */
/* Multicast groups. The id's QP is attached when the program fetches the event of the join. */
#include "librdmacm/cm.h"

static int check_join(const struct cm_id *id, const union address *address)
{
	if (!address_size(address) || address_is_wildcard(address))
		return cm_fail(EINVAL, "the group's address is NULL, zero or of an unknown family");
	if (!id_is_datagram(id))
		return cm_fail(EINVAL, "only a datagram id can join: create it with RDMA_PS_UDP");
	if (id->stage != STAGE_BOUND && id->stage != STAGE_ADDRESS)
		return cm_id_out_of_turn(id, "a bound id or a resolved address, and no route");
	return cm_id_need_device(id);
}

static int join(struct cm_id *id, const struct sockaddr *to, bool send_only, void *context)
{
	union address address = address_from(to);
	bool synchronous = id->synchronous;
	struct cm_group *group;
	int error;

	if (check_join(id, &address))
		return -1;
	group = malloc(sizeof(*group));
	if (!group)
		return cm_refused(-ENOMEM, "allocate the group");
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
	return cm_enter_id(__func__, id) ? -1 : join(to_id(id), addr, false, context);
}

int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *mc_join_attr,
			   void *context)
{
	const uint32_t both = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;

	if (cm_enter_id(__func__, id))
		return -1;
	if (!mc_join_attr)
		return cm_fail(EINVAL, "the attributes are NULL");
	if (mc_join_attr->comp_mask != both)
		return cm_fail(mc_join_attr->comp_mask & ~both ? EOPNOTSUPP : EINVAL,
			       "comp_mask is %#x, and must name the address and the flags",
			       mc_join_attr->comp_mask);
	if (mc_join_attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED)
		return cm_fail(EINVAL, "join_flags is %u, which is no way to join",
			       mc_join_attr->join_flags);
	return join(to_id(id), mc_join_attr->addr,
		    mc_join_attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context);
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
	return error ? cm_verb_failed(error) : 0;
}

static void detach(struct cm_group *group)
{
	if (group->attached && group->id->public.qp)
		ibv_detach_mcast(group->id->public.qp, &group->gid, group->lid);
	group->attached = false;
}

int rdma_leave_multicast(struct rdma_cm_id *public, struct sockaddr *addr)
{
	union address address = address_from(addr);
	struct cm_id *id = to_id(public);
	struct cm_group *group;

	if (cm_enter_id(__func__, public))
		return -1;
	if (!address_size(&address))
		return cm_fail(EINVAL, "the group's address is NULL or of an unknown family");
	cm_drop_last_event(id);
	cm_lock();
	list_for_each(group, &id->groups, node)
		if (address_same_host(&group->address, &address))
			break;
	if (group) {
		list_remove(&group->node);
		cm_tally_close(&group->tally, "a group of id", id);
	}
	cm_unlock();
	if (!group)
		return cm_fail(EADDRNOTAVAIL, "the id has not joined %s",
			       address_text(&address).text);
	detach(group);
	if (id->backend->leave)
		id->backend->leave(group);
	cm_channel_purge(id, group);
	free(group);
	return 0;
}

/* A QP that is attached cannot be destroyed. */
void cm_groups_detach(struct cm_id *id)
{
	struct cm_group *group;

	list_for_each(group, &id->groups, node)
		detach(group);
}

void cm_groups_free(struct cm_id *id)
{
	struct cm_group *group, *following;

	list_for_each_safe(group, following, &id->groups, node)
		free(group);
}
