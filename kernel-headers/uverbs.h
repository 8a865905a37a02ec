/* SPDX-License-Identifier: BSD-2-Clause */
/* Our view of the kernel's uverbs ABI: the system's headers, and what older ones lack. */
#ifndef KERNEL_HEADERS_UVERBS_H
#define KERNEL_HEADERS_UVERBS_H

#include <stdint.h>

#include <infiniband/verbs_api.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_netlink.h>
#include <rdma/rdma_user_ioctl_cmds.h>

/*
 * Absent from the headers of Linux 5.10. They are enumerators, which the
 * preprocessor cannot test for, so they have names of our own.
 */
enum {
	KERNEL_METHOD_REG_DMABUF_MR = 4,
	KERNEL_METHOD_QUERY_PORT_SPEED = 7,
	KERNEL_NLDEV_SYS_ATTR_COPY_ON_FORK = 93,
};

enum {
	KERNEL_ATTR_DMABUF_HANDLE,
	KERNEL_ATTR_DMABUF_PD_HANDLE,
	KERNEL_ATTR_DMABUF_OFFSET,
	KERNEL_ATTR_DMABUF_LENGTH,
	KERNEL_ATTR_DMABUF_IOVA,
	KERNEL_ATTR_DMABUF_FD,
	KERNEL_ATTR_DMABUF_ACCESS_FLAGS,
	KERNEL_ATTR_DMABUF_RESP_LKEY,
	KERNEL_ATTR_DMABUF_RESP_RKEY,
};

enum {
	KERNEL_ATTR_PORT_SPEED_PORT_NUM,
	KERNEL_ATTR_PORT_SPEED_RESP,
};

/* The QUERY_PORT method's reply. Older headers have padding in place of the last field. */
struct kernel_query_port_resp {
	struct ib_uverbs_query_port_resp base;
	uint16_t port_cap_flags2;
	uint16_t reserved;
	uint32_t active_speed_ex;
};

/* Driver data starts where the kernel's own structure ends, so these sizes must be exact. */
#define KERNEL_SIZE(type, size) _Static_assert(sizeof(struct type) == (size), #type)

KERNEL_SIZE(ib_uverbs_cmd_hdr, 8);
KERNEL_SIZE(ib_uverbs_ex_cmd_hdr, 16);
KERNEL_SIZE(ib_uverbs_ioctl_hdr, 24);
KERNEL_SIZE(ib_uverbs_attr, 16);
KERNEL_SIZE(ib_uverbs_get_context_resp, 8);
KERNEL_SIZE(ib_uverbs_alloc_pd_resp, 4);
KERNEL_SIZE(ib_uverbs_reg_mr, 40);
KERNEL_SIZE(ib_uverbs_reg_mr_resp, 12);
KERNEL_SIZE(ib_uverbs_create_cq, 32);
KERNEL_SIZE(ib_uverbs_create_cq_resp, 8);
KERNEL_SIZE(ib_uverbs_create_qp, 56);
KERNEL_SIZE(ib_uverbs_create_qp_resp, 32);
KERNEL_SIZE(ib_uverbs_modify_qp, 112);
KERNEL_SIZE(ib_uverbs_create_srq_resp, 16);
KERNEL_SIZE(ib_uverbs_create_ah, 56);
KERNEL_SIZE(ib_uverbs_create_ah_resp, 4);
KERNEL_SIZE(ib_uverbs_send_wr, 56);
KERNEL_SIZE(ib_uverbs_wc, 48);
KERNEL_SIZE(kernel_query_port_resp, 48);

#endif
