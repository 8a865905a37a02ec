// SPDX-License-Identifier: BSD-2-Clause
/* On e810: each limit and each absent feature is refused, with the line that says so. */
#include <fcntl.h>

#include "tests/soft/rig.h"

static uint64_t memory[8];
static struct end end = { .memory = (uint8_t *)memory };

static bool cites(const char *key)
{
	char text[128];

	snprintf(text, sizeof(text), "(%s, at line ", key);
	return strstr(anyverbs_last_error(), text) && strstr(anyverbs_last_error(), " of e810)");
}

#define REFUSED(call, error, key) MUST(!(call) && errno == (error) && cites(key))

static struct ibv_qp *make(enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = end.cq, .recv_cq = end.cq, .cap = cap, .qp_type = type
	};

	return ibv_create_qp(end.pd, &attr);
}

static void check_sizes(void)
{
	REFUSED(make(IBV_QPT_RC, (struct ibv_qp_cap){ .max_send_sge = 7 }), EINVAL, "max_sge");
	MUST(strstr(anyverbs_last_error(),
		    "cap.max_send_sge is 7, but the limit is 6 (max_sge, at line 9 of e810)"));
	REFUSED(make(IBV_QPT_RC, (struct ibv_qp_cap){ .max_recv_wr = 8128 }), EINVAL, "max_qp_wr");
	REFUSED(make(IBV_QPT_RC, (struct ibv_qp_cap){ .max_inline_data = 102 }), EINVAL,
		"max_inline_data");
	REFUSED(ibv_create_cq(end.context, 1048575, NULL, NULL, 0), EINVAL, "max_cqe");
	REFUSED(ibv_create_cq(end.context, 1, NULL, NULL, 8), EINVAL, "num_comp_vectors");
}

static void check_features(void)
{
	struct ibv_xrcd_init_attr xrcd = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					   O_CREAT };
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 1, .max_sge = 1 } };

	REFUSED(make(IBV_QPT_UC, (struct ibv_qp_cap){ 0 }), EOPNOTSUPP, "qp_types");
	REFUSED(ibv_create_srq(end.pd, &srq), EOPNOTSUPP, "max_srq");
	REFUSED(ibv_alloc_mw(MUST(end.pd), IBV_MW_TYPE_1), EOPNOTSUPP, "max_mw");
	REFUSED(ibv_open_xrcd(end.context, &xrcd), EOPNOTSUPP, "device_cap_flags");
	REFUSED(ibv_reg_mr(end.pd, memory, 8, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP,
		"general_odp_caps");
	REFUSED(ibv_alloc_dm(end.context, &(struct ibv_alloc_dm_attr){ .length = 8 }), EOPNOTSUPP,
		"maximum available device memory");
}

static void check_posting(void)
{
	struct ibv_qp *qp = MUST(make(IBV_QPT_RC, (struct ibv_qp_cap){ 4, 4, 6, 6, 101 }));
	struct ibv_sge sge = { (uintptr_t)memory, 8, end.mr->lkey };
	struct ibv_send_wr *bad,
		wr = { .sg_list = &sge,
		       .num_sge = 1,
		       .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
		       .wr.atomic = { .remote_addr = (uintptr_t)memory, .rkey = end.mr->rkey } };
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	MUST(!ibv_query_qp(qp, &attr, IBV_QP_CAP, &init) && attr.cap.max_inline_data == 101);
	setup_connect(qp, setup_attr(setup_path(end.context, 1), qp->qp_num));
	MUST(ibv_post_send(qp, &wr, &bad) == EINVAL && cites("atomic_cap"));
	MUST(!ibv_destroy_qp(qp));
}

int main(void)
{
	MUST(!setup_open("soft0") && errno == ENODEV);
	end.context = MUST(setup_open("irdma0"));
	end.pd = MUST(ibv_alloc_pd(end.context));
	end.cq = MUST(ibv_create_cq(end.context, 16, NULL, NULL, 7));
	end.mr = MUST(ibv_reg_mr(end.pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE));
	check_sizes();
	check_features();
	check_posting();
	MUST(!ibv_dereg_mr(end.mr) && !ibv_destroy_cq(end.cq) && !ibv_dealloc_pd(end.pd));
	MUST(!ibv_close_device(end.context));
	return 0;
}
