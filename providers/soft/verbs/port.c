// SPDX-License-Identifier: BSD-2-Clause
#include <endian.h>

#include "providers/soft/verbs/port.h"
#include "util/phys_state.h"

int soft_query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr)
{
	struct hca *hca = to_hca(context);
	const struct port *port = hca_port(hca, number);

	*attr = *port->attr;
	hca_lock(hca);
	attr->state = port_is_down(port) ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
	attr->phys_state =
		port->no_carrier || port->no_cable ? PHYS_STATE_POLLING : PHYS_STATE_LINK_UP;
	if (port->disabled)
		attr->phys_state = PHYS_STATE_DISABLED;
	if (port_is_infiniband(port)) {
		attr->lid = port->no_cable ? PERMISSIVE_LID : port_id_lid(port_id_of(port));
		attr->sm_lid = port->no_cable ? 0 : SOFT_SM_LID;
		attr->lmc = 0;
	}
	hca_unlock(hca);
	return 0;
}

int soft_query_gid(struct ibv_context *context, uint8_t number, uint32_t index,
		   struct ibv_gid_entry *entry)
{
	struct hca *hca = to_hca(context);
	const struct port *port = hca_port(hca, number);
	struct gid_entry found;

	lanes_lock_all(&hca->lanes);
	found = port_gid_at(port, index);
	lanes_unlock_all(&hca->lanes);
	if (gid_entry_is_empty(&found))
		return -ENODATA;
	entry->gid = found.gid;
	entry->gid_type =
		port->layout.paired && index % 2 == 0 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
	if (port_is_infiniband(port))
		entry->gid_type = IBV_GID_TYPE_IB;
	entry->ndev_ifindex = found.ifindex;
	return 0;
}

/* As with a subnet manager that has been given no partitions. */
int soft_query_pkey(struct ibv_context *context, uint8_t number, uint32_t index, __be16 *pkey)
{
	*pkey = index ? 0 : htobe16(to_hca(context)->profile->pkey);
	return 0;
}

/* A card takes the index, and the fabric then drops every packet. */
int port_check_pkey(const struct hca *hca, unsigned int index)
{
	if (!index)
		return 0;
	return anyverbs_fail(EINVAL,
			     "pkey_index %u is an empty slot, with which no packet "
			     "would pass; the one partition, %#x, is at index 0",
			     index, hca->profile->pkey);
}

int port_check_group(const struct hca *hca, unsigned int number, const union ibv_gid *mgid,
		     uint16_t lid)
{
	if (!port_is_infiniband(hca_port(hca, number ?: 1)))
		return 0;
	if (mgid->raw[0] != 0xff)
		return anyverbs_fail(EINVAL, "gid is %s, but an InfiniBand group's begins with ff",
				     anyverbs_gid_text(mgid).text);
	if (!lid_is_multicast(lid))
		return anyverbs_fail(EINVAL,
				     "lid is %#x, but an InfiniBand group's is from %#x to %#x",
				     lid, FIRST_MULTICAST_LID, PERMISSIVE_LID - 1);
	return 0;
}
