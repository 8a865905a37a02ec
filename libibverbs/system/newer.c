/* SPDX-License-Identifier: BSD-2-Clause */
/* Verbs that the system's release may lack, and that older verbs can serve. */
#include <stdlib.h>

#include "libibverbs/system/forward.h"

static __typeof__(ibv_query_port_speed) *vendor_port_speed;

/* Even in a release that has the verb, most providers lack it. */
static int query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	struct ibv_port_attr attr = { 0 };
	int error = vendor_port_speed ? vendor_port_speed(context, port, speed) : EOPNOTSUPP;

	if (error != EOPNOTSUPP && error != EPROTONOSUPPORT)
		return error;
	error = port > UINT8_MAX ? EINVAL : abs(ibv_query_port(context, port, &attr));
	return error ?: -port_speed_from_attr(port, &attr, speed);
}

static struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, struct ibv_mr_init_attr *attr)
{
	int error = mr_check_init_attr(attr);
	uint64_t mask = attr->comp_mask;

	if (!error && mask & IBV_REG_MR_MASK_DMAH)
		error = fail(EOPNOTSUPP, "%s is older than DMA handles", system_path());
	if (error) {
		errno = -error;
		return NULL;
	}
	if (mask & IBV_REG_MR_MASK_FD)
		return ibv_reg_dmabuf_mr(pd, mask & IBV_REG_MR_MASK_FD_OFFSET ? attr->fd_offset : 0,
					 attr->length, mask & IBV_REG_MR_MASK_IOVA ? attr->iova : 0,
					 attr->fd, attr->access);
	if (mask & IBV_REG_MR_MASK_BUF && system_buf_check(pd, attr->buf, attr->addr, attr->length))
		return NULL;
	return ibv_reg_mr_iova2(pd, attr->addr, attr->length,
				mask & IBV_REG_MR_MASK_IOVA ? attr->iova : (uintptr_t)attr->addr,
				attr->access);
}

void newer_install(struct system_verbs *verbs)
{
	vendor_port_speed = verbs->ibv_query_port_speed;
	verbs->ibv_query_port_speed = query_port_speed;
	verbs->ibv_reg_mr_ex = verbs->ibv_reg_mr_ex ?: reg_mr_ex;
}
