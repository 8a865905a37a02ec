/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ABI of /dev/infiniband/rdma_cm. Structs that have grown at their end are spelled out here
 * in their newest form, so that older system headers will do. An older kernel ignores the tail of
 * a command, and leaves the tail of a reply alone. Include this before <rdma/rdma_cma.h>.
 */
#ifndef KERNEL_HEADERS_UCMA_H
#define KERNEL_HEADERS_UCMA_H

#include <netinet/in.h>
#include <stddef.h>

/* The kernel's header and <rdma/rdma_cma.h> declare these enumerators, with equal values. */
#define RDMA_PS_IPOIB UCMA_PS_IPOIB
#define RDMA_PS_IB UCMA_PS_IB
#define RDMA_PS_TCP UCMA_PS_TCP
#define RDMA_PS_UDP UCMA_PS_UDP
#define RDMA_MC_JOIN_FLAG_FULLMEMBER UCMA_JOIN_FULL
#define RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER UCMA_JOIN_SEND_ONLY
#define RDMA_MC_JOIN_FLAG_RESERVED UCMA_JOIN_RESERVED
#define RDMA_OPTION_ID UCMA_LEVEL_ID
#define RDMA_OPTION_IB UCMA_LEVEL_IB
#define RDMA_OPTION_ID_TOS UCMA_OPTION_TOS
#define RDMA_OPTION_ID_REUSEADDR UCMA_OPTION_REUSEADDR
#define RDMA_OPTION_ID_AFONLY UCMA_OPTION_AFONLY
#define RDMA_OPTION_ID_ACK_TIMEOUT UCMA_OPTION_ACK_TIMEOUT
#define RDMA_OPTION_IB_PATH UCMA_OPTION_PATH
#include <rdma/rdma_user_cm.h>
#undef RDMA_PS_IPOIB
#undef RDMA_PS_IB
#undef RDMA_PS_TCP
#undef RDMA_PS_UDP
#undef RDMA_MC_JOIN_FLAG_FULLMEMBER
#undef RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER
#undef RDMA_MC_JOIN_FLAG_RESERVED
#undef RDMA_OPTION_ID
#undef RDMA_OPTION_IB
#undef RDMA_OPTION_ID_TOS
#undef RDMA_OPTION_ID_REUSEADDR
#undef RDMA_OPTION_ID_AFONLY
#undef RDMA_OPTION_ID_ACK_TIMEOUT
#undef RDMA_OPTION_IB_PATH

#define UCMA_NODE "/dev/infiniband/rdma_cm"

/* Linux 5.8 added ECE, the reason of a rejection, and the device's index. */
struct ucma_ece {
	__u32 vendor_id;
	__u32 attr_mod;
};

struct ucma_connect {
	struct rdma_ucm_conn_param conn_param;
	__u32 id;
	__u32 reserved;
	struct ucma_ece ece;
};

struct ucma_accept {
	__aligned_u64 uid;
	struct ucma_connect reply;
};

struct ucma_reject {
	__u32 id;
	__u8 private_data_len;
	__u8 reason;
	__u8 reserved[2];
	__u8 private_data[RDMA_MAX_PRIVATE_DATA];
};

struct ucma_event {
	__aligned_u64 uid;
	__u32 id;
	__u32 event;
	__s32 status;
	union {
		struct rdma_ucm_conn_param conn;
		struct rdma_ucm_ud_param ud;
	} param;
	__u32 reserved;
	struct ucma_ece ece;
};

struct ucma_route {
	__aligned_u64 node_guid;
	struct ib_user_path_rec ib_route[2];
	struct sockaddr_in6 src_addr;
	struct sockaddr_in6 dst_addr;
	__u32 num_paths;
	__u8 port_num;
	__u8 reserved[3];
	__u32 ibdev_index;
	__u32 reserved1;
};

/* The newest kernels look a service up at the subnet administrator. */
#define UCMA_RESOLVE_SERVICE 23
#define UCMA_QUERY_SERVICE 3
#define UCMA_SERVICE_BY_ID 0x1
#define UCMA_SERVICE_BY_NAME 0x2

struct ucma_resolve_service {
	__u32 id;
	__u32 reserved;
	__aligned_u64 service_id;
	char service_name[64];
	__u32 flags;
	__u32 reserved1;
};

struct ucma_service {
	__aligned_be64 id;
	__u8 gid[16];
	__be16 pkey;
	__u8 rest[150]; /* lease, key, name and data */
};

#define UCMA_SAME_PLACE(ours, theirs, member) \
	_Static_assert(offsetof(struct ours, member) == offsetof(struct theirs, member), #ours)

UCMA_SAME_PLACE(ucma_connect, rdma_ucm_connect, id);
UCMA_SAME_PLACE(ucma_reject, rdma_ucm_reject, private_data);
UCMA_SAME_PLACE(ucma_event, rdma_ucm_event_resp, param);
UCMA_SAME_PLACE(ucma_route, rdma_ucm_query_route_resp, port_num);
_Static_assert(sizeof(struct ucma_connect) == 288, "CONNECT");
_Static_assert(sizeof(struct ucma_accept) == 296, "ACCEPT");
_Static_assert(sizeof(struct ucma_event) == 336, "GET_EVENT");
_Static_assert(sizeof(struct ucma_route) == 208, "QUERY_ROUTE");
_Static_assert(sizeof(struct ucma_resolve_service) == 88, "RESOLVE_IB_SERVICE");
_Static_assert(sizeof(struct ucma_service) == 176, "QUERY_IB_SERVICE");

#endif
