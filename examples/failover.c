// SPDX-License-Identifier: BSD-2-Clause
/*
 * A sender passes numbered messages to a receiver, and moves to the next device when the first
 * fails. Nothing is lost or taken twice. Both ends are in this process, each with its own contexts:
 *
 *	anyverbs run --like connectx-roce --devices 2 --fault mlx5_0:port=down@400 -- ./failover
 *
 * Build: cc failover.c $(pkg-config --cflags --libs libibverbs)
 */
#include <err.h>
#include <stdio.h>

#include <infiniband/anyverbs.h>

#define PORT 1
#define MESSAGES 1000
#define WINDOW 16

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_port_attr port;
	union ibv_gid gid;
	int gid_index;
	uint64_t slots[WINDOW];
};

static uint64_t acknowledged; /* the sender's count of messages that have surely arrived */
static uint64_t taken;	      /* the receiver's */

static void check(bool succeeded)
{
	if (!succeeded)
		errx(1, "%s", anyverbs_last_error());
}

/* The first IPv4 GID of RoCE v2, or else index 0. */
static void choose_gid(struct end *end)
{
	struct ibv_gid_entry entry;

	for (int index = 0; index < end->port.gid_tbl_len; index++) {
		if (ibv_query_gid_ex(end->context, PORT, index, &entry, 0) ||
		    entry.gid_type != IBV_GID_TYPE_ROCE_V2 || entry.gid.global.subnet_prefix)
			continue;
		end->gid_index = index;
		break;
	}
	check(!ibv_query_gid(end->context, PORT, end->gid_index, &end->gid));
}

static void open_end(struct end *end, struct ibv_device *device)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC,
					 .cap = { WINDOW, WINDOW, 1, 1, 0 },
					 .sq_sig_all = 1 };

	*end = (struct end){ .context = ibv_open_device(device) };
	check(end->context && !ibv_query_port(end->context, PORT, &end->port));
	choose_gid(end);
	end->pd = ibv_alloc_pd(end->context);
	check(end->pd);
	end->mr = ibv_reg_mr(end->pd, end->slots, sizeof(end->slots), IBV_ACCESS_LOCAL_WRITE);
	check(end->mr);
	attr.send_cq = attr.recv_cq = end->cq = ibv_create_cq(end->context, WINDOW, NULL, NULL, 0);
	check(end->cq);
	end->qp = ibv_create_qp(end->pd, &attr);
	check(end->qp);
}

static void close_end(struct end *end)
{
	check(!ibv_destroy_qp(end->qp) && !ibv_destroy_cq(end->cq) && !ibv_dereg_mr(end->mr) &&
	      !ibv_dealloc_pd(end->pd) && !ibv_close_device(end->context));
}

static void connect_end(const struct end *end, const struct end *peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = PORT,
		.path_mtu = end->port.active_mtu,
		.dest_qp_num = peer->qp->qp_num,
		.ah_attr = { .port_num = PORT,
			     .dlid = peer->port.lid,
			     .is_global = end->port.link_layer == IBV_LINK_LAYER_ETHERNET,
			     .grh = { .dgid = peer->gid,
				      .sgid_index = end->gid_index,
				      .hop_limit = 64 } },
		.min_rnr_timer = 12,
		/* Eight tries of 67 ms: how long it takes to notice that a link is dead. */
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	check(!ibv_modify_qp(end->qp, &attr,
			     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	check(!ibv_modify_qp(end->qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				     IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	check(!ibv_modify_qp(end->qp, &attr,
			     IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static struct ibv_sge slot_of(const struct end *end, uint64_t slot)
{
	return (struct ibv_sge){ (uintptr_t)&end->slots[slot], sizeof(*end->slots), end->mr->lkey };
}

static void post_receive(const struct end *end, uint64_t slot)
{
	struct ibv_sge sge = slot_of(end, slot);
	struct ibv_recv_wr request = { .wr_id = slot, .sg_list = &sge, .num_sge = 1 }, *refused;

	check(!ibv_post_recv(end->qp, &request, &refused));
}

static void post_send(struct end *end, uint64_t number)
{
	struct ibv_sge sge = slot_of(end, number % WINDOW);
	struct ibv_send_wr request = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND },
			   *refused;

	end->slots[number % WINDOW] = number;
	check(!ibv_post_send(end->qp, &request, &refused));
}

/* A message whose acknowledgement was lost comes again over the next device, and is dropped. */
static void take_messages(const struct end *receiver)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(receiver->cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS) {
		uint64_t number = receiver->slots[wc.wr_id];

		if (number > taken)
			errx(1, "message %llu is lost", (unsigned long long)taken);
		taken += number == taken;
		post_receive(receiver, wc.wr_id);
	}
}

/* Begins with the first message that is not known to have arrived. */
static enum ibv_wc_status transfer(struct end *sender, const struct end *receiver)
{
	struct ibv_wc wc = { .status = IBV_WC_SUCCESS };
	uint64_t next = acknowledged;

	for (uint64_t slot = 0; slot < WINDOW; slot++)
		post_receive(receiver, slot);
	while (acknowledged < MESSAGES && wc.status == IBV_WC_SUCCESS) {
		while (next < MESSAGES && next - acknowledged < WINDOW)
			post_send(sender, next++);
		if (ibv_poll_cq(sender->cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS)
			acknowledged++;
		take_messages(receiver);
	}
	/* The receiver's completion may come a moment after the sender's. */
	while (taken < acknowledged)
		take_messages(receiver);
	return wc.status;
}

int main(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct end sender, receiver;

	check(list);
	for (struct ibv_device **device = list; *device && acknowledged < MESSAGES; device++) {
		enum ibv_wc_status status;

		open_end(&sender, *device);
		open_end(&receiver, *device);
		connect_end(&sender, &receiver);
		connect_end(&receiver, &sender);
		status = transfer(&sender, &receiver);
		printf("%s: %s, with %llu messages acknowledged\n", ibv_get_device_name(*device),
		       ibv_wc_status_str(status), (unsigned long long)acknowledged);
		close_end(&sender);
		close_end(&receiver);
	}
	ibv_free_device_list(list);
	if (acknowledged < MESSAGES)
		errx(1, "no device is left");
	printf("all %llu messages arrived, once and in order\n", (unsigned long long)taken);
	return 0;
}
