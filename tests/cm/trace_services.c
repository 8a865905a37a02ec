/* SPDX-License-Identifier: BSD-2-Clause */
/* Scenarios about datagram services, multicast, endpoints and shared receive queues. */
#include <pthread.h>

#include "tests/cm/trace.h"

#define GRH_SIZE 40
#define GROUP "239.1.2.3"

static void send_datagram(struct rdma_cm_id *from, struct rdma_cm_id *to, struct rdma_ud_param *way)
{
	char bytes[GRH_SIZE + 32] = "a datagram";
	struct ibv_mr *mr = rdma_reg_msgs(from, bytes, sizeof(bytes));
	struct ibv_ah *ah = ibv_create_ah(from->pd, &way->ah_attr);
	struct ibv_wc sent, received;

	MUST(mr && ah && from->pd == to->pd);
	MUST(!rdma_post_recv(to, NULL, bytes + 16, sizeof(bytes) - 16, mr));
	MUST(!rdma_post_ud_send(from, NULL, bytes, 16, mr, 0, ah, way->qp_num));
	MUST(rdma_get_send_comp(from, &sent) == 1 && rdma_get_recv_comp(to, &received) == 1);
	printf("  \"%s\", statuses %d and %d\n", bytes + 16 + GRH_SIZE, sent.status,
	       received.status);
	MUST(!ibv_destroy_ah(ah) && !rdma_dereg_mr(mr));
}

static void datagram_service(void)
{
	struct pair pair = prepare_pair(host4, RDMA_PS_UDP);
	struct rdma_conn_param param = { .private_data = pattern, .private_data_len = 181 };
	struct rdma_cm_event *event;

	give_qp(pair.client);
	SHOW(rdma_connect(pair.client, &param));
	param.private_data_len = 180;
	SHOW(rdma_connect(pair.client, &param));
	pair.server = server_sees();
	show_id("server", pair.server);
	give_qp(pair.server);
	param.private_data_len = 136;
	SHOW(rdma_accept(pair.server, &param));
	event = next_event(client_channel);
	show_event("client", event);
	MUST(event->param.ud.qp_num == pair.server->qp->qp_num);
	send_datagram(pair.client, pair.server, &event->param.ud);
	rdma_ack_cm_event(event);
	show_pending("server", server_channel);
	SHOW(rdma_disconnect(pair.client));
	destroy_pair(&pair);
}

static void datagram_refusals(void)
{
	for (int way = 0; way < 3; way++) {
		struct pair pair = prepare_pair(host4, RDMA_PS_UDP);

		if (way == 0) {
			drop(pair.listener);
			pair.listener = NULL;
		}
		MUST(!rdma_connect(pair.client, NULL));
		if (way)
			pair.server = server_sees();
		if (way == 1) {
			SHOW(rdma_reject(pair.server, pattern, 137));
			SHOW(rdma_reject(pair.server, pattern, 20));
		} else if (way == 2) {
			SHOW(rdma_accept(pair.server,
					 &(struct rdma_conn_param){ .private_data = pattern,
								    .private_data_len = 137 }));
		}
		client_sees();
		destroy_pair(&pair);
	}
}

static void multicast(void)
{
	struct rdma_cm_join_mc_attr_ex only_sending = { RDMA_CM_JOIN_MC_ATTR_ADDRESS |
								RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
							RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
							NULL };
	struct rdma_cm_id *member = new_id(server_channel, RDMA_PS_UDP);
	struct rdma_cm_id *sender = new_id(client_channel, RDMA_PS_UDP);
	struct rdma_cm_event *event;

	SHOW(rdma_join_multicast(member, at(GROUP, 0), NULL));
	MUST(!rdma_bind_addr(member, at(host4, 0)) && !rdma_bind_addr(sender, at(host4, 0)));
	give_qp(member);
	give_qp(sender);
	SHOW(rdma_join_multicast(member, at("0.0.0.0", 0), NULL));
	SHOW(rdma_join_multicast(member, at(GROUP, 0), &member));
	event = next_event(server_channel);
	show_event("member", event);
	MUST(event->param.ud.private_data == &member);
	printf("  QP %#x, GID", event->param.ud.qp_num);
	for (int i = 0; i < 16; i++)
		printf(" %x", event->param.ud.ah_attr.grh.dgid.raw[i]);
	printf("\n");
	rdma_ack_cm_event(event);
	only_sending.addr = at(GROUP, 0);
	SHOW(rdma_join_multicast_ex(sender, &only_sending, NULL));
	client_sees();
	SHOW(rdma_leave_multicast(member, at("239.9.9.9", 0)));
	SHOW(rdma_leave_multicast(member, at(GROUP, 0)));
	printf("  leaving takes a waiting event back:\n");
	MUST(!rdma_join_multicast(member, at(GROUP, 0), NULL));
	MUST(is_readable(server_channel->fd, WAIT_MS));
	SHOW(rdma_leave_multicast(member, at(GROUP, 0)));
	show_pending("member", server_channel);
	drop(member);
	drop(sender);
}

static struct rdma_cm_id *new_endpoint(int flags, const char *port)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *info;
	struct ibv_qp_init_attr attributes = small_qp(0);
	struct rdma_cm_id *id;

	MUST(!rdma_getaddrinfo(host4, port, &hints, &info));
	MUST(!rdma_create_ep(&id, info, NULL, &attributes));
	rdma_freeaddrinfo(info);
	return id;
}

static void *connect_endpoint(void *id)
{
	MUST(!rdma_connect(id, NULL));
	return NULL;
}

static void *disconnect_endpoint(void *id)
{
	MUST(!rdma_disconnect(id));
	return NULL;
}

static void read_and_write(const struct pair *pair)
{
	char here[16] = "written", there[32] = "................to be read";
	struct ibv_mr *local = rdma_reg_msgs(pair->client, here, sizeof(here));
	struct ibv_mr *writable = rdma_reg_write(pair->server, there, 16);
	struct ibv_mr *readable = rdma_reg_read(pair->server, there + 16, 16);
	struct ibv_wc wrote, read;

	MUST(local && writable && readable);
	MUST(!rdma_post_write(pair->client, NULL, here, 16, local, 0, (uintptr_t)there,
			      writable->rkey));
	MUST(rdma_get_send_comp(pair->client, &wrote) == 1);
	MUST(!rdma_post_read(pair->client, NULL, here, 16, local, 0, (uintptr_t)there + 16,
			     readable->rkey));
	MUST(rdma_get_send_comp(pair->client, &read) == 1);
	printf("  \"%s\" and \"%s\", statuses %d and %d\n", there, here, wrote.status, read.status);
	MUST(!rdma_dereg_mr(local) && !rdma_dereg_mr(writable) && !rdma_dereg_mr(readable));
}

static void endpoints(void)
{
	struct pair pair = { .listener = new_endpoint(RAI_PASSIVE, "0") };
	pthread_t thread;
	char port[8];

	snprintf(port, sizeof(port), "%u", port_of(pair.listener));
	pair.client = new_endpoint(0, port);
	show_event("client", pair.client->event);
	SHOW(rdma_connect(pair.client, NULL));
	show_event("client", pair.client->event);
	rdma_destroy_ep(pair.client);

	MUST(!rdma_listen(pair.listener, 0));
	pair.client = new_endpoint(0, port);
	MUST(!pthread_create(&thread, NULL, connect_endpoint, pair.client));
	SHOW(rdma_get_request(pair.listener, &pair.server));
	show_event("server", pair.server->event);
	MUST(pair.server->qp && pair.server->channel != pair.listener->channel);
	SHOW(rdma_accept(pair.server, NULL));
	MUST(!pthread_join(thread, NULL));
	show_event("server", pair.server->event);
	show_event("client", pair.client->event);
	exchange(&pair);
	read_and_write(&pair);
	MUST(!pthread_create(&thread, NULL, disconnect_endpoint, pair.client));
	SHOW(rdma_disconnect(pair.server));
	MUST(!pthread_join(thread, NULL));
	show_event("server", pair.server->event);
	show_event("client", pair.client->event);
	rdma_destroy_ep(pair.client);
	rdma_destroy_ep(pair.server);
	rdma_destroy_ep(pair.listener);
}

static void shared_receive_queue(void)
{
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 4, .max_sge = 1 } };
	struct pair pair = prepare_pair(host4, RDMA_PS_TCP);
	struct ibv_context **devices = rdma_get_devices(NULL), **device = devices;

	while (device && *device && *device != pair.client->verbs)
		device++;
	MUST(device && *device);
	rdma_free_devices(devices);
	SHOW(rdma_create_srq(pair.client, NULL, &srq));
	give_qp(pair.client);
	MUST(pair.client->qp->srq == pair.client->srq);
	MUST(!rdma_connect(pair.client, NULL));
	pair.server = server_sees();
	give_qp(pair.server);
	MUST(!rdma_accept(pair.server, NULL));
	client_sees();
	exchange(&pair);
	rdma_destroy_qp(pair.client);
	rdma_destroy_srq(pair.client);
	MUST(!pair.client->qp && !pair.client->srq && !pair.client->recv_cq);
	destroy_pair(&pair);
}

const struct scenario service_scenarios[] = {
	{ "a datagram service", datagram_service },
	{ "a datagram service refuses", datagram_refusals },
	{ "multicast", multicast },
	{ "endpoints", endpoints },
	{ "a shared receive queue", shared_receive_queue },
	{ 0 },
};
