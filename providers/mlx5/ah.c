// SPDX-License-Identifier: BSD-2-Clause
/* Address handles. The card keeps none: each datagram's WQE carries the whole address. */
#include "mlx5.h"

#define ROCE_PRIORITY_MASK 7

/* The slowest of the rates that an address can name which is no slower than @wanted; 0 is any. */
static uint8_t rate_code(enum ibv_rate wanted)
{
	int wanted_mbps = ibv_rate_to_mbps(wanted);
	int best = 0;

	for (int rate = IBV_RATE_2_5_GBPS; wanted_mbps > 0 && rate <= IBV_RATE_120_GBPS; rate++)
		if (ibv_rate_to_mbps(rate) >= wanted_mbps &&
		    (!best || ibv_rate_to_mbps(rate) < ibv_rate_to_mbps(best)))
			best = rate;
	return best ? best + ADDRESS_RATE_OFFSET : 0;
}

/* Switches spread RoCE v2 over their paths by this port. With no flow label, the handle varies it.
 */
static uint16_t udp_port(const struct ibv_ah *ah, uint32_t flow_label)
{
	return ibv_flow_label_to_udp_sport(
		flow_label ?: (ah->handle * 40503 + getpid()) & FLOW_LABEL_MASK);
}

int mlx5_create_ah(struct ibv_ah *ah, const struct ibv_ah_attr *attr)
{
	const struct ibv_global_route *route = &attr->grh;
	struct wqe_address *address = &to_ah(ah)->address;
	uint32_t flow_label = route->flow_label & FLOW_LABEL_MASK;
	struct mlx5_ib_create_ah_resp reply;
	struct ibv_gid_entry source = { 0 };
	bool ethernet;
	int status;

	status = anyverbs_cmd_create_ah(ah, attr, REPLY_IN(reply));
	if (status)
		return status;
	/* The kernel answers only where it had a MAC to find. */
	ethernet = reply.response_length;
	if (ethernet)
		status = anyverbs_cmd_query_gid(ah->context, attr->port_num, route->sgid_index,
						&source);
	if (status) {
		anyverbs_cmd_destroy_ah(ah);
		return status == -ENODATA ? anyverbs_fail(ENODATA, "GID %u has just been removed",
							  route->sgid_index)
					  : status;
	}

	address->rate_and_level = rate_code(attr->static_rate) << 4;
	if (ethernet) {
		address->rate_and_level |= (attr->sl & ROCE_PRIORITY_MASK) << 1;
		memcpy(address->mac, reply.dmac, sizeof(address->mac));
		if (source.gid_type == IBV_GID_TYPE_ROCE_V2)
			address->lid_or_udp_port = htobe16(udp_port(ah, flow_label));
	} else {
		address->rate_and_level |= attr->sl & 0xf;
		address->path_bits = attr->src_path_bits & 0x7f;
		address->lid_or_udp_port = htobe16(attr->dlid);
	}
	if (attr->is_global) {
		address->traffic_class = route->traffic_class;
		address->hop_limit = route->hop_limit;
		address->gid_and_flow =
			htobe32((ethernet ? 0 : ADDRESS_HAS_GRH) |
				route->sgid_index << ADDRESS_GID_SHIFT | flow_label);
		memcpy(address->gid, route->dgid.raw, sizeof(address->gid));
	}
	return 0;
}
