// SPDX-License-Identifier: BSD-2-Clause
/* Identity, ports and limits are data: the devices are those of profiles.txt. */
#include "tests/soft/rig.h"

static struct end open_end(const char *device)
{
	struct end end;

	end_open_on(&end, device, 16384, false);
	return end;
}

static void connect_on_port(const struct connection *conn, int port, uint32_t peer_qp_num)
{
	struct ibv_ah_attr path = { .is_global = 1, .port_num = port };

	MUST(!ibv_query_gid(conn->end->context, port, 0, &path.grh.dgid));
	setup_connect(conn->qp, setup_attr(path, peer_qp_num));
}

static bool is_refused(const struct connection *conn, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)conn->end->memory, length, conn->end->mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND };

	return ibv_post_send(conn->qp, &wr, &bad) == EINVAL;
}

int main(void)
{
	struct end single = open_end("soft1"), dual = open_end("soft2");
	struct connection near = { .end = &single, .qp = qp_make(&single, IBV_QPT_RC, 4) };
	struct connection far = { .end = &dual, .qp = qp_make(&dual, IBV_QPT_RC, 4) };
	struct ibv_qp_init_attr third = { .send_cq = single.cq,
					  .recv_cq = single.cq,
					  .qp_type = IBV_QPT_RC };
	struct ibv_port_attr port;

	MUST(ibv_get_device_guid(single.context->device) !=
	     ibv_get_device_guid(dual.context->device));
	MUST(ibv_query_port(single.context, 2, &port) == EINVAL);
	MUST(!ibv_query_port(dual.context, 2, &port) && port.active_mtu == IBV_MTU_1024);

	/* Between the two devices, through the second port of one. */
	connect_on_port(&near, 1, far.qp->qp_num);
	connect_on_port(&far, 2, near.qp->qp_num);
	for (int i = 1; i < 4; i++) {
		memset(dual.memory, i, 4096);
		post_receive(&near, 0, 8192);
		succeed(&far, IBV_WR_SEND, 0, 4096);
		MUST(next_completion(&single).byte_len == 4096 && is_all(single.memory, 4096, i));
	}
	MUST(is_refused(&far, 4097));

	qp_make(&single, IBV_QPT_RC, 4);
	MUST(!ibv_create_qp(single.pd, &third) && strstr(anyverbs_last_error(), "max_qp is 2"));
	MUST(!ibv_close_device(single.context) && !ibv_close_device(dual.context));
	return 0;
}
