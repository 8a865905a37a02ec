// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/abi/directory.h"
#include "providers/soft/os/clock.h"
#include "providers/soft/hca/profile.h"

#define DEVICE_CAPS                                                                                \
	(IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID | \
	 IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_XRC |                      \
	 IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS)

#define ODP_DATAGRAM (IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV)
#define ODP_UNRELIABLE (ODP_DATAGRAM | IBV_ODP_SUPPORT_WRITE)
#define ODP_RELIABLE                                                                              \
	(ODP_UNRELIABLE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC | IBV_ODP_SUPPORT_FLUSH | \
	 IBV_ODP_SUPPORT_ATOMIC_WRITE)

#define MAX_WR 32768
#define MAX_MCAST_GROUPS 128
#define WIDTH_4X 2
#define SPEED_25_GBPS 32

const struct profile soft0_profile = {
	.name = "soft0",
	.count = 1,
	/* Locally administered, like the vendor, so these are nobody's. The rest spells "soft0". */
	.device = {
		.orig_attr = {
			.vendor_id = 0x02736f,
			.vendor_part_id = 0x736f,
			.max_mr_size = SIZE_MAX,
			.page_size_cap = ~UINT64_C(0xfff),
			.device_cap_flags = DEVICE_CAPS,
			.max_qp = MAX_QPS,
			.max_cq = 32768,
			.max_mr = MAX_KEYS / 2,
			.max_mw = MAX_KEYS / 2,
			.max_pd = 65536,
			.max_ah = 65536,
			.max_srq = MAX_QPS,
			.max_qp_wr = MAX_WR,
			.max_srq_wr = MAX_WR,
			.max_sge = MAX_SGES,
			.max_sge_rd = MAX_SGES,
			.max_srq_sge = MAX_SGES,
			.max_cqe = 1 << 22,
			.max_qp_rd_atom = MAX_RD_ATOMIC,
			.max_qp_init_rd_atom = MAX_RD_ATOMIC,
			.max_res_rd_atom = MAX_RD_ATOMIC * MAX_QPS,
			.atomic_cap = IBV_ATOMIC_GLOB,
			.max_mcast_grp = MAX_MCAST_GROUPS,
			.max_mcast_qp_attach = MAX_MCAST_QP_ATTACH,
			.max_total_mcast_qp_attach = MAX_MCAST_GROUPS * MAX_MCAST_QP_ATTACH,
			.max_pkeys = 1,
			.local_ca_ack_delay = 12,
			.phys_port_cnt = 1,
		},
		.phys_port_cnt_ex = 1,
		.device_cap_flags_ex = DEVICE_CAPS,
		.odp_caps = {
			.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
			.per_transport_caps = {
				.rc_odp_caps = ODP_RELIABLE,
				.uc_odp_caps = ODP_UNRELIABLE,
				.ud_odp_caps = ODP_DATAGRAM,
			},
		},
		.xrc_odp_caps = ODP_RELIABLE & ~IBV_ODP_SUPPORT_RECV,
		.completion_timestamp_mask = UINT64_MAX,
		.hca_core_clock = SECOND / 1000, /* in kHz: a tick is a nanosecond */
		.max_dm_size = 256 << 20,
	},
	.ports = { {
		.max_mtu = IBV_MTU_4096,
		.active_mtu = IBV_MTU_4096,
		.gid_tbl_len = MAX_GIDS,
		.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = 1U << 30,
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = WIDTH_4X,
		.active_speed = SPEED_25_GBPS,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = IBV_QPF_GRH_REQUIRED,
	} },
	.pkey = 0xffff,
	.max_inline_data = 1024,
	.comp_vectors = 1,
	.qp_types = QP_TYPE_BIT(RC) | QP_TYPE_BIT(UC) | QP_TYPE_BIT(UD),
	.has_placement = true,
};
