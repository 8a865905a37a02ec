// SPDX-License-Identifier: BSD-2-Clause
/* Of the ports in ports.txt, a fault has taken the first down, and the file the third. */
#include "tests/soft/rig.h"

static struct end open_end(const char *device)
{
	struct end end;

	end_open_on(&end, device, 4096, false);
	return end;
}

static void join(struct ibv_qp *qp, int port, const struct ibv_qp *peer, bool patient)
{
	struct ibv_qp_attr attr = setup_attr(setup_path(qp->context, 0), peer->qp_num);

	attr.port_num = attr.ah_attr.port_num = port;
	attr.timeout = patient ? 20 : 8;
	setup_connect(qp, attr);
}

static void check_write(struct end *from, int from_port, struct end *to, int to_port, bool arrives)
{
	struct ibv_qp *near = qp_make(from, IBV_QPT_RC, 4), *far = qp_make(to, IBV_QPT_RC, 4);
	struct ibv_sge sge = { (uintptr_t)from->memory, 64, from->mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_RDMA_WRITE,
					.send_flags = IBV_SEND_SIGNALED,
					.wr.rdma = { (uintptr_t)to->memory, to->mr->rkey } };

	memset(from->memory, 1, 64);
	memset(to->memory, 0, 64);
	join(near, from_port, far, arrives);
	join(far, to_port, near, arrives);
	MUST(!ibv_post_send(near, &wr, &bad));
	MUST(next_completion(from).status == (arrives ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR));
	MUST(!ibv_destroy_qp(near) && !ibv_destroy_qp(far));
	MUST(is_all(to->memory, 64, arrives));
}

int main(void)
{
	struct end triple = open_end("triple"), other = open_end("other");
	struct ibv_port_attr attr;

	for (int port = 1; port <= 3; port++) {
		MUST(!ibv_query_port(triple.context, port, &attr));
		MUST(attr.state == (port == 2 ? IBV_PORT_ACTIVE : IBV_PORT_DOWN));
		check_write(&triple, port, &other, 1, port == 2);
		check_write(&other, 1, &triple, port, port == 2);
	}
	MUST(!ibv_close_device(triple.context) && !ibv_close_device(other.context));
	return 0;
}
