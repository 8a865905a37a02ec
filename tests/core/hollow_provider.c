/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A software device that agrees to everything and moves no data, so that whatever refuses a
 * request is the core. A QP whose qp_context is set reports the state that it points to.
 */
#include <stdlib.h>

#include <infiniband/provider.h>

#include "tests/core/fake_kernel.h"

static int list_devices(struct anyverbs_device_list *list)
{
	const struct anyverbs_software_device device = { sizeof(device), "hollow0", NULL, 42,
							 NULL };

	return anyverbs_add_device(list, &device);
}

static int query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr)
{
	attr->orig_attr = (struct ibv_device_attr){
		.max_mr_size = 1 << 30,
		.max_qp_wr = FAKE_MAX_WR,
		.max_sge = FAKE_MAX_SGE,
		.max_cqe = FAKE_MAX_CQE,
		.max_srq = 10,
		.max_srq_wr = FAKE_MAX_WR,
		.max_srq_sge = FAKE_MAX_SGE,
		.max_qp_rd_atom = 16,
		.max_qp_init_rd_atom = 16,
		.phys_port_cnt = 1,
	};
	attr->max_dm_size = 4096;
	((struct anyverbs_context *)context)->max_inline_data = FAKE_MAX_INLINE;
	return 0;
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	attr->max_mtu = IBV_MTU_2048;
	attr->gid_tbl_len = FAKE_GID_SLOTS;
	attr->pkey_tbl_len = 2;
	attr->link_layer = IBV_LINK_LAYER_ETHERNET;
	return 0;
}

static int query_gid(struct ibv_context *context, uint8_t port, uint32_t index,
		     struct ibv_gid_entry *entry)
{
	if (index < FAKE_FIRST_GID)
		return -ENODATA;
	entry->gid = index == FAKE_FIRST_GID
			     ? (union ibv_gid){ { [10] = 0xff, 0xff, 192, 0, 2, 1 } }
			     : (union ibv_gid){ { 0xfe, 0x80, [15] = 1 } };
	entry->gid_type = IBV_GID_TYPE_ROCE_V2;
	return 0;
}

static int create_qp(struct ibv_qp *qp, struct ibv_qp_init_attr_ex *attr)
{
	qp->qp_num = ++fake_kernel.last_qp_num;
	fake_kernel.objects++;
	return 0;
}

static int query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (qp->qp_context)
		attr->qp_state = *(enum ibv_qp_state *)qp->qp_context;
	return 0;
}

static int alloc_buf(struct ibv_buf *buf)
{
	buf->addr = malloc(buf->size);
	fake_kernel.objects += !!buf->addr;
	return buf->addr ? 0 : -ENOMEM;
}

static int free_buf(struct ibv_buf *buf)
{
	free(buf->addr);
	fake_kernel.objects--;
	return 0;
}

/* An operation that only changes the number of objects. */
#define AGREE(name, change, ...)                 \
	static int name(__VA_ARGS__)             \
	{                                        \
		fake_kernel.objects += (change); \
		return 0;                        \
	}

AGREE(alloc_pd, 1, struct ibv_pd *pd)
AGREE(dealloc_pd, -1, struct ibv_pd *pd)
AGREE(reg_mr, 1, struct ibv_mr *mr)
AGREE(reg_dm_mr, 1, struct ibv_mr *mr, struct ibv_dm *dm, uint64_t offset)
AGREE(dereg_mr, -1, struct ibv_mr *mr)
AGREE(create_cq, 1, struct ibv_cq *cq, const struct ibv_cq_init_attr_ex *attr)
AGREE(destroy_cq, -1, struct ibv_cq *cq)
AGREE(create_srq, 1, struct ibv_srq *srq, struct ibv_srq_init_attr_ex *attr)
AGREE(modify_srq, 0, struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
AGREE(destroy_srq, -1, struct ibv_srq *srq)
AGREE(modify_qp, 0, struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask)
AGREE(destroy_qp, -1, struct ibv_qp *qp)
AGREE(attach_mcast, 1, struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
AGREE(detach_mcast, -1, struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
AGREE(create_ah, 1, struct ibv_ah *ah, const struct ibv_ah_attr *attr)
AGREE(destroy_ah, -1, struct ibv_ah *ah)
AGREE(alloc_dm, 1, struct ibv_dm *dm, const struct ibv_alloc_dm_attr *attr)
AGREE(free_dm, -1, struct ibv_dm *dm)
AGREE(copy_to_dm, 0, struct ibv_dm *dm, uint64_t offset, const void *source, size_t length)

static const struct anyverbs_ops ops = {
	.size = sizeof(ops),
	.query_device = query_device,
	.query_port = query_port,
	.query_gid = query_gid,
	.alloc_pd = alloc_pd,
	.dealloc_pd = dealloc_pd,
	.reg_mr = reg_mr,
	.reg_dm_mr = reg_dm_mr,
	.dereg_mr = dereg_mr,
	.create_cq = create_cq,
	.destroy_cq = destroy_cq,
	.create_srq = create_srq,
	.modify_srq = modify_srq,
	.destroy_srq = destroy_srq,
	.create_qp = create_qp,
	.modify_qp = modify_qp,
	.query_qp = query_qp,
	.destroy_qp = destroy_qp,
	.attach_mcast = attach_mcast,
	.detach_mcast = detach_mcast,
	.create_ah = create_ah,
	.destroy_ah = destroy_ah,
	.alloc_dm = alloc_dm,
	.free_dm = free_dm,
	.copy_to_dm = copy_to_dm,
	.alloc_buf = alloc_buf,
	.free_buf = free_buf,
};

const struct anyverbs_provider *anyverbs_provider_entry(uint32_t core_version)
{
	static const struct anyverbs_provider provider = {
		.version = ANYVERBS_PROVIDER_VERSION,
		.size = sizeof(provider),
		.name = "hollow",
		.note = "moves no data",
		.flags = ANYVERBS_PROVIDER_FORK_SAFE,
		.ops = &ops,
		.list_devices = list_devices,
	};

	return &provider;
}
