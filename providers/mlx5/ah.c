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
	return best ? best + MLX5_STAT_RATE_OFFSET : 0;
}

/* Switches choose a RoCE v2 packet's path by this. With no flow label, the handle varies it. */
static uint16_t udp_sport(const struct ibv_ah *ah, uint32_t flow_label)
{
	return ibv_flow_label_to_udp_sport(
		flow_label ?: (ah->handle * 40503 + getpid()) & FLOW_LABEL_MASK);
}

static int get_port_info(struct mlx5_context *context, uint8_t port, struct port_info *info)
{
	struct ibv_port_attr attr;
	int status = 0;

	pthread_mutex_lock(&context->mutex);
	if (!context->ports[port].known) {
		status = anyverbs_cmd_query_port(&context->base.ibv, port, &attr);
		if (!status)
			context->ports[port] = (struct port_info){
				.known = true,
				.ethernet = attr.link_layer == IBV_LINK_LAYER_ETHERNET,
				.grh_required = attr.flags & IBV_QPF_GRH_REQUIRED,
				.gid_count = attr.gid_tbl_len,
			};
	}
	*info = context->ports[port];
	pthread_mutex_unlock(&context->mutex);
	return status;
}

/* The checks of the kernel's CREATE_AH. On EINVAL and ENODATA, the core finds a fuller reason. */
static int get_source_gid(struct ibv_context *context, const struct port_info *port,
			  const struct ibv_ah_attr *attr, struct ibv_gid_entry *source)
{
	uint8_t index = attr->grh.sgid_index;
	int status;

	if (!attr->is_global && (port->ethernet || port->grh_required))
		return anyverbs_fail(EINVAL, "port %u needs is_global", attr->port_num);
	if (!attr->is_global)
		return 0;
	if (index >= port->gid_count)
		return anyverbs_fail(EINVAL, "grh.sgid_index %u is beyond the GID table", index);
	status = anyverbs_cmd_query_gid(context, attr->port_num, index, source);
	return status == -ENODATA ? anyverbs_fail(ENODATA, "GID %u is empty", index) : status;
}

/* Only the kernel can resolve the destination's MAC. */
static int fill_roce_av(struct mlx5_ah *ah, const struct ibv_ah_attr *attr, enum ibv_gid_type type)
{
	struct mlx5_ib_create_ah_resp reply;
	int status = anyverbs_cmd_create_ah(&ah->base, attr, REPLY_IN(reply));

	if (status)
		return status;
	ah->in_kernel = true;
	ah->av.stat_rate_sl = (attr->sl & ROCE_PRIORITY_MASK) << 1;
	memcpy(ah->av.rmac, reply.dmac, sizeof(ah->av.rmac));
	if (type == IBV_GID_TYPE_ROCE_V2)
		ah->av.udp_sport =
			htobe16(udp_sport(&ah->base, attr->grh.flow_label & FLOW_LABEL_MASK));
	return 0;
}

int mlx5_create_ah(struct ibv_ah *ah, const struct ibv_ah_attr *attr)
{
	const struct ibv_global_route *route = &attr->grh;
	struct mlx5_wqe_av *av = &to_ah(ah)->av;
	struct ibv_gid_entry source = { 0 };
	struct port_info port;
	int status = get_port_info(to_context(ah->context), attr->port_num, &port)
			     ?: get_source_gid(ah->context, &port, attr, &source);

	if (!status && port.ethernet)
		status = fill_roce_av(to_ah(ah), attr, source.gid_type);
	if (status)
		return status;

	if (!port.ethernet) {
		av->stat_rate_sl = attr->sl & 0xf;
		av->fl_mlid = attr->src_path_bits & 0x7f;
		av->rlid = htobe16(attr->dlid);
	}
	av->stat_rate_sl |= rate_code(attr->static_rate) << 4;
	if (attr->is_global) {
		av->tclass = route->traffic_class;
		av->hop_limit = route->hop_limit;
		av->grh_gid_fl = htobe32((port.ethernet ? 0 : AV_GRH) |
					 route->sgid_index << AV_SGID_INDEX_SHIFT |
					 (route->flow_label & FLOW_LABEL_MASK));
		memcpy(av->rgid, route->dgid.raw, sizeof(av->rgid));
	}
	return 0;
}

int mlx5_destroy_ah(struct ibv_ah *ah)
{
	return to_ah(ah)->in_kernel ? anyverbs_cmd_destroy_ah(ah) : 0;
}
