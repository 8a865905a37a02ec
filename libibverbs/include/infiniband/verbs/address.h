/* SPDX-License-Identifier: BSD-2-Clause */
/* Address handles and link rates. */
#ifndef INFINIBAND_VERBS_ADDRESS_H
#define INFINIBAND_VERBS_ADDRESS_H

#include <infiniband/verbs/device.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ETHERNET_LL_SIZE 6

struct ibv_global_route {
	union ibv_gid dgid; /* the peer */
	uint32_t flow_label;
	uint8_t sgid_index; /* which of the port's GIDs to send from */
	uint8_t hop_limit;
	uint8_t traffic_class;
};

/* The first 40 bytes of a received datagram. RoCE v2 over IPv4 puts its header in the last 20. */
struct ibv_grh {
	__be32 version_tclass_flow;
	__be16 paylen;
	uint8_t next_hdr;
	uint8_t hop_limit;
	union ibv_gid sgid;
	union ibv_gid dgid;
};

enum ibv_rate {
	IBV_RATE_MAX = 0,
	IBV_RATE_2_5_GBPS = 2,
	IBV_RATE_5_GBPS = 5,
	IBV_RATE_10_GBPS = 3,
	IBV_RATE_20_GBPS = 6,
	IBV_RATE_30_GBPS = 4,
	IBV_RATE_40_GBPS = 7,
	IBV_RATE_60_GBPS = 8,
	IBV_RATE_80_GBPS = 9,
	IBV_RATE_120_GBPS = 10,
	IBV_RATE_14_GBPS = 11,
	IBV_RATE_56_GBPS = 12,
	IBV_RATE_112_GBPS = 13,
	IBV_RATE_168_GBPS = 14,
	IBV_RATE_25_GBPS = 15,
	IBV_RATE_100_GBPS = 16,
	IBV_RATE_200_GBPS = 17,
	IBV_RATE_300_GBPS = 18,
	IBV_RATE_28_GBPS = 19,
	IBV_RATE_50_GBPS = 20,
	IBV_RATE_400_GBPS = 21,
	IBV_RATE_600_GBPS = 22,
	IBV_RATE_800_GBPS = 23,
	IBV_RATE_1200_GBPS = 24,
};

struct ibv_ah_attr {
	struct ibv_global_route grh;
	uint16_t dlid;
	uint8_t sl;
	uint8_t src_path_bits;
	uint8_t static_rate; /* enum ibv_rate */
	uint8_t is_global;   /* whether grh is used; Ethernet needs it */
	uint8_t port_num;
};

struct ibv_ah {
	struct ibv_context *context;
	struct ibv_pd *pd;
	uint32_t handle;
};

/* An address to send datagrams to. */
struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr);
int ibv_destroy_ah(struct ibv_ah *ah);

/* The address for answering the datagram that @wc and @grh describe. Returns 0 or -1. */
int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
			struct ibv_grh *grh, struct ibv_ah_attr *ah_attr);
struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
				     uint8_t port_num);

/*
 * The next hop's MAC for @attr and, if @vid is not NULL, its VLAN or 0xffff. Returns 0 or a
 * negative errno.
 */
int ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr,
				uint8_t eth_mac[ETHERNET_LL_SIZE], uint16_t *vid);

/* To and from multiples of 2.5 Gbit/s, and Mbit/s. No match gives -1 or IBV_RATE_MAX. */
__attribute__((const)) int ibv_rate_to_mult(enum ibv_rate rate);
__attribute__((const)) enum ibv_rate mult_to_ibv_rate(int mult);
__attribute__((const)) int ibv_rate_to_mbps(enum ibv_rate rate);
__attribute__((const)) enum ibv_rate mbps_to_ibv_rate(int mbps);

#define IB_ROCE_UDP_ENCAP_VALID_PORT_MIN (0xC000)
#define IB_ROCE_UDP_ENCAP_VALID_PORT_MAX (0xFFFF)
#define IB_GRH_FLOWLABEL_MASK (0x000FFFFF)

/* The UDP source port of RoCE v2: the label's 20 bits, folded into 14. */
static inline uint16_t ibv_flow_label_to_udp_sport(uint32_t fl)
{
	return (uint16_t)(IB_ROCE_UDP_ENCAP_VALID_PORT_MIN | ((fl ^ (fl >> 14 & 0x3f)) & 0x3fff));
}

#ifdef __cplusplus
}
#endif

#endif
