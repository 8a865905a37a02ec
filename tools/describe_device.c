/* SPDX-License-Identifier: BSD-2-Clause */
/* What ibv_devinfo says of a device. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "report.h"

#define DEVICE_CAP(name)                 \
	{                                \
		IBV_DEVICE_##name, #name \
	}

static const struct named device_caps[] = {
	DEVICE_CAP(RESIZE_MAX_WR),	DEVICE_CAP(BAD_PKEY_CNTR),
	DEVICE_CAP(BAD_QKEY_CNTR),	DEVICE_CAP(RAW_MULTI),
	DEVICE_CAP(AUTO_PATH_MIG),	DEVICE_CAP(CHANGE_PHY_PORT),
	DEVICE_CAP(UD_AV_PORT_ENFORCE), DEVICE_CAP(CURR_QP_STATE_MOD),
	DEVICE_CAP(SHUTDOWN_PORT),	DEVICE_CAP(INIT_TYPE),
	DEVICE_CAP(PORT_ACTIVE_EVENT),	DEVICE_CAP(SYS_IMAGE_GUID),
	DEVICE_CAP(RC_RNR_NAK_GEN),	DEVICE_CAP(SRQ_RESIZE),
	DEVICE_CAP(N_NOTIFY_CQ),	DEVICE_CAP(MEM_WINDOW),
	DEVICE_CAP(UD_IP_CSUM),		DEVICE_CAP(XRC),
	DEVICE_CAP(MEM_MGT_EXTENSIONS), DEVICE_CAP(MEM_WINDOW_TYPE_2A),
	DEVICE_CAP(MEM_WINDOW_TYPE_2B), DEVICE_CAP(RC_IP_CSUM),
	DEVICE_CAP(RAW_IP_CSUM),	DEVICE_CAP(MANAGED_FLOW_STEERING),
	DEVICE_CAP(RAW_SCATTER_FCS),	DEVICE_CAP(PCI_WRITE_END_PADDING),
	DEVICE_CAP(CC_DMA_BOUNCE),	{ 0 },
};

static const struct named transports[] = {
	{ IBV_TRANSPORT_IB, "InfiniBand" },
	{ IBV_TRANSPORT_IWARP, "iWARP" },
	{ IBV_TRANSPORT_USNIC, "usNIC" },
	{ IBV_TRANSPORT_USNIC_UDP, "usNIC UDP" },
	{ IBV_TRANSPORT_UNSPECIFIED, "unspecified" },
	{ 0 },
};

static const struct named atomic_caps[] = {
	{ IBV_ATOMIC_NONE, "ATOMIC_NONE" },
	{ IBV_ATOMIC_HCA, "ATOMIC_HCA" },
	{ IBV_ATOMIC_GLOB, "ATOMIC_GLOB" },
	{ 0 },
};

static const struct named odp_general_caps[] = {
	{ IBV_ODP_SUPPORT, "ODP_SUPPORT" },
	{ IBV_ODP_SUPPORT_IMPLICIT, "ODP_SUPPORT_IMPLICIT" },
	{ 0 },
};

static const struct named odp_transport_caps[] = {
	{ IBV_ODP_SUPPORT_SEND, "SUPPORT_SEND" },
	{ IBV_ODP_SUPPORT_RECV, "SUPPORT_RECV" },
	{ IBV_ODP_SUPPORT_WRITE, "SUPPORT_WRITE" },
	{ IBV_ODP_SUPPORT_READ, "SUPPORT_READ" },
	{ IBV_ODP_SUPPORT_ATOMIC, "SUPPORT_ATOMIC" },
	{ IBV_ODP_SUPPORT_SRQ_RECV, "SUPPORT_SRQ" },
	{ IBV_ODP_SUPPORT_FLUSH, "SUPPORT_FLUSH" },
	{ IBV_ODP_SUPPORT_ATOMIC_WRITE, "SUPPORT_ATOMIC_WRITE" },
	{ 0 },
};

static const struct named raw_packet_caps[] = {
	{ IBV_RAW_PACKET_CAP_CVLAN_STRIPPING, "C-VLAN stripping offload" },
	{ IBV_RAW_PACKET_CAP_SCATTER_FCS, "Scatter FCS offload" },
	{ IBV_RAW_PACKET_CAP_IP_CSUM, "IP csum offload" },
	{ IBV_RAW_PACKET_CAP_DELAY_DROP, "Delay drop" },
	{ 0 },
};

static const struct named qp_types[] = {
	{ 1 << IBV_QPT_RAW_PACKET, "SUPPORT_RAW_PACKET" },
	{ 1 << IBV_QPT_UD, "SUPPORT_UD" },
	{ 0 },
};

static const struct named tag_matching_caps[] = { { IBV_TM_CAP_RC, "IBV_TM_CAP_RC" }, { 0 } };

static void describe_board(const struct ibv_device *device)
{
	char path[sizeof(device->ibdev_path) + sizeof("/board_id")], board[256];
	FILE *file;

	snprintf(path, sizeof(path), "%s/board_id", device->ibdev_path);
	file = fopen(path, "re");
	if (!file)
		return;
	if (fscanf(file, "%255[^\n]", board) == 1)
		report_string("board_id", board);
	fclose(file);
}

static void describe_limits(const struct ibv_device_attr *attr)
{
	REPORT_HEX(attr, max_mr_size, 1);
	REPORT_HEX(attr, page_size_cap, 1);
	REPORT_DECIMAL(attr, max_qp);
	REPORT_DECIMAL(attr, max_qp_wr);
	REPORT_HEX(attr, device_cap_flags, 8);
	report_flags("device_caps", attr->device_cap_flags, device_caps);
	REPORT_DECIMAL(attr, max_sge);
	REPORT_DECIMAL(attr, max_sge_rd);
	REPORT_DECIMAL(attr, max_cq);
	REPORT_DECIMAL(attr, max_cqe);
	REPORT_DECIMAL(attr, max_mr);
	REPORT_DECIMAL(attr, max_pd);
	REPORT_DECIMAL(attr, max_qp_rd_atom);
	REPORT_DECIMAL(attr, max_ee_rd_atom);
	REPORT_DECIMAL(attr, max_res_rd_atom);
	REPORT_DECIMAL(attr, max_qp_init_rd_atom);
	REPORT_DECIMAL(attr, max_ee_init_rd_atom);
	report_choice("atomic_cap", name_of(atomic_caps, attr->atomic_cap, "unknown"),
		      attr->atomic_cap);
	REPORT_DECIMAL(attr, max_ee);
	REPORT_DECIMAL(attr, max_rdd);
	REPORT_DECIMAL(attr, max_mw);
	REPORT_DECIMAL(attr, max_raw_ipv6_qp);
	REPORT_DECIMAL(attr, max_raw_ethy_qp);
	REPORT_DECIMAL(attr, max_mcast_grp);
	REPORT_DECIMAL(attr, max_mcast_qp_attach);
	REPORT_DECIMAL(attr, max_total_mcast_qp_attach);
	REPORT_DECIMAL(attr, max_ah);
	REPORT_DECIMAL(attr, max_fmr);
	if (attr->max_fmr)
		REPORT_DECIMAL(attr, max_map_per_fmr);
	REPORT_DECIMAL(attr, max_srq);
	if (attr->max_srq) {
		REPORT_DECIMAL(attr, max_srq_wr);
		REPORT_DECIMAL(attr, max_srq_sge);
	}
	REPORT_DECIMAL(attr, max_pkeys);
	REPORT_DECIMAL(attr, local_ca_ack_delay);
}

static void describe_transport_paging(const char *label, uint32_t caps)
{
	report_text("\t%s:\n%s", label, caps ? "" : "\t\t\t\t\tNO SUPPORT\n");
	report_flags(label, caps, odp_transport_caps);
}

static void describe_paging(const struct ibv_device_attr_ex *attr)
{
	report_text("\tgeneral_odp_caps:\n");
	report_flags("general_odp_caps", attr->odp_caps.general_caps, odp_general_caps);
	describe_transport_paging("rc_odp_caps", attr->odp_caps.per_transport_caps.rc_odp_caps);
	describe_transport_paging("uc_odp_caps", attr->odp_caps.per_transport_caps.uc_odp_caps);
	describe_transport_paging("ud_odp_caps", attr->odp_caps.per_transport_caps.ud_odp_caps);
	describe_transport_paging("xrc_odp_caps", attr->xrc_odp_caps);
}

static void describe_clock(const struct ibv_device_attr_ex *attr)
{
	report_layout(1, 7);
	if (attr->completion_timestamp_mask)
		report_number("completion timestamp_mask", attr->completion_timestamp_mask,
			      "0x%016" PRIx64, attr->completion_timestamp_mask);
	else
		report_text("\tcompletion_timestamp_mask not supported\n");
	report_layout(1, 5);
	if (attr->hca_core_clock)
		report_number("hca_core_clock", attr->hca_core_clock, "%" PRIu64 "kHZ",
			      attr->hca_core_clock);
	else
		report_text("\tcore clock not supported\n");
}

static void open_section(const char *label, int stop)
{
	report_text("\t%s:\n", label);
	json_open_object(label);
	report_layout(2, stop);
}

/* A section that applies ends with the types of QP that it applies to. */
static void close_section(bool applies, uint32_t types)
{
	if (applies) {
		report_text("\t\tsupported_qp:\n");
		report_flags("supported_qp", types, qp_types);
	}
	json_close();
	report_layout(1, 5);
}

static void describe_offloads(const struct ibv_device_attr_ex *attr)
{
	const struct ibv_packet_pacing_caps *pacing = &attr->packet_pacing_caps;
	const struct ibv_rss_caps *rss = &attr->rss_caps;

	if (attr->raw_packet_caps) {
		report_text("\traw packet caps:\n");
		report_flags("raw_packet_caps", attr->raw_packet_caps, raw_packet_caps);
	}
	report_number("device_cap_flags_ex", attr->device_cap_flags_ex, "0x%" PRIX64,
		      attr->device_cap_flags_ex);
	report_flags("device_caps_ex", attr->device_cap_flags_ex >> 32 << 32, device_caps);

	open_section("tso_caps", 6);
	REPORT_DECIMAL(&attr->tso_caps, max_tso);
	close_section(attr->tso_caps.max_tso, attr->tso_caps.supported_qpts);

	open_section("rss_caps", 8);
	REPORT_DECIMAL(rss, max_rwq_indirection_tables);
	REPORT_DECIMAL(rss, max_rwq_indirection_table_size);
	REPORT_HEX(rss, rx_hash_function, 1);
	report_number("rx_hash_fields_mask", rss->rx_hash_fields_mask, "0x%" PRIX64,
		      rss->rx_hash_fields_mask);
	close_section(rss->supported_qpts, rss->supported_qpts);
	REPORT_DECIMAL(attr, max_wq_type_rq);

	open_section("packet_pacing_caps", 5);
	report_number("qp_rate_limit_min", pacing->qp_rate_limit_min, "%ukbps",
		      pacing->qp_rate_limit_min);
	report_number("qp_rate_limit_max", pacing->qp_rate_limit_max, "%ukbps",
		      pacing->qp_rate_limit_max);
	close_section(pacing->qp_rate_limit_max, pacing->supported_qpts);
}

static void describe_tag_matching(const struct ibv_tm_caps *caps)
{
	if (!caps->max_num_tags) {
		report_text("\ttag matching not supported\n");
		return;
	}
	json_open_object("tm_caps");
	REPORT_DECIMAL(caps, max_rndv_hdr_size);
	REPORT_DECIMAL(caps, max_num_tags);
	REPORT_DECIMAL(caps, max_ops);
	REPORT_DECIMAL(caps, max_sge);
	report_text("\tflags:\n");
	report_flags("flags", caps->flags, tag_matching_caps);
	json_close();
}

static void describe_moderation(const struct ibv_cq_moderation_caps *caps)
{
	if (!caps->max_cq_count && !caps->max_cq_period)
		return;
	report_text("\n\tcq moderation caps:\n");
	json_open_object("cq_moderation_caps");
	report_layout(2, 4);
	REPORT_DECIMAL(caps, max_cq_count);
	report_number("max_cq_period", caps->max_cq_period, "%u us\n", caps->max_cq_period);
	close_section(false, 0);
}

void describe_device(struct ibv_context *context, const struct ibv_device_attr_ex *attr,
		     bool verbose)
{
	const struct ibv_device_attr *basic = &attr->orig_attr;
	struct ibv_device *device = context->device;

	report_text("hca_id:\t%s\n", plain_text(ibv_get_device_name(device)).text);
	json_string("name", ibv_get_device_name(device));
	json_string("provider", anyverbs_device_provider(device));
	report_layout(1, 5);
	report_choice("transport", name_of(transports, device->transport_type, "unknown"),
		      device->transport_type);
	if (basic->fw_ver[0])
		report_string("fw_ver", basic->fw_ver);
	report_string("node_guid", guid_text(basic->node_guid, true).text);
	report_string("sys_image_guid", guid_text(basic->sys_image_guid, true).text);
	REPORT_HEX(basic, vendor_id, 4);
	REPORT_DECIMAL(basic, vendor_part_id);
	report_number("hw_ver", basic->hw_ver, "0x%X", basic->hw_ver);
	describe_board(device);
	REPORT_DECIMAL(basic, phys_port_cnt);
	if (!verbose)
		return;

	report_string("driver", anyverbs_device_driver(device));
	report_string("driver_reason", anyverbs_device_driver_reason(device));
	if (*anyverbs_device_note(device))
		report_string("provider_note", anyverbs_device_note(device));
	describe_limits(basic);
	describe_paging(attr);
	describe_clock(attr);
	describe_offloads(attr);
	describe_tag_matching(&attr->tm_caps);
	describe_moderation(&attr->cq_mod_caps);
	if (attr->max_dm_size)
		report_number("maximum available device memory", attr->max_dm_size,
			      "%" PRIu64 "Bytes\n", attr->max_dm_size);
	REPORT_DECIMAL(context, num_comp_vectors);
}
