// SPDX-License-Identifier: BSD-2-Clause
/* Chooses a multicast group, joins it and sends to it. */
#include <netinet/in.h>

#include <rdma/rdma_cma.h>

#include "suite.h"

/* Its InfiniBand ports need no subnet manager to make a group. */
#define SOFT_VENDOR 0x02736f

bool uses_ipv4_header(void)
{
	struct ibv_gid_entry entry;

	OK(ibv_query_gid_ex(near->context, options.port, near->gid_index, &entry, 0));
	return entry.gid_type == IBV_GID_TYPE_ROCE_V2 &&
	       IN6_IS_ADDR_V4MAPPED((struct in6_addr *)&entry.gid);
}

/* Each test has its own group, since tests may run side by side. */
union ibv_gid group_gid(void)
{
	union ibv_gid gid = { .raw = { 0xff, 0x0e } };
	uint32_t low = htobe32(239U << 24 | (getpid() & 0x7fffff));

	need("multicast", near->device.max_mcast_grp > 0);
	need("multicast-without-a-subnet-manager",
	     near->port.link_layer == IBV_LINK_LAYER_ETHERNET ||
		     near->device.vendor_id == SOFT_VENDOR);
	if (uses_ipv4_header())
		gid = (union ibv_gid){ .raw = { [10] = 0xff, [11] = 0xff } };
	memcpy(gid.raw + 12, &low, sizeof(low));
	return gid;
}

uint16_t group_lid(const struct end *end)
{
	return end->port.link_layer == IBV_LINK_LAYER_INFINIBAND ? 0xc001 : 0;
}

/*
 * rxe hears a group only if the IP stack has joined it, which librdmacm sees to. A socket of ours
 * would not do for a borrowed device, whose interface is in another network namespace.
 */
static REMOTE(int, join_in_ip_stack, union ibv_gid, gid)
{
	struct sockaddr_in own = { .sin_family = AF_INET }, group = own;
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;

	if (strncmp(ibv_get_device_name(end->context->device), "rxe", 3) != 0)
		return 0;
	memcpy(&group.sin_addr, gid.raw + 12, 4);
	memcpy(&own.sin_addr, end->gid.raw + 12, 4);
	channel = keep(OBJECT_CM_CHANNEL, MUST(rdma_create_event_channel()));
	OK(rdma_create_id(channel, &id, NULL, RDMA_PS_UDP));
	keep(OBJECT_CM_ID, id);
	OK(rdma_bind_addr(id, (struct sockaddr *)&own));
	return rdma_join_multicast(id, (struct sockaddr *)&group, NULL);
}

REMOTE(int, set_member, struct ibv_qp *, qp, union ibv_gid, gid, bool, member)
{
	return member ? ibv_attach_mcast(qp, &gid, group_lid(end))
		      : ibv_detach_mcast(qp, &gid, group_lid(end));
}

void send_to_group(struct qp *sender, struct end *listening, union ibv_gid gid)
{
	struct ibv_ah_attr path = path_between(end_of(*sender), listening);

	OK(join_in_ip_stack(listening, gid));
	path.grh.dgid = gid;
	path.dlid = group_lid(listening);
	path.grh.hop_limit = 1;
	sender->ah = ah_new(end_of(*sender), path);
	sender->peer_number = 0xffffff;
}
